#include "ops/families/search/index_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>

#include "ops/engine/plan/interrupt.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/search/index_writes.h"
#include "ops/families/topk/product_search.h"

namespace mxpool {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMagic = "MXPINDEX";
constexpr uint64_t kFormat = 1;
constexpr size_t kAlignment = 64;
// Up to this size a file is checked whole when it is opened, and by default it is copied.
constexpr size_t kSmallFile = 64 * kMiB;
constexpr const char* kMetrics[] = {"dot", "cosine", "l2"};
constexpr const char* kScreenParts[] = {"centre", "order", "words", "extents"};

// Screens serve only a processor of the same layout. The first number is that of their own format.
Json NameOf(const ByteLayout& layout) {
  return {1, layout.panel_width, layout.has_wide_sums, layout.has_unsigned_items};
}

class Writer {
 public:
  Writer(const Table& table, const std::string& path) : table_(table), file_(path, table.size()) {
    file_.Write(kMagic.data(), kMagic.size());
    file_.Write(&kFormat, sizeof(kFormat));
  }

  void Write() {
    for (const Table::Part& part : table_.parts) {
      const int64_t count = part.segment->count();
      if (part.live == count) {
        Append(*part.segment);
        continue;
      }
      const size_t fitting =
          Pool::Get(Context::Cpu()).room() / 2 / (BytesOfItem(*part.segment) + 32);
      const int64_t step = std::max<int64_t>(static_cast<int64_t>(fitting), 1);
      for (int64_t first = 0; first < count; first += step)
        Append(Rewritten(table_, part, {first, 1, std::min(step, count - first)}));
    }
    table_.CheckFiles();
    const std::string directory = Json{
        {"metric", kMetrics[static_cast<int>(table_.metric)]},
        {"depth", table_.depth},
        {"next_id", table_.next_id},
        {"sparse", table_.is_sparse},
        {"wide", table_.is_wide},
        {"segments", segments_}}.dump();
    const uint64_t start = file_.size();
    file_.Write(directory.data(), directory.size());
    file_.Write(&start, sizeof(start));
    file_.Commit();
  }

 private:
  // `stride` is the bytes from one row of a matrix to the next.
  Json Array(const std::byte* values, const Shape& shape, DType dtype,
             std::optional<int64_t> stride = {}) {
    constexpr char kZeros[kAlignment] = {};
    file_.Write(kZeros, RoundUp(file_.size(), kAlignment) - file_.size());
    Json entry{{"offset", file_.size()},
               {"dtype", static_cast<int>(dtype)},
               {"shape", std::vector<int64_t>(shape)}};
    const auto bytes = static_cast<int64_t>(shape.size() * SizeOf(dtype));
    const bool has_gaps = stride && *stride * shape[0] != bytes;
    const int64_t step = has_gaps ? bytes / shape[0] : static_cast<int64_t>(4 * kMiB);
    for (int64_t done = 0; done < bytes; done += step, values += has_gaps ? *stride : step) {
      CheckInterrupt();
      file_.Write(values, std::min(step, bytes - done));
    }
    return entry;
  }

  Json Array(const DenseArray& array) { return Array(array.data(), array.shape(), array.dtype()); }
  Json Array(const Expr& stored) {
    return Array(stored.AllInPlace(), stored.shape(), stored.dtype());
  }
  Json Csr(const CsrArray& csr) {
    return {{"values", Array(csr.values)},
            {"indices", Array(csr.indices)},
            {"indptr", Array(csr.indptr)}};
  }

  void Append(const ItemSegment& segment) {
    if (segment.count() == 0) return;
    Json entry{{"count", segment.count()}, {"first_id", segment.ids ? 0 : segment.first_id}};
    if (segment.ids) entry["ids"] = Array(segment.ids->On(Context::Cpu()));
    if (segment.bias != nullptr) entry["bias"] = Array(*segment.bias);
    if (segment.postings) {
      const CompactCsr& by_column = segment.postings->by_column();
      entry["rows"] = Csr(AsCsr(*segment.rows).parts());
      entry["postings"] = Csr(by_column.csr);
      if (by_column.rows) entry["columns"] = Array(*by_column.rows);
    } else if (const std::optional<FloatLines> lines = LinesOf(*segment.rows)) {
      segment.CheckRows(Axis::Whole(segment.count()));
      entry["rows"] = Array(lines->values, segment.rows->shape(), DTypeOf(lines->format),
                            lines->stride * SizeOf(lines->format));
    } else {
      entry["rows"] = Array(*segment.rows);
    }
    if (segment.rounded) {
      const auto& [centre, order, words, extents] = segment.rounded->parts();
      entry["layout"] = NameOf(segment.rounded->rounding().layout);
      const auto* name = kScreenParts;
      for (const DenseArray* part : {&centre, &order, &words, &extents})
        entry[*name++] = Array(*part);
    }
    segments_.push_back(std::move(entry));
  }

  const Table& table_;
  CheckedFileWriter file_;
  Json segments_ = Json::array();
};

std::shared_ptr<const CheckedFile> Open(const std::string& path) {
  auto file = std::make_shared<const MappedFile>(path);
  if (file->size() < kMagic.size() + sizeof(kFormat) ||
      file->text().substr(0, kMagic.size()) != kMagic)
    throw FileError(
        StrCat("'", path, "' is no index that Index.save wrote, or its start is damaged"), 0);
  if (const auto format = LoadUnaligned<uint64_t>(file->data() + kMagic.size());
      format != kFormat) {
    throw FileError(
        StrCat("'", path, "' has index format ", format, ", and this release reads format ",
               kFormat, ". A later release wrote it, or it is damaged"),
        0);
  }
  return std::make_shared<const CheckedFile>(std::move(file));
}

// Checksums show accidents. Beyond those, it checks whatever a kernel would take as an address.
class Reader {
 public:
  Reader(const std::string& path, std::optional<bool> maps) : file_(Open(path)) {
    const bool is_small = file_->size() <= kSmallFile;
    maps_ = maps.value_or(!is_small || file_->size() > Pool::Get(Context::Cpu()).room() / 8);
    if (is_small) file_->Check(data(), file_->size());
  }

  Table Read() const try {
    const Json directory = Directory();
    const auto* metric = std::find(std::begin(kMetrics), std::end(kMetrics),
                                   directory.at("metric").get<std::string>());
    Table table{static_cast<Metric>(metric - kMetrics), directory.at("depth"),
                directory.at("sparse"), directory.at("next_id"), directory.at("wide")};
    Require(metric != std::end(kMetrics) && table.depth > 0 && table.next_id >= 0 &&
                table.next_id <= kMaxElements,
            "its settings");
    for (const Json& entry : directory.at("segments")) table.Append(SegmentOf(entry, table));
    file_->mapped()->CheckUnchanged();
    return table;
  } catch (const Json::exception& error) {
    file_->Refuse(StrCat("its directory cannot be read: ", error.what()));
  } catch (const InvalidArgument& error) {
    file_->Refuse(error.what());
  }

 private:
  const std::byte* data() const { return file_->mapped()->data(); }

  void Require(bool holds, const char* what) const {
    if (!holds) file_->Refuse(StrCat("there is a fault in ", what));
  }

  Json Directory() const {
    Require(file_->size() >= 3 * sizeof(uint64_t), "its length");
    const size_t end = file_->size() - sizeof(uint64_t);
    file_->Check(data() + end, sizeof(uint64_t));
    const auto start = LoadUnaligned<uint64_t>(data() + end);
    Require(start <= end, "its directory");
    file_->Check(data() + start, end - start);
    return Json::parse(file_->mapped()->text().substr(start, end - start));
  }

  // Still unchecked, and in the file.
  DenseArray Located(const Json& entry) const {
    const std::optional<DType> dtype = DTypeNumbered(entry.at("dtype"));
    const Shape shape(entry.at("shape").get<std::vector<int64_t>>());
    const size_t offset = entry.at("offset");
    Require(dtype && shape.rank() > 0 && offset % kAlignment == 0 && offset <= file_->size() &&
                shape.size() * SizeOf(*dtype) <= file_->size() - offset,
            "the place of an array");
    return DenseArray::Map(file_->mapped(), offset, shape, *dtype);
  }

  DenseArray Checked(const DenseArray& array) const {
    constexpr size_t kRound = 256 * kMiB;
    for (size_t done = 0; done < array.bytes(); done += kRound) {
      CheckInterrupt();
      file_->Check(array.data() + done, std::min(kRound, array.bytes() - done));
    }
    return maps_ ? array : Materialize(Stored(array), Context::Cpu(), kIndexOrigin);
  }

  // Without a shape, it takes any vector.
  DenseArray Array(const Json& entry, DType dtype, const std::optional<Shape>& shape = {}) const {
    const DenseArray array = Located(entry);
    Require(array.dtype() == dtype && array.shape() == shape.value_or(Shape{array.shape()[0]}),
            "the shape of an array");
    return Checked(array);
  }

  static bool RisesBelow(const int64_t* begin, const int64_t* end, int64_t limit) {
    return begin == end || (*begin >= 0 && end[-1] < limit &&
                            std::adjacent_find(begin, end, std::greater_equal()) == end);
  }

  CsrArray Csr(const Json& entry, const Shape& shape, DType dtype) const {
    const DenseArray values = Array(entry.at("values"), dtype);
    CsrArray csr{shape, values, Array(entry.at("indices"), DType::kInt64, values.shape()),
                 Array(entry.at("indptr"), DType::kInt64, Shape{shape[0] + 1})};
    const IndexList starts(csr.indptr);
    const int64_t* indices = csr.indices.data_as<int64_t>();
    Require(starts[0] == 0 && starts[shape[0]] == values.shape()[0] &&
                std::is_sorted(starts.begin(), starts.end()),
            "sparse rows");
    for (int64_t row = 0; row < shape[0]; ++row)
      Require(RisesBelow(indices + starts[row], indices + starts[row + 1], shape[1]),
              "sparse rows");
    return csr;
  }

  ItemSegment SegmentOf(const Json& entry, const Table& table) const {
    const int64_t count = entry.at("count");
    ItemSegment segment{nullptr, nullptr, entry.at("first_id")};
    Require(count > 0 && segment.first_id >= 0 && segment.first_id <= table.next_id - count,
            "the ids");
    if (entry.contains("ids")) {
      segment.ids.emplace(Array(entry.at("ids"), DType::kInt64, Shape{count}));
      Require(RisesBelow(segment.ids->begin(), segment.ids->end(), table.next_id), "the ids");
    }
    if (entry.contains("bias"))
      segment.bias = Stored(Array(entry.at("bias"), DType::kFloat32, Shape{count}));
    if (table.is_sparse) {
      ReadSparse(entry, {count, table.depth}, table.score_dtype(), segment);
    } else {
      ReadDense(entry, {count, table.depth}, table.metric, segment);
    }
    if (!maps_) segment.own_bytes = count * BytesOfItem(segment);
    return segment;
  }

  void ReadSparse(const Json& entry, const Shape& shape, DType dtype, ItemSegment& segment) const {
    const CsrArray items = Csr(entry.at("rows"), shape, dtype);
    std::optional<DenseArray> columns;
    if (entry.contains("columns")) columns = Array(entry.at("columns"), DType::kInt64);
    const CsrArray by_column =
        Csr(entry.at("postings"), {columns ? columns->shape()[0] : shape[1], shape[0]}, dtype);
    segment.rows = MakeCsrExpr(items);
    segment.postings.emplace(items, CompactCsr{by_column, columns, shape[1]},
                             segment.bias_values());
  }

  void ReadDense(const Json& entry, const Shape& shape, Metric metric, ItemSegment& segment) const {
    const DenseArray rows = Located(entry.at("rows"));
    const bool is_wide =
        metric == Metric::kL2 && (rows.dtype() == DType::kFloat64 || rows.dtype() == DType::kInt64);
    Require(rows.shape() == shape && (is_wide || LineFormatOf(rows.dtype())),
            "the shape of the items");
    const ByteLayout layout = ByteLayoutOfCpu();
    const bool has_screens = RoundedTable::Pays(shape[0], shape[1]) &&
                             rows.dtype() != DType::kInt64 &&
                             entry.value("layout", Json()) == NameOf(layout);
    segment.rows = Cast(Stored(maps_ && has_screens ? rows : Checked(rows)),
                        is_wide ? rows.dtype() : DType::kFloat32);
    if (!has_screens) {  // another kind of processor wrote the file, so they are made again if they
                         // fit
      if (static_cast<size_t>(shape[0] * (shape[1] + 32)) <=
          SaturatingSub(Pool::Get(Context::Cpu()).room(), spare_))
        Round(segment, metric);
      return;
    }
    const auto labels = RoundedTable::LabelsOf(shape[0], shape[1], layout);
    const auto part = [&](int i) {
      return Array(entry.at(kScreenParts[i]), labels[i].dtype, labels[i].shape);
    };
    RoundedTable& rounded = segment.rounded.emplace(
        RoundedTable::Parts{part(0), part(1), part(2), part(3)}, metric, layout);
    uint64_t highest = 0;
    for (int64_t i = 0; i < shape[0]; ++i)
      highest = std::max<uint64_t>(highest, rounded.order()[i]);
    Require(highest < static_cast<uint64_t>(shape[0]), "the order of the items");
    if (maps_ && file_->size() > kSmallFile) rounded.CheckLate(file_);
  }

  std::shared_ptr<const CheckedFile> file_;
  bool maps_;
  size_t spare_ =
      Pool::Get(Context::Cpu()).room() / 2;  // what screens that are made again leave free
};

}  // namespace

void SaveIndex(const Table& table, const std::string& path) { Writer(table, path).Write(); }

Table LoadIndex(const std::string& path, std::optional<bool> maps) {
  return Reader(path, maps).Read();
}

}  // namespace mxpool
