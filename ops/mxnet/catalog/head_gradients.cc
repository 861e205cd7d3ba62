// MXNet's output layers stand for a loss. Each makes its own gradient, from its label.
#include "ops/engine/read/upload.h"
#include "ops/families/autograd/rules.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/mxnet/catalog/recording.h"

namespace mxpool {
namespace {

struct Head {
  const Attributes& settings;
  const TapeEntry& entry;
  const Gradient& g;

  double Real(const char* key, double value) const {
    return TrainingSetting(settings, key, Number::Of(value)).real;
  }
  bool Flag(const char* key) const { return TrainingSetting(settings, key, false); }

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

int NormalisationOf(const Attributes& settings) {
  return Choose("normalization", TrainingSetting<std::string>(settings, "normalization", "null"),
                {"null", "batch", "valid"});
}

// The number of ones in the mask, but at least 1.
Term CountOf(const Term& mask) {
  return Of(Function::kMaximum,
            Reduce(Reduction::kSum, Reshape(mask.expr, {mask.expr->shape().size()}), {0}), 1);
}

double ShareOfEachOutput(const Head& head) {
  return head.Real("grad_scale", 1) / static_cast<double>(AsMatrix(head.shape())[1]);
}

Term OfRegression(const Head& head) {
  return (head.output() - head.Targets()) * ShareOfEachOutput(head);
}

Term OfAbsoluteError(const Head& head) {
  return Of(Function::kSign, head.output() - head.Targets()) * ShareOfEachOutput(head);
}

Term OfLoss(const Head& head) {
  Term scale =
      Constant(head.context(), head.shape(), head.dtype(), Number::Of(head.Real("grad_scale", 1)));
  const int normalisation = NormalisationOf(head.settings);
  if (normalisation == 0) return scale;
  return scale / (normalisation == 1 ? Term(static_cast<double>(AsMatrix(head.shape())[0]))
                                     : CountOf(Term(head.output()) > head.Real("valid_thresh", 0)));
}

Term OfSvm(const Head& head) {
  const Shape rows = AsMatrix(head.shape());
  head.RequireLabels(rows[0]);
  const Term signs =
      1 - head.OneHot(Labels("SVMOutput", head.label(), rows[1], {}, head.context()), rows[1]) * 2;
  const Term excess = signs * Reshape(head.output(), rows) + head.Real("margin", 1);
  return signs * (head.Flag("use_linear") ? excess > 0 : Of(Function::kRelu, excess) * 2) *
         head.Real("regularization_coefficient", 1);
}

Term OfSoftmax(const Head& head) {
  const Shape& shape = head.shape();
  const Term sent =
      head.Flag("out_grad") ? Term(Cast(Dense(head.g, *head.entry.outputs[0]), head.dtype())) : 1;
  if (head.label().shape() == shape)
    return (head.output() - head.Targets()) * head.Real("grad_scale", 1) * sent;
  const bool by_channel = head.Flag("multi_output");
  const int last = shape.rank() - 1;
  const ExprPtr lines = by_channel ? MoveAxis(head.output(), 1, last) : head.output();
  const int64_t classes =
      by_channel || head.Flag("preserve_shape") ? lines->shape().back() : AsMatrix(shape)[1];
  const int64_t rows = shape.size() / classes;
  head.RequireLabels(rows);
  const Labels labels("SoftmaxOutput", head.label(), classes, IgnoredBySoftmaxOutput(head.settings),
                      head.context());
  Term targets = head.OneHot(labels, classes);
  if (const double alpha = by_channel ? 0 : head.Real("smooth_alpha", 0); alpha != 0)
    targets = targets * (1 - alpha) + (1 - targets) * (alpha / static_cast<double>(classes - 1));
  const Term scales =
      Cast(SoftmaxOutputScales(head.settings, head.label(), labels, by_channel ? shape[0] : rows),
           head.dtype());
  const ExprPtr g =
      Reshape(((Reshape(lines, {rows, classes}) - targets) * scales).expr, lines->shape());
  const Term moved = by_channel ? MoveAxis(g, last, 1) : g;
  return sent.expr != nullptr ? moved * sent : moved;
}

constexpr std::pair<std::string_view, Term (*)(const Head&)> kHeads[] = {
    {"LinearRegressionOutput", OfRegression},
    {"LogisticRegressionOutput", OfRegression},
    {"MAERegressionOutput", OfAbsoluteError},
    {"MakeLoss", OfLoss},
    {"SVMOutput", OfSvm},
    {"SoftmaxOutput", OfSoftmax},
};

}  // namespace

BackwardRule RuleOfHead(const Operator& op) {
  for (const auto& [name, rule] : kHeads) {
    if (name != op.name) continue;
    return [rule = rule](const TapeEntry& entry, const Gradients& g) {
      return Gradients{rule({entry.settings, entry, g[0]}).expr};
    };
  }
  return {};
}

std::optional<double> IgnoredBySoftmaxOutput(const Attributes& settings) {
  if (!TrainingSetting(settings, "use_ignore", false)) return std::nullopt;
  return TrainingSetting(settings, "ignore_label", Number::Of(-1)).real;
}

ExprPtr SoftmaxOutputScales(const Attributes& settings, const NDArray& label, const Labels& labels,
                            int64_t samples) {
  const Term scales =
      Term(labels.counts) * TrainingSetting(settings, "grad_scale", Number::Of(1)).real;
  const int normalisation = NormalisationOf(settings);
  const int64_t rows = labels.ids.shape().size();
  if (normalisation < 2)
    return (scales / static_cast<double>(normalisation == 1 ? rows : rows / samples)).expr;
  // MXNet leaves ignore_label out of this count even without use_ignore.
  const ExprPtr given = Cast(Upload(label.Snapshot(), labels.ids.context()), DType::kFloat64);
  const double ignored = TrainingSetting(settings, "ignore_label", Number::Of(-1)).real;
  return (scales / CountOf(Of(Function::kNotEqual, given, ignored))).expr;
}

}  // namespace mxpool
