// Array files, and the readers of text files.
#include <nanobind/ndarray.h>
#include <nanobind/stl/shared_ptr.h>

#include "ops/files/array_files.h"
#include "python_bindings/module/bindings.h"
#include "storage/io/atomic_file.h"
#include "storage/io/libsvm_reader.h"
#include "storage/io/table_reader.h"

namespace mxpool::python {
namespace {

using Path = std::filesystem::path;

constexpr size_t kMaxDataLineBytes = 16 * kMiB;

template <typename T>
nb::object ToNumpy(std::vector<T> values) {
  values.reserve(1);  // NumPy takes a null pointer to mean that it should allocate
  auto* kept = new std::vector<T>(std::move(values));
  const nb::capsule owner(
      kept, [](void* vector) noexcept { delete static_cast<std::vector<T>*>(vector); });
  return nb::ndarray<nb::numpy, T>(kept->data(), {kept->size()}, owner).cast();
}

// Text from a file need not be UTF-8.
nb::list ToBytes(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(nb::bytes(text.data(), text.size()));
  return list;
}

// Up to `count` rows: their numbers, their integers and one column's text, each row after row.
// An integer's column comes with the limit that it must be below, or with none.
nb::tuple ReadRows(TableReader& table, int64_t count, const std::vector<size_t>& number_columns,
                   const std::vector<std::pair<size_t, std::optional<int64_t>>>& integer_columns,
                   std::optional<size_t> text_column) {
  std::vector<double> numbers;
  std::vector<int64_t> integers;
  std::vector<std::string> texts;
  int64_t rows = 0;
  for (; rows < count && table.NextRow(); ++rows) {
    for (const size_t column : number_columns) numbers.push_back(table.Number(column));
    for (const auto& [column, limit] : integer_columns) {
      integers.push_back(limit ? table.Index(column, *limit) : table.Integer(column));
    }
    if (text_column) texts.push_back(table.Verbatim(*text_column));
  }
  return nb::make_tuple(rows, ToNumpy(std::move(numbers)), ToNumpy(std::move(integers)),
                        ToBytes(texts));
}

void BindReaders(nb::module_& module) {
  nb::class_<TableReader>(module, "Table")
      .def("__init__",
           [](TableReader* self, const Path& path, const std::vector<std::string>& names) {
             new (self) TableReader(path, names, TableReader::Header::kOptional, kMaxDataLineBytes);
           })
      .def_prop_ro("header", [](const TableReader& table) { return ToBytes(table.header()); })
      .def_prop_ro("num_columns", &TableReader::num_columns)
      .def_prop_ro("line", &TableReader::line_number)
      .def("find_column", &TableReader::FindColumn)
      .def("read", ReadRows, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<LibsvmReader>(module, "Libsvm")
      .def("__init__",
           [](LibsvmReader* self, const Path& path, int64_t num_columns) {
             new (self) LibsvmReader(path, num_columns, kMaxDataLineBytes);
           })
      .def("read", [](LibsvmReader& reader, int64_t count) {
        SparseRows rows = reader.Read(count);
        return nb::make_tuple(ToNumpy(std::move(rows.labels)), ToNumpy(std::move(rows.values)),
                              ToNumpy(std::move(rows.indices)), ToNumpy(std::move(rows.indptr)));
      });
}

}  // namespace

void BindFiles(nb::module_& module) {
  module.def("load_params", [](const Path& path, bool map) {
    const NamedArrays loaded = [&] {
      const ReleaseGil release;
      return LoadParams(path, map);
    }();
    return nb::make_tuple(loaded.arrays, ToBytes(loaded.names));
  });
  module.def(
      "save_params",
      [](const Path& path, const std::vector<NDArray>& arrays,
         const std::vector<std::string>& names) { SaveParams(path, {arrays, names}); },
      WithoutGil());
  nb::class_<MappedFile>(module, "MappedFile")
      .def(nb::new_([](const Path& path) { return std::make_shared<MappedFile>(path); }))
      .def("fingerprint", &MappedFile::Fingerprint)
      .def(
          "array",
          [](const std::shared_ptr<MappedFile>& file, size_t offset,
             const std::vector<int64_t>& shape, int code,
             bool map) { return LoadRawArray(MapRawArray(file, offset, Shape(shape), code), map); },
          WithoutGil());
  nb::class_<AtomicFile>(module, "AtomicFile")
      .def("__init__", [](AtomicFile* self, const Path& path) { new (self) AtomicFile(path, 0); })
      .def("write", [](AtomicFile& file,
                       const nb::bytes& bytes) { file.Write(bytes.c_str(), bytes.size()); })
      .def("commit", &AtomicFile::Commit, WithoutGil())
      .def("discard", &AtomicFile::Discard);
  BindReaders(module);
}

}  // namespace mxpool::python
