#include "ops/engine/region/copy.h"

#include <algorithm>
#include <cstring>

#include "tests/ops/reference.h"

namespace mxpool {
namespace {

using Bytes = std::vector<uint8_t>;

Bytes RandomBytes(Random& random, size_t count) {
  Bytes bytes(count);
  uint64_t state = random.Between(0, INT32_MAX);
  for (uint8_t& byte : bytes) byte = (state = state * 6364136223846793005 + 1) >> 56;
  return bytes;
}

DenseArray OnDevice(const Bytes& bytes) {
  return ToDevice(bytes, Shape{static_cast<int64_t>(bytes.size())}, DType::kUint8);
}

// Gathers and scatters between buffers that start `array_at` and `packed_at` bytes into their
// blocks, and compares whole blocks, so that a stray write shows.
void CheckCopy(Random& random, DType dtype, const Shape& shape, Region region,
               const std::vector<Indices>& chosen, size_t array_at, size_t packed_at) {
  const size_t size = SizeOf(dtype);
  const Indices offsets = OffsetsOf(shape, chosen);
  std::vector<DenseArray> lists;
  for (int axis = 0; axis < region.size(); ++axis) {
    if (region[axis].list == nullptr) continue;
    region[axis].list = lists.emplace_back(ToDevice(chosen[axis])).data_as<int64_t>();
  }
  const Bytes array = RandomBytes(random, array_at + shape.size() * size);
  const Bytes packed = RandomBytes(random, packed_at + offsets.size() * size + 24);
  Bytes gathered = packed;
  Bytes scattered = array;
  for (size_t i = 0; i < offsets.size(); ++i) {
    const size_t in_packed = packed_at + i * size;
    std::memset(&gathered[in_packed], 0, size);
    if (offsets[i] == kAbsent) continue;
    std::memcpy(&gathered[in_packed], &array[array_at + offsets[i] * size], size);
    std::memcpy(&scattered[array_at + offsets[i] * size], &packed[in_packed], size);
  }

  Stream& stream = ComputeStream(TestContext());
  const DenseArray device_array = OnDevice(array);
  const DenseArray target = OnDevice(packed);
  const DenseArray source = OnDevice(packed);
  Gather(stream, dtype, device_array.data() + array_at, shape, region, target.data() + packed_at);
  Scatter(stream, dtype, source.data() + packed_at, device_array.data() + array_at, shape, region);
  BOOST_REQUIRE(ToHost<uint8_t>(target) == gathered);
  BOOST_REQUIRE(ToHost<uint8_t>(device_array) == scattered);
}

void CheckRows(Random& random, const Indices& rows, int64_t width, size_t array_at,
               size_t packed_at) {
  const auto count = static_cast<int64_t>(rows.size());
  CheckCopy(random, DType::kUint8, Shape{count, width},
            {Axis::ListedLater(count), Axis::Whole(width)}, {rows, IndicesOf(Axis::Whole(width))},
            array_at, packed_at);
}

BOOST_AUTO_TEST_SUITE(copy)

BOOST_AUTO_TEST_CASE(random_regions_on_each_vector_target) {
  Random random(1);
  ForEachVectorTarget([&] {
    for (int trial = 0; trial < 150; ++trial) {
      const auto dtype = kDTypeTable[random.Between(0, std::size(kDTypeTable) - 1)].dtype;
      Dims dims;
      Region region;
      std::vector<Indices> chosen;
      for (int64_t left = random.Between(0, 4); left > 0; --left) {
        dims.push_back(left == 1 ? static_cast<int64_t>(random.Size(10)) : random.Between(1, 6));
        region.push_back(RandomRange(random, dims.back()));
        Indices& indices = chosen.emplace_back(IndicesOf(region.back()));
        if (!random.OneIn(3)) continue;
        region.back() = Axis::ListedLater(region.back().count);
        std::rotate(indices.begin(), indices.begin() + region.back().count / 2, indices.end());
        for (int64_t& index : indices) index = random.OneIn(5) ? kAbsent : index;
      }
      const auto misalignment = [&] { return random.Between(0, 1) * random.Between(0, 7); };
      CheckCopy(random, dtype, Shape(dims), region, chosen, misalignment() * SizeOf(dtype),
                misalignment() * SizeOf(dtype));
    }
  });
}

BOOST_AUTO_TEST_CASE(long_rows_at_every_pair_of_alignments) {
  Random random(2);
  for (size_t array_at = 0; array_at < 16; ++array_at) {
    for (size_t packed_at = 0; packed_at < 16; ++packed_at) {
      CheckRows(random, {2, kAbsent, 0}, 2048 + random.Between(0, 16), array_at, packed_at);
    }
  }
}

BOOST_AUTO_TEST_CASE(outputs_large_enough_to_stream) {
  Random random(3);
  for (const int64_t width : {64, 80, 5001, 3000001}) {
    const int64_t count = (17 << 20) / width + 1;
    Indices rows = IndicesOf({count - 1, -1, count});
    rows[1] = kAbsent;
    const Bytes table = RandomBytes(random, count * width);
    Bytes expected(table.size());
    for (int64_t i = 0; i < count; ++i) {
      if (rows[i] != kAbsent) std::memcpy(&expected[i * width], &table[rows[i] * width], width);
    }
    const DenseArray list = ToDevice(rows);
    const DenseArray source = OnDevice(table);
    const DenseArray out = OnDevice(table);
    Gather(ComputeStream(TestContext()), DType::kUint8, source.data(), Shape{count, width},
           {Axis::Listed(list.data_as<int64_t>(), count), Axis::Whole(width)}, out.data());
    BOOST_REQUIRE(ToHost<uint8_t>(out) == expected);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
