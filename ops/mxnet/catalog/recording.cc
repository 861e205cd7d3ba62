// Most operators' gradients follow from their primitives. These are the ones that do not.
#include "ops/mxnet/catalog/recording.h"

#include <algorithm>

#include "ops/engine/read/upload.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"
#include "ops/families/embedding/ids.h"
#include "ops/families/embedding/take.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/row_sparse.h"
#include "ops/families/topk/topk.h"
#include "ops/mxnet/catalog/shared_params.h"

namespace mxpool {
namespace {

Gradients Zeros(const TapeEntry& /*entry*/, const Gradients& /*g*/) { return {}; }

// The search is repeated for its indices, and each value's gradient goes to its place.
Gradients OfOrdering(const TapeEntry& entry, const Gradients& g) {
  const Attributes& settings = entry.settings;
  const bool is_sort = entry.name == "sort";
  const auto wanted =
      TrainingSetting<std::string>(settings, "ret_typ", is_sort ? "value" : "indices");
  if (!g[0] || (wanted != "value" && wanted != "both")) return {};
  const auto given = TrainingSetting<std::optional<int64_t>>(settings, "axis", -1);
  const ExprPtr& input = entry.inputs[0].values;
  const ExprPtr data = given ? input : Reshape(input, {input->shape().size()});
  const int axis = data->shape().CheckAxis(given.value_or(0));
  const int last = data->shape().rank() - 1;
  const ExprPtr lines = MoveAxis(data, axis, last);
  const ExprPtr sent = MoveAxis(Dense(g[0], *entry.outputs[0]), axis, last);
  const int64_t k = sent->shape().back();
  const auto exclude =
      entry.inputs.size() > 1 ? std::optional(entry.inputs[1].array()) : std::nullopt;
  const Best best =
      TopK(lines, k, TrainingSetting(settings, "is_ascend", is_sort), exclude, DType::kInt64);
  const int64_t count = sent->shape().size();
  const IndexList found(best.indices.View(0, {count}));
  const IndexList places(count, "a gradient");
  for (int64_t i = 0; i < count; ++i)
    places[i] = i / k * lines->shape().back() + std::max<int64_t>(found[i], 0);
  const Term is_filled = Cast((Term(Stored(best.indices)) >= 0).expr, sent->dtype());
  const ExprPtr flat = Reshape(lines, {lines->shape().size()});
  const Gradient spread = SumByRow(places, Reshape(Where(is_filled, sent).expr, {count, 1}));
  return {MoveAxis(Reshape(Dense(Conformed(spread, *flat), *flat), lines->shape()), last, axis)};
}

// The rows come from the ids, because the output of an empty table stores none.
Gradients OfRetain(const TapeEntry& entry, const Gradients& g) {
  const Expr& output = *entry.outputs[0];
  const IndexList rows =
      SortRowIds("retain", Truncated(entry.inputs[1].array()), output.shape()[0]).rows;
  return {{Take("a gradient", Dense(g[0], output), 0, rows.On(output.context())), rows, true}};
}

BackwardRule RuleOf(const Operator& op, const Call& call, const Arrays& in) {
  if (BackwardRule rule = RuleOfHead(op)) return rule;
  if (op.name == "BlockGrad" || op.name == "argsort" || op.name == "rank") return Zeros;
  if (op.name == "cast_storage") return PassOn;
  if (op.name == "_sparse_retain") return OfRetain;
  if (op.name == "topk" || op.name == "sort") return OfOrdering;
  BackwardRule replay = ByReplay(call.run);
  if (op.name != "Embedding" || (in[1].stype() == StorageType::kDense &&
                                 !TrainingSetting(call.attributes, "sparse_grad", false))) {
    return replay;
  }
  return [replay = std::move(replay)](const TapeEntry& entry, const Gradients& g) {
    Gradients gradients = replay(entry, g);
    gradients[1].is_sparse = static_cast<bool>(gradients[1]);
    return gradients;
  };
}

Arrays RecordCall(const Operator& op, const Call& call, const Arrays& arrays, Dispatch dispatch) {
  if (op.name == "Custom") return call.run(arrays);
  Arrays in = arrays;
  for (size_t i = 0; i < in.size(); ++i) {
    const Role role = op.RoleOf(i);
    if (role != Role::kData && role != Role::kMoved && role != Role::kWeight) in[i].set_source({});
  }
  if (std::none_of(in.begin(), in.end(), IsRecorded)) return dispatch(op, call, in);
  const Forward forward = [&](const Arrays& inputs) { return dispatch(op, call, inputs); };
  if (std::optional<NDArray> loss = RecordAsWideLoss(op, call, in, forward)) return {*loss};
  Arrays results = Record(op.name, in, forward, RuleOf(op, call, in));
  results[0].source().entry->settings = call.attributes;
  return results;
}

const bool kRecorderInstalled = (SetRecorder(RecordCall), true);

}  // namespace

Labels::Labels(const char* name, const NDArray& given, int64_t classes,
               std::optional<double> ignored, Context context) {
  const int64_t count = given.shape().size();
  ExprPtr column = Reshape(Upload(given.Snapshot(), context), {count, 1});
  counts = Constant(context, {count, 1}, DType::kFloat64, Number::Of(1));
  if (ignored) {
    counts = Stored(
        Computed(Of(Function::kNotEqual, Cast(column, DType::kFloat64), *ignored).expr, name));
    column = Where(Cast(counts, column->dtype()), column).expr;
  }
  ids = ResolveIds(name, NDArray(column), classes, IdMode::kRaise, context);
}

}  // namespace mxpool
