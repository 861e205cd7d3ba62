// MXNet's output layers stand for a loss. Each makes its own gradient, from its label.
#include "ops/engine/read/upload.h"
#include "ops/families/autograd/find_loss.h"
#include "ops/families/autograd/rules.h"
#include "ops/families/convert/functions.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/mxnet/registry/define.h"

namespace mxpool {
namespace {

struct Head {
  const TapeEntry& entry;
  const Gradient& g;

  DType dtype() const { return ComputeType(entry.outputs[0]->dtype()); }
  Context context() const { return entry.outputs[0]->context(); }
  const Shape& shape() const { return entry.outputs[0]->shape(); }
  ExprPtr output() const { return Cast(entry.outputs[0], dtype()); }

  NDArray label() const {
    if (entry.inputs.size() < 2)
      throw InvalidArgument(StrCat(entry.name, ": a gradient needs its label"));
    return entry.inputs[1].array();
  }

  void RequireLabels(int64_t count) const {
    if (label().shape().size() == count) return;
    throw InvalidArgument(StrCat(entry.name, ": data of shape ", shape(), " needs ", count,
                                 " labels, but they have shape ", label().shape()));
  }

  // A label for each value.
  Term Targets() const {
    RequireLabels(shape().size());
    return Reshape(Cast(Upload(label().Snapshot(), context()), dtype()), shape());
  }

  Term OneHot(const Labels& labels, int64_t classes) const {
    return AtPicks(Constant(context(), labels.ids.shape(), dtype(), Number::Of(1)),
                   Stored(labels.ids), classes);
  }
};

template <typename Call>
NDArray RecordedHead(const char* name, In data, MaybeIn label, const Call& forward,
                     const std::function<Term(const Head&)>& gradient) {
  return Recorded(
      name, label ? Arrays{data, Detached(*label)} : Arrays{data},
      [&](const Arrays& in) { return forward(in[0]); },
      [gradient](const TapeEntry& entry, const Gradients& g) {
        return Gradients{gradient({entry, g[0]}).expr};
      });
}

enum Normalisation { kNull, kBatch, kValid };

Normalisation NormalisationOf(Text name) {
  return static_cast<Normalisation>(Choose("normalization", name, {"null", "batch", "valid"}));
}

// The number of ones in the mask, but at least 1.
Term CountOf(const Term& mask) {
  return Of(Function::kMaximum,
            Reduce(Reduction::kSum, Reshape(mask.expr, {mask.expr->shape().size()}), {0}), 1);
}

// The gradient is the error, or with `by_sign` its sign.
void DefineRegression(const char* name, const char* summary, nd::Array (*forward)(const nd::Array&),
                      bool by_sign) {
  Operator& op = Define(StrCat(name, "(data, label, grad_scale=1)"), summary,
                        [=](In data, MaybeIn label, double grad_scale) {
                          return RecordedHead(name, data, label, forward, [=](const Head& head) {
                            const Term error = head.output() - head.Targets();
                            return (by_sign ? Of(Function::kSign, error) : error) *
                                   (grad_scale / static_cast<double>(AsMatrix(head.shape())[1]));
                          });
                        });
  (forward == nd::Identity ? op.KeepsValues() : op.Elementwise().TakesFloats())
      .Roles({Role::kData, Role::kLabel})
      .InfersShapes(
          [](const Call&, Shapes& shapes) {  // a column of predictions has a vector of labels
            const std::optional<Shape>& data = shapes.in[0];
            if (data)
              shapes.Suggest(1, data->rank() == 2 && data->back() == 1 ? Shape{(*data)[0]} : *data);
          });
}

NDArray MakeLoss(In data, double grad_scale, double valid_thresh, Text normalization) {
  return RecordedHead(
      "MakeLoss", data, {}, nd::Identity,
      [=, by = NormalisationOf(normalization)](const Head& head) {
        Term scale = Constant(head.context(), head.shape(), head.dtype(), Number::Of(grad_scale));
        if (by == kNull) return scale;
        return scale / (by == kBatch ? Term(static_cast<double>(AsMatrix(head.shape())[0]))
                                     : CountOf(Term(head.output()) > valid_thresh));
      });
}

NDArray SvmOutput(In data, MaybeIn label, double margin, double coefficient, bool use_linear) {
  return RecordedHead("SVMOutput", data, label, nd::Identity, [=](const Head& head) {
    const Shape rows = AsMatrix(head.shape());
    head.RequireLabels(rows[0]);
    const Term signs =
        1 -
        head.OneHot(Labels("SVMOutput", head.label(), rows[1], {}, head.context()), rows[1]) * 2;
    const Term excess = signs * Reshape(head.output(), rows) + margin;
    return signs * (use_linear ? excess > 0 : Of(Function::kRelu, excess) * 2) * coefficient;
  });
}

struct SoftmaxHead {
  double grad_scale, ignore_label;
  bool multi_output, use_ignore, preserve_shape;
  Normalisation normalisation;
  bool out_grad;
  double smooth_alpha;

  NDArray Forward(In data) const {
    if (multi_output || preserve_shape) return nd::Softmax(data, multi_output ? 1 : -1);
    return ShapedAs(nd::Softmax(ShapedAs(data, AsMatrix(data.shape()))), data.shape());
  }

  Labels LabelsOf(In label, int64_t classes, Context context) const {
    return {"SoftmaxOutput", label, classes,
            use_ignore ? std::optional(ignore_label) : std::nullopt, context};
  }

  // What each row's gradient is multiplied by, as a float64 column.
  ExprPtr Scales(In label, const Labels& labels, int64_t samples) const {
    const Term scales = Term(labels.counts) * grad_scale;
    const int64_t rows = labels.ids.shape().size();
    if (normalisation != kValid)
      return (scales / static_cast<double>(normalisation == kBatch ? rows : rows / samples)).expr;
    // MXNet leaves ignore_label out of this count even without use_ignore.
    const ExprPtr given = Cast(Upload(label.Snapshot(), labels.ids.context()), DType::kFloat64);
    return (scales / CountOf(Of(Function::kNotEqual, given, ignore_label))).expr;
  }

  Term operator()(const Head& head) const {
    const Shape& shape = head.shape();
    const Term sent =
        out_grad ? Term(Cast(Dense(head.g, *head.entry.outputs[0]), head.dtype())) : 1;
    if (head.label().shape() == shape) return (head.output() - head.Targets()) * grad_scale * sent;
    const int last = shape.rank() - 1;
    const ExprPtr lines = multi_output ? MoveAxis(head.output(), 1, last) : head.output();
    const int64_t classes =
        multi_output || preserve_shape ? lines->shape().back() : AsMatrix(shape)[1];
    const int64_t rows = shape.size() / classes;
    head.RequireLabels(rows);
    const Labels labels = LabelsOf(head.label(), classes, head.context());
    Term targets = head.OneHot(labels, classes);
    if (const double alpha = multi_output ? 0 : smooth_alpha; alpha != 0)
      targets = targets * (1 - alpha) + (1 - targets) * (alpha / static_cast<double>(classes - 1));
    const Term scales =
        Cast(Scales(head.label(), labels, multi_output ? shape[0] : rows), head.dtype());
    const ExprPtr g =
        Reshape(((Reshape(lines, {rows, classes}) - targets) * scales).expr, lines->shape());
    const Term moved = multi_output ? MoveAxis(g, last, 1) : g;
    return sent.expr != nullptr ? moved * sent : moved;
  }

  // The same as a wide loss, if it is a plain one over a wide layer.
  std::optional<NDArray> AsWideLoss(In data, In label) const {
    const Shape& shape = data.shape();
    const int64_t rows = label.shape().size();
    const bool is_plain = IsRecorded(data) && !out_grad && label.shape() != shape &&
                          (shape.rank() == 2 || (preserve_shape && !multi_output)) &&
                          shape.rank() > 0 && shape.With(shape.rank() - 1, 1).size() == rows;
    const std::optional<Layer> layer = is_plain ? WideLayerBehind(data, rows) : std::nullopt;
    if (!layer || layer->classes() == 1) return std::nullopt;
    // MXNet spreads its share over the other classes alone.
    const auto classes = static_cast<double>(layer->classes());
    LossOptions options{multi_output ? 0 : smooth_alpha * classes / (classes - 1)};
    options.ranks = true;
    const Labels labels = LabelsOf(label, layer->classes(), ContextOf(layer->arrays));
    const ExprPtr scales = Stored(StoredNow(Scales(label, labels, rows), "SoftmaxOutput"));
    return RecordLoss(
        "SoftmaxOutput", *layer, labels.ids, [&](const Term&) { return Forward(data); },
        [scales](const Term&) { return Term(scales); }, options);
  }
};

NDArray SoftmaxOutput(In data, MaybeIn label, double grad_scale, double ignore_label,
                      bool multi_output, bool use_ignore, bool preserve_shape, Text normalization,
                      bool out_grad, double smooth_alpha) {
  if (!(smooth_alpha >= 0 && smooth_alpha <= 1))
    throw InvalidArgument(StrCat("smooth_alpha must be from 0 to 1, not ", smooth_alpha));
  const SoftmaxHead head{grad_scale, ignore_label,   multi_output,
                         use_ignore, preserve_shape, NormalisationOf(normalization),
                         out_grad,   smooth_alpha};
  if (std::optional<NDArray> loss = label ? head.AsWideLoss(data, *label) : std::nullopt)
    return *loss;
  return RecordedHead(
      "SoftmaxOutput", data, label, [&](In scores) { return head.Forward(scores); }, head);
}

// A label for each line along `axis`.
void SuggestLabels(Shapes& shapes, int64_t axis) {
  const std::optional<Shape>& data = shapes.in[0];
  if (!data || data->rank() == 0) return;
  const Shape label = AtLeastOneAxis(data->Replace(data->CheckAxis(axis), {}));
  shapes.Suggest(1, axis == 1 ? AsMatrix(label) : label);
}

NDArray SoftmaxCrossEntropy(In data, In label) {
  if (data.shape().rank() != 2)
    throw InvalidArgument(StrCat("the data must be a matrix, not ", data.shape()));
  RequireShape("label", label.shape(), {data.shape()[0]});
  return Recorded("softmax_cross_entropy", {data, Detached(label)}, [](const Arrays& in) {
    const DType dtype = FloatFor(in[0].dtype());
    return nd::AsType(
        -nd::Sum(nd::Pick(nd::LogSoftmax(in[0], 1, 1, ComputeType(dtype)), in[1]), {0}, true),
        dtype);
  });
}

const bool kHeadsDefined = [] {
  const char* same = "The input. In training, its gradient is that of the layer's loss.";
  DefineRegression("LinearRegressionOutput", same, nd::Identity, false);
  DefineRegression("MAERegressionOutput", same, nd::Identity, true);
  DefineRegression("LogisticRegressionOutput", "The sigmoid of the data.", nd::Sigmoid, false);
  Define("MakeLoss(data, grad_scale=1, valid_thresh=0, normalization=null)",
         "The input, marked as a loss to minimise.", MakeLoss)
      .Aliases({"make_loss"})
      .KeepsValues()
      .KeepsShape();
  Define("SVMOutput(data, label, margin=1, regularization_coefficient=1, use_linear=False)", same,
         SvmOutput)
      .Roles({Role::kData, Role::kLabel})
      .KeepsValues()
      .InfersShapes([](const Call&, Shapes& shapes) { SuggestLabels(shapes, -1); });
  Define(
      "SoftmaxOutput(data, label, grad_scale=1, ignore_label=-1, multi_output=False, "
      "use_ignore=False, preserve_shape=False, normalization=null, out_grad=False, smooth_alpha=0)",
      "The softmax of each sample.", SoftmaxOutput)
      .Aliases({"Softmax"})
      .Roles({Role::kData, Role::kLabel})
      .TakesFloats()
      .InfersShapes([](const Call& call, Shapes& shapes) {
        SuggestLabels(shapes, call.Get<bool>("multi_output") ? 1 : -1);
      });
  Define("softmax_cross_entropy(data, label)",
         "The sum over rows of minus the label's log-probability.", SoftmaxCrossEntropy)
      .Roles({Role::kData, Role::kIds})
      .TakesFloats()
      .InfersShapes([](const Call&, Shapes& shapes) {
        if (const auto& data = shapes.in[0]) shapes.Suggest(1, {(*data)[data->CheckAxis(0)]});
        shapes.out[0] = Shape{1};
      });
  return true;
}();

}  // namespace
}  // namespace mxpool
