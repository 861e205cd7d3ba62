// Array files, and files that are replaced whole.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/unique_ptr.h>

#include "ops/families/files/array_files.h"
#include "python_bindings/module/bindings.h"
#include "storage/io/atomic_file.h"

namespace mxpool::python {
namespace {

using Path = std::filesystem::path;

// Text from a file need not be UTF-8.
nb::list ToBytes(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(nb::bytes(text.data(), text.size()));
  return list;
}

}  // namespace

void BindFiles(nb::module_& module) {
  module.def("load_params",
             [](const Path& path, bool map, bool keeps_dtype, const nb::callable& wants) {
               const auto asks = [&](const std::string& name) {
                 const nb::gil_scoped_acquire acquire;
                 return nb::cast<bool>(wants(nb::bytes(name.data(), name.size())));
               };
               const NamedArrays loaded = [&] {
                 const ReleaseGil release;
                 return LoadParams(path, {map, keeps_dtype}, asks);
               }();
               return nb::make_tuple(loaded.arrays, ToBytes(loaded.names));
             });
  Bind(module, "write_params",
       [](const Path& path, const std::vector<NDArray>& arrays,
          const std::vector<std::string>& names) { return WriteParams(path, {arrays, names}); });
  nb::class_<MappedFile>(module, "MappedFile")
      .def(nb::new_([](const Path& path) { return std::make_shared<MappedFile>(path); }))
      .def("fingerprint", &MappedFile::Fingerprint)
      .def(
          "array",
          [](const std::shared_ptr<MappedFile>& file, size_t offset,
             const std::vector<int64_t>& shape, int code, bool map, bool keeps_dtype) {
            return LoadRawArray(MapRawArray(file, offset, Shape(shape), code), {map, keeps_dtype});
          },
          WithoutGil());
  nb::class_<AtomicFile>(module, "AtomicFile")
      .def("__init__", [](AtomicFile* self, const Path& path) { new (self) AtomicFile(path, 0); })
      .def("write", [](AtomicFile& file,
                       const nb::bytes& bytes) { file.Write(bytes.c_str(), bytes.size()); })
      .def("discard", &AtomicFile::Discard);
  Bind(module, "commit_together", AtomicFile::CommitTogether);
}

}  // namespace mxpool::python
