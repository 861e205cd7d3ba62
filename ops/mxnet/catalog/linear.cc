// MXNet's products.
#include <numeric>

#include "ops/families/loss/functions.h"
#include "ops/families/shape/reshape.h"
#include "ops/mxnet/registry/define.h"

namespace mxpool {
namespace {

using MaybeText = const std::optional<std::string>&;

NDArray FullyConnected(In data, In weight, MaybeIn bias, int64_t num_hidden, bool /*no_bias*/,
                       bool flatten) {
  const Shape rows = flatten ? AsMatrix(data.shape()) : data.shape();
  if (num_hidden < 1)
    throw InvalidArgument(StrCat("num_hidden must be positive, not ", num_hidden));
  RequireShape("weight", weight.shape(), {num_hidden, rows[rows.CheckAxis(-1)]});
  if (rows == data.shape()) return nd::Linear(data, weight, bias);
  return Recorded("FullyConnected", bias ? Arrays{data, weight, *bias} : Arrays{data, weight},
                  [=](const Arrays& in) {
                    return nd::Linear(nd::Reshape(in[0], rows), in[1],
                                      in.size() > 2 ? nd::MaybeArray(in[2]) : std::nullopt);
                  });
}

void LayerShapes(const Call& call, Shapes& shapes) {
  const std::optional<Shape>& data = shapes.in[0];
  const auto num_hidden = call.Get<int64_t>("num_hidden");
  if (!data || data->rank() == 0 || num_hidden < 1) return;
  shapes.Suggest(1, {num_hidden, call.Get<bool>("flatten") ? data->SizeFrom(1) : data->back()});
  shapes.Suggest(2, {num_hidden});
}

std::optional<StorageType> AskedFor(MaybeText stype) {
  return stype ? std::optional(ChooseStorageType("forward_stype", *stype)) : std::nullopt;
}

NDArray MxnetDot(In lhs, In rhs, bool transpose_a, bool transpose_b, MaybeText stype) {
  const NDArray product = nd::Dot(lhs, rhs, transpose_a, transpose_b, AskedFor(stype));
  return ShapedAs(product, AtLeastOneAxis(product.shape()));
}

NDArray BatchDot(In lhs, In rhs, bool transpose_a, bool transpose_b, MaybeText stype) {
  const int rank = lhs.shape().rank();
  if (rank < 3 || rhs.shape().rank() != rank ||
      !std::equal(lhs.shape().begin(), lhs.shape().end() - 2, rhs.shape().begin()))
    throw InvalidArgument(StrCat("cannot multiply shape ", lhs.shape(), " by shape ", rhs.shape()));
  Integers order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[rank - 1], order[rank - 2]);
  const nd::Array product = Recorded("batch_dot", {lhs, rhs}, [=](const Arrays& in) {
    return nd::Matmul(transpose_a ? nd::Transpose(in[0], order) : nd::Array(in[0]),
                      transpose_b ? nd::Transpose(in[1], order) : nd::Array(in[1]));
  });
  const std::optional<StorageType> asked = AskedFor(stype);
  return asked ? nd::AsStorage(product, *asked) : product;
}

void LossShapes(const Call& call, Shapes& shapes) {
  CheckLossOptions(call.Get<double>("label_smoothing"), call.Get<std::optional<double>>("softcap"));
  const std::optional<Shape>& data = shapes.in[0];
  const std::optional<Shape>& weight = shapes.in[1];
  if (weight && weight->rank() == 2) shapes.Suggest(3, {(*weight)[0]});
  if (!data || (!weight && data->rank() == 0)) return;
  const Shape losses = ShapeOfLosses(*data, weight ? *weight : Shape{1, data->back()});
  if (const auto& label = shapes.in[2]; label && *label != data->With(data->rank() - 1, 1))
    RequireShape("label", *label, losses);
  shapes.Suggest(2, losses);
  shapes.out[0] = losses;
}

const bool kLinearDefined = [] {
  Define("FullyConnected(data, weight, bias, num_hidden, no_bias=False, flatten=True)",
         "data times the transposed weight, plus the bias.", FullyConnected)
      .LastInputIf("no_bias", false)
      .Roles({Role::kData, Role::kWeight, Role::kWeight})
      .TakesFloats()
      .InfersShapes(LayerShapes)
      .NeedsWidth([](const Call&, const Shapes& shapes) {
        const std::optional<Shape>& weight = shapes.in[1];
        return weight ? (*weight)[weight->CheckAxis(-1)] : 0;
      });
  Define("dot(lhs, rhs, transpose_a=False, transpose_b=False, forward_stype=None)",
         "The product over the last axis of lhs and the first of rhs.", MxnetDot)
      .TakesFloats()
      .InfersTypes([](const Call&, DTypes& dtypes) { dtypes.out[0] = dtypes.in[0]; })
      .NeedsWidth([](const Call& call, const Shapes& shapes) {
        const std::optional<Shape>& right = shapes.in[1];
        return right && !call.Get<bool>("transpose_a")
                   ? (*right)[right->CheckAxis(call.Get<bool>("transpose_b") ? -1 : 0)]
                   : 0;
      });
  Define("batch_dot(lhs, rhs, transpose_a=False, transpose_b=False, forward_stype=None)",
         "The matrix product for each index of the first axes.", BatchDot)
      .TakesFloats();
  Define(
      "linear_cross_entropy(data, weight, label, bias, no_bias=False, ignore_label=None, "
      "label_smoothing=0, softcap=None)",
      "For each row, minus its label's log-probability under the layer's softmax.",
      [](In data, In weight, In label, MaybeIn bias, bool /*no_bias*/,
         std::optional<double> ignored, double label_smoothing, std::optional<double> softcap) {
        return nd::LinearCrossEntropy(data, weight, label, bias, ignored, label_smoothing, softcap);
      })
      .LastInputIf("no_bias", false)
      .Roles({Role::kData, Role::kWeight, Role::kIds, Role::kWeight})
      .TakesFloats()
      .InfersShapes(LossShapes);
  return true;
}();

}  // namespace
}  // namespace mxpool
