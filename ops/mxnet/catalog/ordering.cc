// topk, rank and the sorts, which all compute their results at the call. topk and rank take the
// columns to exclude, and then those to include, as further csr inputs.
#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/mask.h"
#include "ops/families/topk/functions.h"
#include "ops/mxnet/registry/define.h"

namespace mxpool {
namespace {

using MaybeAxis = std::optional<int64_t>;

nd::Selected BestOf(Wanted wanted, In data, MaybeAxis axis, int64_t k, bool is_ascend,
                    const Filter& filter, DType dtype) {
  const NDArray lines = axis ? data : ShapedAs(data, {data.shape().size()});
  const int along = lines.shape().CheckAxis(axis.value_or(0));
  return nd::TopKFor(wanted, lines, k > 0 ? k : lines.shape()[along],
                     {along, is_ascend, filter.exclude, dtype, filter.include});
}

NDArray MaskOfBest(In data, MaybeAxis axis, int64_t k, bool is_ascend, const Filter& filter,
                   DType dtype) {
  const Shape shape = axis ? data.shape() : Shape{data.shape().size()};
  const int along = shape.CheckAxis(axis.value_or(0));
  const int last = shape.rank() - 1;
  const ExprPtr scores = MoveAxis(Reshape(data.Snapshot(), shape), along, last);
  const nd::Array indices =
      BestOf(Wanted::kIndices, NDArray(scores), last, k, is_ascend, filter, DType::kInt64).indices;
  if (shape.size() == 0 || data.is_abstract()) return NDArray::Result(Cast(data.Snapshot(), dtype));
  const ExprPtr mask =
      MaskOf(OnContext(*StoredArray(*indices->Snapshot()), Context::Cpu()), *scores, dtype);
  return NDArray::Result(Reshape(MoveAxis(mask, last, along), data.shape()));
}

bool GivesIndices(Text ret_typ) {
  return Choose("ret_typ", ret_typ, {"indices", "both", "value", "mask"}) < 2;
}

Arrays MxnetTopK(In data, MaybeIn exclude, MaybeIn include, MaybeAxis axis, int64_t k, Text ret_typ,
                 bool is_ascend, DType dtype, bool /*use_exclude*/, bool /*use_include*/,
                 Dialect dialect) {
  const Filter filter{exclude, include};
  const bool gives_indices = GivesIndices(ret_typ);
  if (ret_typ == "mask") {
    const DType marks = dialect.is_graph ? data.dtype() : DType::kBool;
    return RecordedAll(
        "topk", {data},
        [&](const Arrays& in) { return MaskOfBest(in[0], axis, k, is_ascend, filter, marks); },
        NoGradients);
  }
  const Wanted one = gives_indices ? Wanted::kIndices : Wanted::kValues;
  const nd::Selected best = BestOf(ret_typ == "both" ? Wanted::kBoth : one, data, axis, k,
                                   is_ascend, filter, gives_indices ? dtype : DType::kInt64);
  if (ret_typ == "both") return {best.values, best.indices};
  return {gives_indices ? best.indices : best.values};
}

NDArray MxnetRank(In scores, In items, MaybeIn exclude, MaybeIn include, Text ties,
                  bool /*use_exclude*/, bool /*use_include*/) {
  const int last = scores.shape().CheckAxis(-1);
  if (items.shape() != scores.shape().With(last, 1))
    RequireShape("array of items", items.shape(), AtLeastOneAxis(scores.shape().Replace(last, {})));
  return nd::Rank(scores, items, exclude,
                  static_cast<Ties>(Choose("ties", ties, {"index", "optimistic", "pessimistic"})),
                  include);
}

int ListsOf(const Call& call) {
  return call.Get<bool>("use_include") ? 2 : call.Get<bool>("use_exclude") ? 1 : 0;
}

const bool kOrderingDefined = [] {
  Define(
      "topk(data, exclude, include, axis=-1, k=1, ret_typ=indices, is_ascend=False, dtype=float32, "
      "use_exclude=False, use_include=False)",
      "The best k along an axis, best first.", MxnetTopK)
      .Counts([](Call& call) {
        call.num_inputs = 1 + ListsOf(call);
        call.num_outputs = call.Get<std::string>("ret_typ") == "both" ? 2 : 1;
      })
      .Roles({Role::kData, Role::kSelector, Role::kSelector})
      .InfersTypes([](const Call& call, DTypes& dtypes) {
        if (GivesIndices(call.Get<std::string>("ret_typ")))
          dtypes.out.back() = call.Get<DType>("dtype");
      });
  Define("rank(scores, items, exclude, include, ties=index, use_exclude=False, use_include=False)",
         "The place of each row's item in topk's order.", MxnetRank)
      .Counts([](Call& call) { call.num_inputs = 2 + ListsOf(call); })
      .Roles({Role::kData, Role::kIds, Role::kSelector, Role::kSelector})
      .InfersTypes([](const Call&, DTypes& dtypes) { dtypes.out[0] = DType::kInt64; });
  Define("sort(data, axis=-1, is_ascend=True)", "The values in order along an axis.",
         [](In data, MaybeAxis axis, bool is_ascend) {
           return BestOf(Wanted::kValues, data, axis, 0, is_ascend, {}, DType::kInt64).values;
         });
  Define("argsort(data, axis=-1, is_ascend=True, dtype=float32)",
         "The indices that put an axis in order.",
         [](In data, MaybeAxis axis, bool is_ascend, DType dtype) {
           return BestOf(Wanted::kIndices, data, axis, 0, is_ascend, {}, dtype).indices;
         })
      .TypedBy("dtype");
  return true;
}();

}  // namespace
}  // namespace mxpool
