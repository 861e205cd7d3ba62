#include "storage/io/params.h"

#include <cstring>
#include <optional>

#include "storage/base/text.h"
#include "storage/io/first_bytes.h"

namespace mxpool {
namespace {

constexpr uint64_t kListMagic = 0x112;
constexpr uint32_t kVersion1 = 0xF993FAC8;
constexpr uint32_t kVersion2 = 0xF993FAC9;
constexpr uint32_t kVersion3 = 0xF993FACA;
// MXNet's usual mode has no shape (), and refuses a file with a record of version 3. So a scalar is
// written with shape (1,), and its record's number follows this mark at the end of the file, where
// MXNet has stopped reading.
constexpr std::string_view kScalarsMark = "mxpool.scalars.1";
// Limits the parser's memory: a record takes hundreds of bytes here, but as few as four in the
// file.
constexpr uint64_t kMostRecords = 1'000'000;

InvalidArgument CutShort(size_t size, size_t offset, size_t bytes) {
  return InvalidArgument{StrCat("it is truncated or damaged: it has ", size, " bytes, but ", bytes,
                                " more are needed at byte ", offset)};
}

class Parser {
 public:
  explicit Parser(const std::shared_ptr<const MappedFile>& file) : file_(file) {}

  ParamsFile Parse() {
    if (file_->size() < sizeof(kListMagic) || Next<uint64_t>() != kListMagic) {
      throw InvalidArgument(
          StrCat("it is not an MXNet array file: ", DescribeFirstBytes(file_->text())));
    }
    Next<uint64_t>();  // reserved
    ParamsFile parsed;
    const auto count = Next<uint64_t>();
    if (count > std::min<uint64_t>(left() / sizeof(uint32_t), kMostRecords)) {
      throw InvalidArgument(StrCat("it claims ", count, " arrays in ", file_->size(),
                                   " bytes, so it is truncated or damaged, or past the limit of ",
                                   kMostRecords));
    }
    while (parsed.records.size() < count) parsed.records.push_back(NextRecord());
    const auto names = Next<uint64_t>();
    if (names != 0 && names != count) {
      throw InvalidArgument(
          StrCat("it is damaged: it has ", count, " arrays, but ", names, " names"));
    }
    while (parsed.names.size() < names) {
      const auto length = Next<uint64_t>();
      parsed.names.emplace_back(file_->text().substr(Skip(length), length));
    }
    if (StartsWith(file_->text().substr(offset_), kScalarsMark)) RestoreScalars(parsed.records);
    return parsed;
  }

 private:
  void RestoreScalars(std::vector<ParamsRecord>& records) {
    for (Skip(kScalarsMark.size()); left() > 0;) {
      const auto number = Next<uint64_t>();
      if (number >= records.size() || records[number].stype != StorageType::kDense ||
          records[number].shape != Shape{1}) {
        throw Damage(StrCat("array ", number, " is marked as a scalar, but is none"));
      }
      ParamsRecord& record = records[number];
      record.shape = {};
      record.values.bits = record.values.bits.View(0, record.shape);
    }
  }

  size_t left() const { return file_->size() - offset_; }

  size_t Skip(size_t bytes) {
    if (bytes > left()) throw CutShort(file_->size(), offset_, bytes);
    offset_ += bytes;
    return offset_ - bytes;
  }

  template <typename T>
  T Next() {
    T value;
    std::memcpy(&value, file_->data() + Skip(sizeof(T)), sizeof(T));
    return value;
  }

  InvalidArgument Damage(const std::string& what) const {
    return InvalidArgument{StrCat("it is damaged near byte ", offset_, ": ", what)};
  }

  // Returns nullopt if the record stands for no array.
  template <typename Dim>
  std::optional<Shape> NextDims(int64_t rank, bool numpy_rules) {
    if (rank == (numpy_rules ? -1 : 0)) return std::nullopt;
    if (rank < 0 || rank > kMaxRank)
      throw Damage(StrCat("an array has ", rank, " axes, and the limit is ", kMaxRank));
    Dims dims;
    for (int64_t axis = 0; axis < rank; ++axis) dims.push_back(Next<Dim>());
    if (numpy_rules && std::count(dims.begin(), dims.end(), -1) > 0) return std::nullopt;
    try {
      return Shape(dims);
    } catch (const InvalidArgument& error) {
      throw Damage(error.what());
    }
  }

  Shape NextStoredShape() { return NextDims<int64_t>(Next<int32_t>(), false).value_or(Shape{0}); }

  RawArray NextValues(const Shape& shape, int code) {
    RawArray values = MapRawArray(file_, offset_, shape, code);
    Skip(values.bits.bytes());
    return values;
  }

  ParamsRecord NextRecord() {
    const auto magic = Next<uint32_t>();
    if (magic > kMaxRank && (magic < kVersion1 || magic > kVersion3)) {
      throw Damage(StrCat("a record has the unknown version 0x", &std::hex, magic));
    }
    const int32_t stype = magic >= kVersion2 ? Next<int32_t>() : 0;
    if (stype < 0 || stype > 2) throw Damage(StrCat("the storage type ", stype, " is unknown"));
    Shape stored = stype != 0 ? NextStoredShape() : Shape{};
    const std::optional<Shape> shape = magic < kVersion1
                                           ? NextDims<uint32_t>(magic, false)
                                           : NextDims<int64_t>(Next<int32_t>(), magic == kVersion3);
    if (!shape) return {StorageType::kDense, Shape{0}, NextValues({0}, 0), {}};
    Next<int64_t>();  // the context that it was saved from
    const auto code = Next<int32_t>();

    std::vector<std::pair<int, Shape>> index_headers;
    for (int i = 0; i < stype; ++i) {
      const auto index_code = Next<int32_t>();
      index_headers.emplace_back(index_code, NextStoredShape());
    }
    // MXNet writes `stored` before it waits for the array, so trust the count of indices instead.
    if (stype != 0) stored = stored.Replace(0, index_headers.back().second);
    ParamsRecord record{static_cast<StorageType>(stype),
                        *shape,
                        NextValues(stype != 0 ? stored : *shape, code),
                        {}};
    for (const auto& [index_code, dims] : index_headers)
      record.indices.push_back(NextValues(dims, index_code));
    if (stype != 0) CheckParts(record);
    return record;
  }

  void CheckParts(const ParamsRecord& record) const {
    const Shape& shape = record.shape;
    const Shape& values = record.values.bits.shape();
    const Shape& last = record.indices.back().bits.shape();
    bool agree = shape.rank() > 0 && last.rank() == 1;
    if (agree && record.stype == StorageType::kRowSparse) {
      agree = values == shape.Replace(0, last) || (values.size() == 0 && last.size() == 0);
    } else if (agree) {
      const Shape& indptr = record.indices[0].bits.shape();
      agree = shape.rank() == 2 && values == last && indptr.rank() == 1 &&
              (indptr[0] == shape[0] + 1 || (indptr[0] == 0 && last[0] == 0));
    }
    if (!agree)
      throw Damage(StrCat("the parts of a ", record.stype, " array do not fit its shape ", shape));
  }

  const std::shared_ptr<const MappedFile>& file_;
  size_t offset_ = 0;
};

template <typename T>
void Put(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

void PutShape(std::string& bytes, const Shape& shape) {
  Put<int32_t>(bytes, shape.rank());
  for (const int64_t dim : shape) Put(bytes, dim);
}

}  // namespace

RawArray MapRawArray(const std::shared_ptr<const MappedFile>& file, size_t offset,
                     const Shape& shape, int code) {
  constexpr DType kSameSize[] = {DType::kFloat16, DType::kFloat16, DType::kInt32, DType::kInt64};
  const std::optional<DType> own = DTypeNumbered(code);
  if (!own && (code < RawArray::kInt16 || code > RawArray::kUint64)) {
    throw InvalidArgument(
        StrCat("it is damaged near byte ", offset, ": the dtype ", code, " is unknown"));
  }
  const DType dtype = own ? *own : kSameSize[code - RawArray::kInt16];
  const size_t bytes = shape.size() * SizeOf(dtype);
  if (offset > file->size() || bytes > file->size() - offset)
    throw CutShort(file->size(), offset, bytes);
  return {code, DenseArray::Map(file, offset, shape, dtype)};
}

ParamsFile ParseParams(const std::shared_ptr<const MappedFile>& file) {
  return Parser(file).Parse();
}

std::string ParamsStart(size_t count) {
  if (count > kMostRecords) {
    throw InvalidArgument(
        StrCat("cannot save ", count, " arrays: the limit for one file is ", kMostRecords));
  }
  std::string bytes;
  for (const uint64_t field : {kListMagic, uint64_t{0}, uint64_t{count}}) Put(bytes, field);
  return bytes;
}

std::string ParamsRecordHeader(StorageType stype, const Shape& shape, DType dtype,
                               const std::vector<Shape>& stored) {
  std::string bytes;
  Put(bytes, kVersion2);
  Put(bytes, static_cast<int32_t>(stype));
  if (!stored.empty()) PutShape(bytes, stored[0]);
  PutShape(bytes, shape.rank() == 0 ? Shape{1} : shape);
  for (const int32_t field :
       {static_cast<int32_t>(DeviceType::kCpu), 0, static_cast<int32_t>(dtype)})
    Put(bytes, field);
  for (size_t i = 1; i < stored.size(); ++i) {
    Put(bytes, static_cast<int32_t>(DType::kInt64));
    PutShape(bytes, stored[i]);
  }
  return bytes;
}

std::string ParamsEnd(const std::vector<std::string>& names, const std::vector<Shape>& shapes) {
  std::string bytes;
  Put<uint64_t>(bytes, names.size());
  for (const std::string& name : names) {
    Put<uint64_t>(bytes, name.size());
    bytes += name;
  }
  std::string scalars;
  for (uint64_t number = 0; number < shapes.size(); ++number) {
    if (shapes[number].rank() == 0) Put(scalars, number);
  }
  return scalars.empty() ? bytes : StrCat(bytes, kScalarsMark, scalars);
}

}  // namespace mxpool
