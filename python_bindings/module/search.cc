// Other libraries' tables as lazy arrays, and the index behind search.Index.
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/strided.h"
#include "ops/families/search/functions.h"
#include "python_bindings/module/bindings.h"

namespace mxpool::python {
namespace {

using MaybeArray = std::optional<NDArray>;

// The GIL guards `latest`, so no interrupt comes between making a version and keeping it.
struct IndexHistory {
  std::shared_ptr<const ItemIndex> latest;
};

}  // namespace

void BindSearch(nb::module_& module) {
  const auto maybe = nb::arg().none();
  module.def("strided", [](const NDArray& bytes, const std::vector<int64_t>& shape, int format,
                           int64_t offset, std::pair<int64_t, int64_t> strides) {
    return NDArray(
        Strided(bytes.Snapshot(), Shape(shape), {format, offset, {strides.first, strides.second}}));
  });
  // Unlike astype, it never stores the result.
  module.def("lazy_cast", [](const NDArray& array, DType dtype) {
    return NDArray(Cast(array.Snapshot(), dtype));
  });

  nb::class_<IndexHistory>(module, "Index")
      .def(
          "__init__",
          [](IndexHistory* self, const NDArray& rows, const MaybeArray& scales,
             const MaybeArray& bias, const MaybeArray& notes) {
            const ReleaseGil release;
            new (self) IndexHistory{
                std::make_shared<ItemIndex>(ItemsOf(rows, std::nullopt, scales, bias, notes))};
          },
          nb::arg(), maybe, maybe, maybe)
      .def(
          "write",
          [](IndexHistory& self, const NDArray& ids, const NDArray& rows, const MaybeArray& scales,
             const MaybeArray& bias, const MaybeArray& notes) {
            const std::shared_ptr<const ItemIndex> old = self.latest;
            self.latest = [&] {
              const ReleaseGil release;
              return std::make_shared<ItemIndex>(
                  old->With(ItemsOf(rows, ids, scales, bias, notes)));
            }();
          },
          nb::arg(), nb::arg(), maybe, maybe, maybe)
      // A copy is never written to, and so stays at its version.
      .def("copy", [](const IndexHistory& self) { return self; })
      .def_prop_ro("size", [](const IndexHistory& self) { return self.latest->size(); })
      .def_prop_ro("segments", [](const IndexHistory& self) { return self.latest->segments(); })
      .def(
          "topk",
          [](const IndexHistory& self, const NDArray& queries, int64_t k, const MaybeArray& exclude,
             const MaybeArray& include) {
            const std::shared_ptr<const ItemIndex> index = self.latest;
            const ReleaseGil release;
            const Best best = index->TopK(Owned(queries, DType::kFloat32), k, exclude, include);
            return std::pair(NDArray(best.values), NDArray(best.indices));
          },
          nb::arg(), nb::arg(), maybe, maybe)
      .def("gather", [](const IndexHistory& self, const NDArray& ids, bool with_rows) {
        const std::shared_ptr<const ItemIndex> index = self.latest;
        const ReleaseGil release;
        const auto [rows, notes] = index->Gather(Owned(ids, DType::kInt64), with_rows);
        return std::pair(NDArray(rows), NDArray(notes));
      });
}

}  // namespace mxpool::python
