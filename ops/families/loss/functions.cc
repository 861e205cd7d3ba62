#include "ops/families/loss/functions.h"

#include "ops/families/autograd/define.h"
#include "ops/families/autograd/layer_loss.h"
#include "ops/families/autograd/wide_loss.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/pick.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"

namespace mxpool {

Shape ShapeOfLosses(const Shape& data, const Shape& weight) {
  if (data.rank() == 0 || weight.rank() != 2 || weight[0] == 0 || weight[1] != data.back()) {
    throw InvalidArgument(
        StrCat("data of shape ", data,
               " needs a weight of shape (classes, depth), with its last axis as the depth, not ",
               weight));
  }
  return AtLeastOneAxis(data.Replace(data.rank() - 1, {}));
}

void CheckLossOptions(double label_smoothing, std::optional<double> softcap) {
  if (!(label_smoothing >= 0 && label_smoothing <= 1))
    throw InvalidArgument(StrCat("label_smoothing must be from 0 to 1, not ", label_smoothing));
  if (softcap && !(*softcap >= 1e-30 && *softcap <= 1e30))
    throw InvalidArgument(StrCat("softcap must be from 1e-30 to 1e30, or None, not ", *softcap));
}

nd::Array nd::LinearCrossEntropy(const Array& a, const Array& weight, const Array& labels,
                                 const MaybeArray& bias, std::optional<double> ignored_label,
                                 double label_smoothing, std::optional<double> softcap) {
  constexpr const char* kName = "linear_cross_entropy";
  CheckLossOptions(label_smoothing, softcap);
  const Shape shape = ShapeOfLosses(a->shape(), weight->shape());
  if (labels->shape() != a->shape().With(a->shape().rank() - 1, 1))
    RequireShape("label", labels->shape(), shape);
  Layer layer{{a, weight}};
  if (bias) {
    layer.arrays.push_back(*bias);
    RequireShape("bias", layer.arrays[2].shape(), {layer.classes()});
  }
  const DType dtype = PromotedType(layer.arrays);
  RequireFloats(dtype);
  const Labels checked(kName, labels, layer.classes(), ignored_label, ContextOf(layer.arrays));

  const Arrays& arrays = layer.arrays;
  if (std::any_of(arrays.begin(), arrays.end(), IsRecorded) &&
      WideLoss::Suits(a->shape(), weight->shape(), dtype)) {
    const auto masked = [counts = checked.counts](const Term& values) {
      return Where(counts, values) + 0;
    };
    const auto output = [&](const Term& losses) {
      return NDArray(StoredNow(Reshape(Cast(masked(losses).expr, dtype), shape), kName));
    };
    return RecordLoss(kName, layer, checked.ids, output, masked,
                      {label_smoothing, softcap.value_or(0)});
  }
  // Without a gradient, one sweep of the softmax's sums is enough.
  return Derived(kName, arrays, [=](const Arrays& in) {
    const Layer own{in};
    const int64_t rows = shape.size();
    const ExprPtr product = Product(own.data(rows), MoveAxis(own.weight(), 0, 1), own.bias());
    const ExprPtr logs = Softmax(Softcapped(product, softcap.value_or(0)), 1, true);
    ExprPtr picked = Pick(logs, Stored(checked.ids.View(0, {rows})));
    if (!ThreadMode().is_replaying) picked = Rewrite(picked);
    Term hits = Reshape(picked, {rows, 1});
    if (label_smoothing != 0)
      hits = hits * (1 - label_smoothing) + Term(Mean(logs, {1})) * label_smoothing;
    const Term losses = Where(Cast(checked.counts, picked->dtype()), -hits);
    return Reshape(Cast((losses + 0).expr, dtype), shape);
  });
}

}  // namespace mxpool
