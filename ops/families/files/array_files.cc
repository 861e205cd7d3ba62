#include "ops/families/files/array_files.h"

#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/read/tile_reader.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/files/raw_values.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/sparse/row_sparse.h"
#include "storage/base/text.h"
#include "storage/io/npy.h"

namespace mxpool {
namespace {

constexpr size_t kWorthMapping = 64 * kKiB;

NDArray LoadRowSparse(const ParamsRecord& record, Loading how) {
  const NDArray rows = LoadRawArray(record.indices[0], how);
  const ExprPtr values =
      Reshape(LoadRawArray(record.values, how).Snapshot(), record.shape.Replace(0, rows.shape()));
  return ShareRowSparse(record.shape, values, rows);
}

NDArray LoadCsr(const ParamsRecord& record, Loading how) {
  ExprPtr indptr = RawValues(record.indices[0]);
  if (indptr->shape().size() == 0)
    indptr = Constant(Context::Cpu(), {record.shape[0] + 1}, DType::kInt64);
  return MakeCsr(record.shape, RawValues(record.values, how.keeps_dtype),
                 NDArray(RawValues(record.indices[1])), NDArray(indptr), Context::Cpu());
}

NDArray Load(const ParamsRecord& record, Loading how) {
  if (record.stype == StorageType::kDense) return LoadRawArray(record.values, how);
  return record.stype == StorageType::kCsr ? LoadCsr(record, how) : LoadRowSparse(record, how);
}

// What follows a record's header, in the file's order.
std::vector<ExprPtr> PartsOf(const NDArray& array) {
  if (array.stype() == StorageType::kDense) return {array.Snapshot()};
  std::vector<ExprPtr> parts = SparseParts(array);
  if (array.stype() == StorageType::kCsr) std::swap(parts[1], parts[2]);  // indptr comes first
  return parts;
}

void AppendTo(AtomicFile& file, const ExprPtr& expr) {
  TileReader reader(expr, TileReader::kGpuTileBytes);
  Tile tile;
  while (const std::byte* values = reader.Next(tile))
    file.Write(values, expr->BytesOf(tile.region));
}

}  // namespace

NDArray LoadRawArray(const RawArray& raw, Loading how) {
  const ExprPtr values = RawValues(raw, how.keeps_dtype);
  if (how.maps && raw.bits.bytes() >= kWorthMapping) {
    return StoredArray(*values) != nullptr ? NDArray::Of(raw.bits) : NDArray(values);
  }
  return NDArray(Materialize(values, Context::Cpu(), "load"));
}

NamedArrays LoadParams(const std::string& path, Loading how,
                       const std::function<bool(const std::string&)>& wants) {
  std::string place;
  const auto mapped = std::make_shared<MappedFile>(path);
  const auto refuse = [&](const Error& error) {
    mapped->CheckUnchanged();
    return InvalidArgument(StrCat("cannot load '", path, "': ", place, error.what()));
  };
  try {
    const ParamsFile file = ParseParams(mapped);
    NamedArrays loaded;
    for (size_t number = 0; number < file.records.size(); ++number) {
      place = StrCat("array ", number, " is damaged: ");
      if (!file.names.empty()) {
        if (wants && !wants(file.names[number])) continue;
        place = StrCat("array '", Excerpt(file.names[number]), "' is damaged: ");
        loaded.names.push_back(file.names[number]);
      }
      loaded.arrays.push_back(Load(file.records[number], how));
    }
    mapped->CheckUnchanged();
    return loaded;
  } catch (const InvalidArgument& error) {
    throw refuse(error);
  } catch (const OutOfRange& error) {
    throw refuse(error);
  }
}

std::unique_ptr<AtomicFile> WriteParams(const std::string& path, const NamedArrays& contents) {
  const std::string start = ParamsStart(contents.arrays.size());
  std::vector<Shape> shapes;
  shapes.reserve(contents.arrays.size());
  for (const NDArray& array : contents.arrays) shapes.push_back(array.shape());
  const std::string end = ParamsEnd(contents.names, shapes);
  std::vector<std::pair<std::string, std::vector<ExprPtr>>> records;
  size_t total = start.size() + end.size();
  for (const NDArray& array : contents.arrays) {
    std::vector<ExprPtr> parts = PartsOf(array);
    std::vector<Shape> stored;
    for (const ExprPtr& part : parts) {
      if (array.stype() != StorageType::kDense) stored.push_back(part->shape());
      total = SaturatingAdd(total, part->bytes());
    }
    records.emplace_back(ParamsRecordHeader(array.stype(), array.shape(), array.dtype(), stored),
                         std::move(parts));
    total += records.back().first.size();
  }
  auto file = std::make_unique<AtomicFile>(path, total);
  file->Write(start.data(), start.size());
  for (const auto& [header, parts] : records) {
    file->Write(header.data(), header.size());
    for (const ExprPtr& part : parts) AppendTo(*file, part);
  }
  file->Write(end.data(), end.size());
  return file;
}

void SaveNpy(const ExprPtr& expr, const std::string& path) {
  const std::string header = NpyHeader(expr->shape(), expr->dtype());
  AtomicFile file(path, header.size() + expr->bytes());
  file.Write(header.data(), header.size());
  AppendTo(file, expr);
  file.Commit();
}

}  // namespace mxpool
