// Other libraries' tables as lazy arrays, and what is behind mxpool.search.
#include "mxpool/search.h"

#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/strided.h"
#include "ops/families/search/table.h"
#include "python_bindings/module/bindings.h"

namespace mxpool::python {
namespace {

using nd::Array;
using nd::MaybeArray;
using search::Index;

// A Request, which comes as a tuple.
using Lists = std::tuple<MaybeArray, MaybeArray, DType>;

search::Request RequestOf(const Lists& lists) {
  return {std::get<0>(lists), std::get<1>(lists), std::get<2>(lists)};
}
std::pair<Array, Array> Both(const nd::Selected& best) { return {best.values, best.indices}; }

void BindIndex(nb::module_& module) {
  const auto any = nb::arg();
  const auto maybe = nb::arg().none();
  nb::class_<Index> index(module, "Index");
  index
      .def(
          "__init__",
          [](Index* self, const Array& items, Metric metric, const MaybeArray& bias,
             std::optional<bool> copies) { new (self) Index(items, {metric, bias}, copies); },
          any, any, maybe, maybe, WithoutGil())
      .def_static(
          "load",
          [](const std::filesystem::path& path, std::optional<bool> maps) {
            return Index::Load(path, maps);
          },
          any, maybe, WithoutGil())
      .def("add", &Index::Add, any, maybe, WithoutGil())
      .def("update", &Index::Update, any, any, maybe, WithoutGil())
      .def_prop_ro("metric", &Index::metric)
      .def_prop_ro("depth", &Index::depth)
      .def_prop_ro("size", &Index::size)
      .def_prop_ro("next_id", &Index::next_id)
      .def_prop_ro("segments", [](const Index& self) { return self.table()->parts.size(); });
  Bind(index, "remove", &Index::Remove);
  Bind(index, "save",
       [](const Index& self, const std::filesystem::path& path) { self.Save(path); });
  Bind(index, "topk", [](const Index& self, int64_t k, const Array& queries, const Lists& lists) {
    return Both(self.TopK(queries, k, RequestOf(lists)));
  });
  Bind(index, "within",
       [](const Index& self, const Array& thresholds, const Array& queries, const Lists& lists) {
         return self.Within(queries, thresholds, RequestOf(lists));
       });
}

}  // namespace

void BindSearch(nb::module_& module) {
  module.def("strided", [](const NDArray& bytes, const std::vector<int64_t>& shape, int format,
                           int64_t offset, std::pair<int64_t, int64_t> strides) {
    return NDArray(
        Strided(bytes.Snapshot(), Shape(shape), {format, offset, {strides.first, strides.second}}));
  });
  // Unlike astype, it never stores the result.
  module.def("lazy_cast", [](const NDArray& array, DType dtype) {
    return NDArray(Cast(array.Snapshot(), dtype));
  });

  using Scores = std::pair<Metric, MaybeArray>;
  Bind(module, "diagonal_list", search::Self);
  Bind(module, "search_topk",
       [](int64_t k, const Array& queries, const Array& items, const Scores& scores,
          const Lists& lists) {
         return Both(
             search::TopK(queries, items, k, {scores.first, scores.second}, RequestOf(lists)));
       });
  Bind(module, "search_within",
       [](const Array& thresholds, const Array& queries, const Array& items, const Scores& scores,
          const Lists& lists) {
         return search::Within(queries, items, thresholds, {scores.first, scores.second},
                               RequestOf(lists));
       });
  BindIndex(module);
}

}  // namespace mxpool::python
