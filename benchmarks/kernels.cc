#include <algorithm>

#include "benchmarks/suites.h"
#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/region/copy.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/sparse/row_index.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

constexpr int64_t kIds = 1 << 20;
constexpr int64_t kWide = 2'997'129;

DenseArray OnDevice(const std::vector<int64_t>& values, Context context) {
  DenseArray array(context, Shape{static_cast<int64_t>(values.size())}, DType::kInt64, "benchmark");
  ComputeStream(context).Upload(array.data(), values.data(), array.bytes());
  return array;
}

std::vector<int64_t> RandomIds(int64_t count, int64_t limit, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<int64_t> ids(count);
  for (int64_t& id : ids) id = static_cast<int64_t>(random() % limit);
  return ids;
}

DenseArray Floats(Context context, int64_t count) {
  return Arange(context, DType::kFloat32, 0, static_cast<double>(count), 1, 1);
}

// Counts the bytes written.
template <typename Work>
void Measure(benchmark::State& state, const DenseArray& out, const Work& work) {
  Stream& stream = ComputeStream(out.context());
  work(stream);
  stream.Synchronize();
  for (auto _ : state) {
    work(stream);
    stream.Synchronize();
  }
  state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(out.bytes()));
}

void GatherRows(benchmark::State& state, Context context) {
  const int64_t width = state.range(0);
  const Shape shape{width == kWide ? 64 : kWide, width};
  const int64_t count = width == kWide ? 32 : kIds;
  const DenseArray table = Floats(context, shape.size());
  const DenseArray ids = OnDevice(RandomIds(count, shape[0], 1), context);
  const DenseArray out(context, Shape{count, width}, DType::kFloat32, "benchmark");
  Measure(state, out, [&](Stream& stream) {
    Gather(stream, DType::kFloat32, table.data(), shape,
           {Axis::Listed(ids.data_as<int64_t>(), count), Axis::Whole(width)}, out.data());
  });
}

void ConvertFloats(benchmark::State& state, Context context, DType dtype) {
  const ExprPtr converted = Cast(Stored(Floats(context, int64_t{1} << 26)), dtype);
  const DenseArray out(context, converted->shape(), dtype, "benchmark");
  Measure(state, out, [&](Stream& /*stream*/) { WriteInto(converted, out); });
}

// 300,000 stored rows of a table of state.range(0). Half of the ids are stored.
void FindRows(benchmark::State& state, Context context, bool by_binary_search) {
  std::vector<int64_t> rows = RandomIds(300'000, state.range(0), 2);
  std::sort(rows.begin(), rows.end());
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  std::vector<int64_t> ids = RandomIds(kIds, state.range(0), 3);
  for (int64_t& id : ids) id = id % 2 == 0 ? rows[id / 2 % rows.size()] : id;

  const RowIndex index(OnDevice(rows, context));
  const DenseArray wanted = OnDevice(ids, context);
  const DenseArray slots(context, Shape{kIds}, DType::kInt64, "benchmark");
  auto* found = slots.data_as<int64_t>();
  Measure(state, slots, [&](Stream& stream) {
    if (!by_binary_search) {
      return index.Find(stream, Axis::Listed(wanted.data_as<int64_t>(), kIds), found);
    }
    ParallelFor(kIds, kForEachGrain, [&](int64_t begin, int64_t end) {
      for (; begin < end; ++begin) {
        found[begin] = std::lower_bound(rows.begin(), rows.end(), ids[begin]) - rows.begin();
      }
    });
  });
}

}  // namespace

void RegisterKernels(Context context) {
  const auto add = [&](const char* name, auto function, auto... arguments) {
    const std::string full = StrCat(context.is_gpu() ? "gpu/" : "cpu/", name);
    return benchmark::RegisterBenchmark(full.c_str(), function, context, arguments...)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  };
  add("copy", ConvertFloats, DType::kFloat32);
  add("gather_rows", GatherRows)->Arg(16)->Arg(64)->Arg(128)->Arg(kWide);
  add("to_float16", ConvertFloats, DType::kFloat16);
  add("find_rows", FindRows, false)->Arg(kWide)->Arg(1'000'000'000);
  if (context.is_gpu()) return;
  add("binary_search", FindRows, true)->Arg(kWide)->Arg(1'000'000'000);
}

}  // namespace mxpool
