#include "ops/families/topk/functions.h"

#include "ops/engine/expr/placeholder.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/autograd/define.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"
#include "ops/families/embedding/ids.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/topk/rank.h"

namespace mxpool::nd {
namespace {

// Each value's gradient goes to its place in the input.
Gradients OfSelected(const TapeEntry& entry, const Gradient& g, int axis) {
  if (!g) return {};
  const int last = entry.outputs[0]->shape().rank() - 1;
  const ExprPtr lines = MoveAxis(entry.inputs[0].values, axis, last);
  const ExprPtr sent = MoveAxis(Dense(g, *entry.outputs[0]), axis, last);
  const ExprPtr indices = Cast(MoveAxis(entry.outputs[1], axis, last), DType::kInt64);
  const int64_t count = sent->shape().size();
  const IndexList found(StoredNow(Reshape(indices, {count}), kGradientOrigin));
  const IndexList places(count, kGradientOrigin);
  for (int64_t i = 0; i < count; ++i)
    places[i] = i / sent->shape().back() * lines->shape().back() + std::max<int64_t>(found[i], 0);
  const Term is_filled = Cast((Term(indices) >= 0).expr, sent->dtype());
  const ExprPtr flat = Reshape(lines, {lines->shape().size()});
  const Gradient spread = SumByRow(places, Reshape(Where(is_filled, sent).expr, {count, 1}));
  return {MoveAxis(Reshape(Dense(Conformed(spread, *flat), *flat), lines->shape()), last, axis)};
}

}  // namespace

Selected TopK(const Array& a, int64_t k, const Ordering& ordering) {
  return TopKFor(Wanted::kBoth, a, k, ordering);
}

Selected TopKFor(Wanted wanted, const Array& a, int64_t k, const Ordering& ordering) {
  const Shape& shape = a->shape();
  const int axis = shape.CheckAxis(ordering.axis);
  const int last = shape.rank() - 1;
  const DType dtype = ordering.index_dtype;
  if (k < 0 || k > shape[axis])
    throw InvalidArgument(StrCat("k is ", k, ", but axis ", axis, " of shape ", shape,
                                 k < 0 ? " needs none below 0" : " is shorter"));
  RequireIndicesFit(dtype, shape[axis]);
  if ((ordering.exclude || ordering.include) && (dtype == DType::kUint8 || dtype == DType::kBool))
    throw InvalidArgument(
        StrCat(dtype, " cannot hold the -1 of an empty slot; pass dtype=\"int64\""));
  if (a->is_abstract())
    return {NDArray(Placeholder(shape.With(axis, k), a.dtype())),
            NDArray(Placeholder(shape.With(axis, k), dtype))};
  if (IsRecorded(a)) wanted = Wanted::kBoth;  // the gradient needs the indices
  const auto forward = [&](const Arrays& in) {
    Best best = mxpool::TopK(MoveAxis(in[0].Snapshot(), axis, last), k, ordering.ascending,
                             {ordering.exclude, ordering.include}, dtype, wanted);
    for (DenseArray* found : {&best.values, &best.indices}) {
      *found = axis == last ? OnContext(*found, a.context())
                            : Materialize(MoveAxis(Stored(*found), last, axis), a.context());
    }
    return Arrays{NDArray(best.values), NDArray(best.indices)};
  };
  const Arrays found = RecordedAll(
      "topk", {a}, forward,
      [axis](const TapeEntry& entry, const Gradients& g) { return OfSelected(entry, g[0], axis); });
  return {found[0], found[1]};
}

Array Rank(const Array& scores, const Array& items, const MaybeArray& exclude, Ties ties,
           const MaybeArray& include) {
  const Shape& shape = scores->shape();
  const int last = shape.CheckAxis(-1);
  if (items->shape().size() != shape.With(last, 1).size())
    RequireShape("array of items", items->shape(), shape.Replace(last, {}));
  if (scores->is_abstract() || items->is_abstract())
    return NDArray(Placeholder(items->shape(), DType::kInt64));
  const auto forward = [&](const Arrays& in) {
    const DenseArray ids =
        ResolveIds("rank", items, shape.back(), IdMode::kRaise, scores.context());
    return NDArray(mxpool::Rank(in[0].Snapshot(), ids, {exclude, include}, ties));
  };
  return Recorded("rank", {scores}, forward, NoGradients);
}

}  // namespace mxpool::nd
