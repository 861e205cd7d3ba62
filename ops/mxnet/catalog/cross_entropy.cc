// linear_cross_entropy. Other ways of writing the same loss are recognised and recorded as it too.
#include "ops/engine/read/upload.h"
#include "ops/families/autograd/wide_loss.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/ids.h"
#include "ops/families/embedding/pick.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/mxnet/catalog/recording.h"

namespace mxpool {
namespace {

constexpr const char* kName = "linear_cross_entropy";

struct LossParams : Parameters<LossParams> {
  bool no_bias;
  std::optional<Number> ignore_label;
  DMLC_DECLARE_PARAMETER(LossParams) {
    DMLC_DECLARE_FIELD(no_bias).set_default("False");
    DMLC_DECLARE_FIELD(ignore_label).set_default("None");
  }
  int64_t NumInputs(int64_t declared) const { return declared - (no_bias ? 1 : 0); }
};

DMLC_REGISTER_PARAMETER(LossParams);

// A layer's data and weight, and perhaps its bias.
struct Layer {
  Arrays arrays;
  bool by_columns = true;  // the weight is (classes, depth)

  Context context() const { return ContextOf(arrays); }
  DType dtype() const { return arrays[0].dtype(); }
  int64_t classes() const { return arrays[1].shape()[by_columns ? 0 : 1]; }
  int64_t depth() const { return arrays[1].shape()[by_columns ? 1 : 0]; }

  ExprPtr Wide(const ExprPtr& values) const {
    return Cast(Upload(values, context()), ComputeType(dtype()));
  }
  ExprPtr data(int64_t rows) const { return Reshape(Wide(Operand(arrays[0])), {rows, depth()}); }
  ExprPtr weight() const { return Wide(MoveAxis(arrays[1].Snapshot(), 0, by_columns ? 0 : 1)); }
  ExprPtr bias() const {
    return arrays.size() > 2 ? Reshape(Wide(arrays[2].Snapshot()), {classes()}) : nullptr;
  }
};

void CheckShapes(const Shape& data, const Shape& weight, const std::optional<Shape>& label) {
  if (data.rank() == 0 || weight.rank() != 2 || weight[0] == 0 || weight[1] != data.back()) {
    throw InvalidArgument(
        StrCat("data of shape ", data,
               " needs a weight of shape (classes, depth), with its last axis as the depth, not ",
               weight));
  }
  if (label && *label != data.With(data.rank() - 1, 1))
    RequireShape("label", *label, AtLeastOneAxis(data.Replace(data.rank() - 1, {})));
}

Layer LayerOf(const Arrays& in) {
  CheckShapes(in[0].shape(), in[1].shape(), in[2].shape());
  RequireFloats(in[0].dtype());
  Layer layer{{in[0], in[1]}};
  if (in.size() > 3) {
    RequireShape("bias", in[3].shape(), {layer.classes()});
    layer.arrays.push_back(in[3]);
  }
  for (const NDArray& array : layer.arrays) {
    if (array.dtype() != DType::kFloat16 || layer.dtype() != DType::kFloat32)
      RequireSameDType(layer.dtype(), array.dtype());
  }
  return layer;
}

Labels LabelsOf(const LossParams& params, const Layer& layer, const NDArray& label) {
  const auto ignored =
      params.ignore_label ? std::optional(params.ignore_label->real) : std::nullopt;
  return {kName, label, layer.classes(), ignored, layer.context()};
}

Shape LossShape(const Shape& data) { return AtLeastOneAxis(data.Replace(data.rank() - 1, {})); }

// Without a gradient, one sweep of the softmax's sums is enough.
NDArray RunLoss(const LossParams& params, const Arrays& in) {
  const Layer layer = LayerOf(in);
  const Labels labels = LabelsOf(params, layer, in[2]);
  const int64_t rows = labels.ids.shape().size();
  const ExprPtr scores = Product(layer.data(rows), MoveAxis(layer.weight(), 0, 1), layer.bias());
  ExprPtr picked = Pick(Softmax(scores, 1, true), Stored(labels.ids.View(0, {rows})));
  if (!ThreadMode().is_replaying) picked = Rewrite(picked);
  const Term losses =
      Where(Cast(labels.counts, picked->dtype()), -Term(Reshape(picked, {rows, 1})));
  return NDArray::Result(Reshape(Cast((losses + 0).expr, layer.dtype()), LossShape(in[0].shape())));
}

void LossShapes(const LossParams& /*params*/, Shapes& shapes) {
  const std::optional<Shape>& data = shapes.in[0];
  const std::optional<Shape>& weight = shapes.in[1];
  if (data && weight) CheckShapes(*data, *weight, shapes.in[2]);
  if (weight && weight->rank() == 2) shapes.Suggest(3, {(*weight)[0]});
  if (!data || data->rank() == 0) return;
  shapes.Suggest(2, LossShape(*data));
  shapes.out[0] = LossShape(*data);
}

// The recorded call that made an array, if that call was to the operator `name`, or else null.
const TapeEntry* MadeBy(const Source& source, std::string_view name) {
  const TapeEntry* entry = source.entry.get();
  return entry != nullptr && entry->name == name && !entry->inputs.empty() ? entry : nullptr;
}

std::optional<Layer> LayerBehind(const Source& scores) {
  Layer layer;
  const TapeEntry* dot = MadeBy(scores, "dot");
  if (const TapeEntry* entry = dot != nullptr ? dot : MadeBy(scores, "FullyConnected")) {
    if (entry->inputs[1].values->shape().rank() != 2 ||
        TrainingSetting(entry->settings, "transpose_a", false))
      return std::nullopt;
    for (const TapeInput& input : entry->inputs) layer.arrays.push_back(input.array());
    layer.by_columns = dot == nullptr || TrainingSetting(entry->settings, "transpose_b", false);
    return layer.arrays[0].stype() == StorageType::kDense ? std::optional(layer) : std::nullopt;
  }
  const TapeEntry* sum = MadeBy(scores, "broadcast_add");
  for (size_t side = 0; sum != nullptr && side < 2; ++side) {
    const Source& source = sum->inputs[side].source;
    std::optional<Layer> inner =
        MadeBy(source, "broadcast_add") == nullptr ? LayerBehind(source) : std::nullopt;
    const Shape& bias = sum->inputs[1 - side].values->shape();
    if (!inner || inner->arrays.size() > 2 || bias.size() != inner->classes() ||
        bias.back() != bias.size())
      continue;
    inner->arrays.push_back(sum->inputs[1 - side].array());
    return inner;
  }
  return std::nullopt;
}

// The layer behind these scores, if they are too large to keep. Only shapes decide that, so that
// the bits do not depend on the budget.
std::optional<Layer> WideLayerBehind(const Source& source, const Shape& scores, int64_t labels) {
  std::optional<Layer> layer =
      scores.size() * sizeof(float) > kWideBytes ? LayerBehind(source) : std::nullopt;
  const bool suits =
      layer && scores.back() == layer->classes() && labels * layer->classes() == scores.size() &&
      WideLoss::Suits(layer->arrays[0].shape(), {layer->classes(), layer->depth()}, layer->dtype());
  return suits ? layer : std::nullopt;
}

// `output` computes the result from the losses. `scales` computes the losses' gradient from the
// result's gradient.
NDArray RecordLoss(const std::string& name, const Layer& layer, const DenseArray& ids,
                   const std::function<NDArray(const Term&)>& output,
                   const std::function<Term(const Term&)>& scales) {
  const int64_t rows = ids.shape().size();
  const auto loss = std::make_shared<WideLoss>(layer.data(rows), layer.weight(), layer.bias(),
                                               ids.View(0, {rows}));
  const auto backward = [loss, scales, rows, by_columns = layer.by_columns](const TapeEntry& entry,
                                                                            const Gradients& g) {
    const ExprPtr sent = Dense(g[0], *entry.outputs[0]);
    const Term column =
        sent->shape().size() == rows ? Term(Reshape(Cast(sent, DType::kFloat64), {rows, 1})) : 1;
    const ExprPtr own = Stored(Computed(scales(column).expr, "a gradient"));
    const auto is_wanted = [](const TapeInput& input) { return input.source.entry != nullptr; };
    Gradients gradients{is_wanted(entry.inputs[0]) ? loss->OfData(own) : nullptr};
    if (std::none_of(entry.inputs.begin() + 1, entry.inputs.end(), is_wanted)) return gradients;
    const auto [of_weight, of_bias] = loss->OfLayer(own);
    gradients.emplace_back(MoveAxis(of_weight, 0, by_columns ? 0 : 1));
    gradients.emplace_back(of_bias);
    return gradients;
  };
  NDArray result = Record(
      name, layer.arrays, [&](const Arrays&) { return Arrays{output(loss->Losses())}; },
      backward)[0];
  result.source().entry->is_of_variables = false;
  if (name == "SoftmaxOutput") result.source().entry->row_facts = loss->RowFacts();
  return result;
}

NDArray StoredAs(const Term& column, const Shape& shape, DType dtype) {
  return NDArray(Computed(Reshape(Cast(column.expr, dtype), shape), kName));
}

std::optional<NDArray> RecordExplicit(const Call& call, const Arrays& in) {
  const Layer layer = LayerOf(in);
  if (!WideLoss::Suits(in[0].shape(), in[1].shape(), layer.dtype())) return std::nullopt;
  const Labels labels = LabelsOf(std::any_cast<const LossParams&>(call.params), layer, in[2]);
  const auto masked = [counts = labels.counts](const Term& values) {
    return Where(counts, values) + 0;
  };
  return RecordLoss(
      kName, layer, labels.ids,
      [&](const Term& losses) {
        return StoredAs(masked(losses), LossShape(in[0].shape()), layer.dtype());
      },
      masked);
}

std::optional<NDArray> RecordSoftmaxOutput(const Call& call, const Arrays& in,
                                           const Forward& forward) {
  const Attributes& settings = call.attributes;
  const Shape& shape = in[0].shape();
  const bool is_plain = in.size() == 2 && in[1].shape() != shape &&
                        !TrainingSetting(settings, "out_grad", false) &&
                        TrainingSetting(settings, "smooth_alpha", Number{}).real == 0 &&
                        (shape.rank() == 2 || (TrainingSetting(settings, "preserve_shape", false) &&
                                               !TrainingSetting(settings, "multi_output", false)));
  const auto layer =
      is_plain ? WideLayerBehind(in[0].source(), shape, in[1].shape().size()) : std::nullopt;
  if (!layer) return std::nullopt;
  const Labels labels("SoftmaxOutput", in[1], layer->classes(), IgnoredBySoftmaxOutput(settings),
                      layer->context());
  const ExprPtr scales = Stored(
      Computed(SoftmaxOutputScales(settings, in[1], labels, labels.ids.shape().size()), kName));
  return RecordLoss(
      "SoftmaxOutput", *layer, labels.ids, [&](const Term&) { return forward(in)[0]; },
      [scales](const Term&) { return Term(scales); });
}

std::optional<NDArray> RecordPick(const Call& call, const Arrays& in, const Forward& forward) {
  const TapeEntry* logs = MadeBy(in[0].source(), "log_softmax");
  const Shape& shape = in[0].shape();
  const auto is_last = [&](const Attributes& settings) {
    return shape.CheckAxis(TrainingSetting<int64_t>(settings, "axis", -1)) == shape.rank() - 1;
  };
  if (logs == nullptr || !is_last(logs->settings) || !is_last(call.attributes) ||
      TrainingSetting<std::optional<Number>>(logs->settings, "temperature", {})
              .value_or(Number::Of(1))
              .real != 1) {
    return std::nullopt;
  }
  const auto layer = WideLayerBehind(logs->inputs[0].source, shape, in[1].shape().size());
  if (!layer) return std::nullopt;
  const NDArray lazy = forward(in)[0];  // checks the call, and computes nothing
  const bool wraps = TrainingSetting<std::string>(call.attributes, "mode", "clip") == "wrap";
  const DenseArray ids = ResolveIds("pick", in[1], layer->classes(),
                                    wraps ? IdMode::kWrap : IdMode::kClip, layer->context());
  return RecordLoss(
      "pick", *layer, ids,
      [&](const Term& losses) { return StoredAs(-losses, lazy.shape(), lazy.dtype()); },
      [](const Term& g) { return -g; });
}

const bool kCrossEntropyDefined = [] {
  Define<LossParams>(kName, {"data", "weight", "label", "bias"},
                     "For each row, minus its label's log-probability under the layer's softmax.",
                     RunLoss)
      .Roles({Role::kData, Role::kWeight, Role::kIds, Role::kWeight})
      .InfersShapes(LossShapes);
  return true;
}();

}  // namespace

std::optional<NDArray> RecordAsWideLoss(const Operator& op, const Call& call, const Arrays& in,
                                        const Forward& forward) {
  if (op.name == kName) return RecordExplicit(call, in);
  if (op.name == "SoftmaxOutput") return RecordSoftmaxOutput(call, in, forward);
  return op.name == "pick" ? RecordPick(call, in, forward) : std::nullopt;
}

}  // namespace mxpool
