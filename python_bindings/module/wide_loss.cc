// The two halves of the wide loss, for a caller with an autograd of its own.
#include "ops/families/autograd/wide_loss.h"

#include "ops/families/embedding/ids.h"
#include "ops/families/loss/loss_kernel.h"
#include "python_bindings/module/bindings.h"

namespace mxpool::python {

void BindWideLoss(nb::module_& module) {
  using MaybeArray = std::optional<NDArray>;
  const auto maybe = nb::arg().none();
  nb::class_<WideLoss> loss(module, "WideLoss");
  loss.attr("more_totals") = static_cast<int>(kRowTotals);
  loss.def(
          "__init__",
          [](WideLoss* self, const NDArray& data, const NDArray& weight, const MaybeArray& bias,
             const NDArray& labels, const MaybeArray& totals) {
            const ReleaseGil release;
            if (!WideLoss::Suits(data.shape(), weight.shape(), data.dtype()))
              throw InvalidArgument(StrCat("the loss cannot take a weight of ", weight.shape()));
            const DenseArray ids = ResolveIds("linear_cross_entropy", labels, weight.shape()[0],
                                              IdMode::kRaise, data.context());
            new (self)
                WideLoss(data.Snapshot(), weight.Snapshot(), bias ? bias->Snapshot() : nullptr, ids,
                         totals ? totals->Snapshot() : nullptr);
          },
          nb::arg(), nb::arg(), maybe, nb::arg(), maybe)
      .def("losses", [](const WideLoss& self) { return NDArray(self.Losses()); })
      .def("totals", [](const WideLoss& self) { return NDArray(self.totals()); })
      .def(
          "of_data",
          [](const WideLoss& self, const NDArray& g) { return NDArray(self.OfData(g.Snapshot())); },
          WithoutGil())
      .def(
          "of_layer",
          [](const WideLoss& self, const NDArray& g) {
            const auto [of_weight, of_bias] = self.OfLayer(g.Snapshot());
            return Arrays{NDArray(of_weight), NDArray(of_bias)};
          },
          WithoutGil());
}

}  // namespace mxpool::python
