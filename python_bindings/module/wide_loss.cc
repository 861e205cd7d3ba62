// The two halves of the wide loss, for a caller with an autograd of its own.
#include "ops/families/autograd/wide_loss.h"

#include "ops/families/embedding/ids.h"
#include "ops/families/loss/class_gradient.h"
#include "ops/families/loss/functions.h"
#include "python_bindings/module/bindings.h"

namespace mxpool::python {

void BindWideLoss(nb::module_& module) {
  using MaybeArray = std::optional<NDArray>;
  const auto any = nb::arg();
  const auto maybe = nb::arg().none();
  nb::class_<WideLoss> loss(module, "WideLoss");
  loss.attr("row_totals") = static_cast<int>(kRowTotals);
  loss.def(
          "__init__",
          [](WideLoss* self, const NDArray& data, const NDArray& weight, const MaybeArray& bias,
             const NDArray& labels, double label_smoothing, std::optional<double> softcap,
             bool of_data, const MaybeArray& totals) {
            const ReleaseGil release;
            CheckLossOptions(label_smoothing, softcap);
            if (!WideLoss::Suits(data.shape(), weight.shape(), data.dtype()))
              throw InvalidArgument(StrCat("the loss cannot take a weight of ", weight.shape()));
            const DenseArray ids = ResolveIds("linear_cross_entropy", labels, weight.shape()[0],
                                              IdMode::kRaise, data.context());
            new (self)
                WideLoss(data.Snapshot(), weight.Snapshot(), bias ? bias->Snapshot() : nullptr, ids,
                         {label_smoothing, softcap.value_or(0), false, of_data},
                         totals ? totals->Snapshot() : nullptr);
          },
          any, any, maybe, any, any, maybe, any, maybe)
      .def("losses", [](const WideLoss& self) { return NDArray(self.Losses()); })
      .def("totals", [](const WideLoss& self) { return NDArray(self.totals()); })
      .def(
          "of_data",
          [](const WideLoss& self, const NDArray& g) { return NDArray(self.OfData(g.Snapshot())); },
          WithoutGil())
      .def(
          "write_of_layer",
          [](const WideLoss& self, const NDArray& g, const MaybeArray& weight,
             const MaybeArray& bias) {
            BothParts::DTypes dtypes;
            BothParts::Places places{};
            for (const LayerArray array : kLayerArrays) {
              const MaybeArray& out = array == kOfWeight ? weight : bias;
              if (!out) continue;
              dtypes[array] = out->dtype();
              places[array] = out->StoredValues().value().data();
            }
            BothParts::Store(*self.OfLayer(g.Snapshot()), dtypes, places);
          },
          any, maybe, maybe, WithoutGil());
}

}  // namespace mxpool::python
