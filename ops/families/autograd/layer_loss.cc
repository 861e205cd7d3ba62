#include "ops/families/autograd/layer_loss.h"

#include "ops/engine/array/operands.h"
#include "ops/engine/read/upload.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/ids.h"
#include "ops/families/loss/class_gradient.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"

namespace mxpool {
namespace {

ExprPtr OnDevice(const Layer& layer, const ExprPtr& values, DType dtype) {
  return Cast(Upload(values, ContextOf(layer.arrays)), dtype);
}

}  // namespace

DType Layer::dtype() const {
  const DType sums = ComputeType(PromotedType(arrays));
  const DType own = arrays[0].dtype();
  return own == arrays[1].dtype() && IsFloat(own) && ComputeType(own) == sums ? own : sums;
}

ExprPtr Layer::data(int64_t rows) const {
  return Reshape(OnDevice(*this, ValuesOf(arrays[0]), dtype()), {rows, depth()});
}

ExprPtr Layer::weight() const {
  return OnDevice(*this, MoveAxis(arrays[1].Snapshot(), 0, by_columns ? 0 : 1), dtype());
}

ExprPtr Layer::bias() const {
  if (arrays.size() < 3) return nullptr;
  return Reshape(OnDevice(*this, arrays[2].Snapshot(), ComputeType(dtype())), {classes()});
}

Labels::Labels(const char* name, const NDArray& given, int64_t classes,
               std::optional<double> ignored, Context context) {
  const int64_t count = given.shape().size();
  ExprPtr column = Reshape(Upload(given.Snapshot(), context), {count, 1});
  counts = Constant(context, {count, 1}, DType::kFloat64, Number::Of(1));
  if (ignored) {
    counts = Stored(
        StoredNow(Of(Function::kNotEqual, Cast(column, DType::kFloat64), *ignored).expr, name));
    column = Where(Cast(counts, column->dtype()), column).expr;
  }
  ids = ResolveIds(name, NDArray(column), classes, IdMode::kRaise, context);
}

NDArray RecordLoss(const char* name, const Layer& layer, const DenseArray& ids,
                   const std::function<NDArray(const Term&)>& output,
                   const std::function<Term(const Term&)>& scales, LossOptions options) {
  const int64_t rows = ids.shape().size();
  options.of_data = layer.arrays[0].source().entry != nullptr;
  const auto loss = std::make_shared<WideLoss>(layer.data(rows), layer.weight(), layer.bias(),
                                               ids.View(0, {rows}), options);
  const auto backward = [loss, scales, rows, by_columns = layer.by_columns](const TapeEntry& entry,
                                                                            const Gradients& g) {
    const ExprPtr sent = Dense(g[0], *entry.outputs[0]);
    const Term column =
        sent->shape().size() == rows ? Term(Reshape(Cast(sent, DType::kFloat64), {rows, 1})) : 1;
    const ExprPtr own = Stored(StoredNow(scales(column).expr, "a gradient"));
    const auto is_wanted = [](const TapeInput& input) { return input.source.entry != nullptr; };
    Gradients gradients{is_wanted(entry.inputs[0]) ? loss->OfData(own) : nullptr};
    if (std::none_of(entry.inputs.begin() + 1, entry.inputs.end(), is_wanted)) return gradients;
    const ExprPtr both = Settled(loss->OfLayer(own), Use::kReadAgain);
    gradients.emplace_back(MoveAxis(PartOf(both, kOfWeight), 0, by_columns ? 0 : 1));
    gradients.emplace_back(Reshape(PartOf(both, kOfBias), {both->shape()[0]}));
    return gradients;
  };
  NDArray result = Record(
      name, layer.arrays, [&](const Arrays&) { return Arrays{output(loss->Losses())}; },
      backward)[0];
  result.source().entry->is_of_variables = false;
  if (options.ranks) result.source().entry->row_facts = loss->RowFacts();
  return result;
}

}  // namespace mxpool
