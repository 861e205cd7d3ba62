#include "ops/families/autograd/layer_loss.h"

#include "ops/engine/array/operands.h"
#include "ops/engine/read/upload.h"
#include "ops/families/autograd/wide_loss.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/ids.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"

namespace mxpool {
namespace {

ExprPtr Widened(const Layer& layer, const ExprPtr& values) {
  return Cast(Upload(values, ContextOf(layer.arrays)), ComputeType(PromotedType(layer.arrays)));
}

}  // namespace

ExprPtr Layer::data(int64_t rows) const {
  return Reshape(Widened(*this, ValuesOf(arrays[0])), {rows, depth()});
}

ExprPtr Layer::weight() const {
  return Widened(*this, MoveAxis(arrays[1].Snapshot(), 0, by_columns ? 0 : 1));
}

ExprPtr Layer::bias() const {
  return arrays.size() > 2 ? Reshape(Widened(*this, arrays[2].Snapshot()), {classes()}) : nullptr;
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
                   const std::function<Term(const Term&)>& scales, bool notes_facts) {
  const int64_t rows = ids.shape().size();
  const auto loss = std::make_shared<WideLoss>(layer.data(rows), layer.weight(), layer.bias(),
                                               ids.View(0, {rows}));
  const auto backward = [loss, scales, rows, by_columns = layer.by_columns](const TapeEntry& entry,
                                                                            const Gradients& g) {
    const ExprPtr sent = Dense(g[0], *entry.outputs[0]);
    const Term column =
        sent->shape().size() == rows ? Term(Reshape(Cast(sent, DType::kFloat64), {rows, 1})) : 1;
    const ExprPtr own = Stored(StoredNow(scales(column).expr, "a gradient"));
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
  if (notes_facts) result.source().entry->row_facts = loss->RowFacts();
  return result;
}

}  // namespace mxpool
