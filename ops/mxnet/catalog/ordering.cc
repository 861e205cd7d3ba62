// topk, rank and the sorts, which all compute their results at the call. topk and rank take the
// columns to exclude as a last, csr input.
#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/ids.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/mask.h"
#include "ops/families/topk/rank.h"
#include "ops/families/topk/topk.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool {
namespace {

struct TopKParams : Parameters<TopKParams> {
  std::optional<int64_t> axis;
  int64_t k;
  std::string ret_typ;
  bool is_ascend;
  DType dtype;
  bool use_exclude;
  DMLC_DECLARE_PARAMETER(TopKParams) {
    DMLC_DECLARE_FIELD(axis).set_default("-1");
    DMLC_DECLARE_FIELD(k).set_default("1");
    DMLC_DECLARE_FIELD(ret_typ).set_default("indices");
    DMLC_DECLARE_FIELD(is_ascend).set_default("False");
    DMLC_DECLARE_FIELD(dtype).set_default("float32");
    DMLC_DECLARE_FIELD(use_exclude).set_default("False");
  }
  int64_t NumInputs(int64_t /*declared*/) const { return use_exclude ? 2 : 1; }
  int64_t NumOutputs() const { return ret_typ == "both" ? 2 : 1; }
};

struct RankParams : Parameters<RankParams> {
  std::string ties;
  bool use_exclude;
  DMLC_DECLARE_PARAMETER(RankParams) {
    DMLC_DECLARE_FIELD(ties).set_default("index");
    DMLC_DECLARE_FIELD(use_exclude).set_default("False");
  }
  int64_t NumInputs(int64_t /*declared*/) const { return use_exclude ? 3 : 2; }
};

struct SortParams : Parameters<SortParams> {
  std::optional<int64_t> axis;
  bool is_ascend;
  DMLC_DECLARE_PARAMETER(SortParams) {
    DMLC_DECLARE_FIELD(axis).set_default("-1");
    DMLC_DECLARE_FIELD(is_ascend).set_default("True");
  }
};

struct ArgsortParams : Parameters<ArgsortParams> {
  std::optional<int64_t> axis;
  bool is_ascend;
  DType dtype;
  DMLC_DECLARE_PARAMETER(ArgsortParams) {
    DMLC_DECLARE_FIELD(axis).set_default("-1");
    DMLC_DECLARE_FIELD(is_ascend).set_default("True");
    DMLC_DECLARE_FIELD(dtype).set_default("float32");
  }
};

DMLC_REGISTER_PARAMETER(SortParams);
DMLC_REGISTER_PARAMETER(ArgsortParams);
DMLC_REGISTER_PARAMETER(TopKParams);
DMLC_REGISTER_PARAMETER(RankParams);

bool GivesIndices(const TopKParams& params) {
  return params.ret_typ == "indices" || params.ret_typ == "both";
}

// The shape in which the data is searched, and the axis to search in that shape.
std::pair<Shape, int> Searched(const TopKParams& params, const Shape& data) {
  Choose("ret_typ", params.ret_typ, {"indices", "value", "both", "mask"});
  const Shape shape = params.axis ? data : Shape{data.size()};
  const int axis = shape.CheckAxis(params.axis.value_or(0));
  if (params.k > shape[axis]) {
    throw InvalidArgument(
        StrCat("k is ", params.k, ", but axis ", axis, " of shape ", shape, " is shorter"));
  }
  if (GivesIndices(params)) RequireIndicesFit(params.dtype, shape[axis]);
  return {shape, axis};
}

void TopKShapes(const TopKParams& params, Shapes& shapes) {
  const std::optional<Shape>& data = shapes.in[0];
  if (!data) return;
  const auto [shape, axis] = Searched(params, *data);
  const Shape best = params.k > 0 ? shape.With(axis, params.k) : shape;
  for (std::optional<Shape>& out : shapes.out) out = params.ret_typ == "mask" ? *data : best;
}

void TopKTypes(const TopKParams& params, DTypes& dtypes) {
  if (GivesIndices(params)) dtypes.out.back() = params.dtype;
}

Arrays RunTopK(const TopKParams& params, const Arrays& in) {
  const std::string& wanted = params.ret_typ;
  const std::pair<Shape, int> searched = Searched(params, in[0].shape());
  const Shape& shape = searched.first;
  const int axis = searched.second;
  const int last = shape.rank() - 1;
  const bool gives_indices = GivesIndices(params);
  const DType index_dtype = gives_indices ? params.dtype : DType::kInt64;
  if (params.use_exclude && (index_dtype == DType::kUint8 || index_dtype == DType::kBool)) {
    throw InvalidArgument(
        StrCat(index_dtype, " cannot hold the -1 of an empty slot; pass dtype=\"int64\""));
  }

  const ExprPtr scores = MoveAxis(Reshape(in[0].Snapshot(), shape), axis, last);
  const Best best = TopK(scores, params.k > 0 ? params.k : shape[axis], params.is_ascend,
                         params.use_exclude ? std::optional(in[1]) : std::nullopt, index_dtype);
  if (wanted == "mask") {
    if (shape.size() == 0) return {NDArray::Result(in[0].Snapshot())};
    return {NDArray::Result(
        Reshape(MoveAxis(MaskOf(OnContext(best.indices, Context::Cpu()), *scores), last, axis),
                in[0].shape()))};
  }
  const auto finish = [&](const DenseArray& found) {
    const Context context = in[0].context();
    return NDArray(axis == last ? OnContext(found, context)
                                : Materialize(MoveAxis(Stored(found), last, axis), context));
  };
  if (wanted == "both") return {finish(best.values), finish(best.indices)};
  return {finish(gives_indices ? best.indices : best.values)};
}

void CheckItems(const Shape& scores, const Shape& items) {
  const int last = scores.CheckAxis(-1);
  if (items != scores.With(last, 1))
    RequireShape("array of items", items, AtLeastOneAxis(scores.Replace(last, {})));
}

NDArray RunRank(const RankParams& params, const Arrays& in) {
  const auto ties =
      static_cast<Ties>(Choose("ties", params.ties, {"index", "optimistic", "pessimistic"}));
  const Shape& shape = in[0].shape();
  CheckItems(shape, in[1].shape());
  const DenseArray items = ResolveIds("rank", in[1], shape.back(), IdMode::kRaise, in[0].context());
  return NDArray(Rank(in[0].Snapshot(), items,
                      params.use_exclude ? std::optional(in[2]) : std::nullopt, ties));
}

void RankShapes(const RankParams& /*params*/, Shapes& shapes) {
  const std::optional<Shape>& scores = shapes.in[0];
  const std::optional<Shape>& items = shapes.in[1];
  if (scores && items) CheckItems(*scores, *items);
  shapes.out[0] = items;
}

void RankTypes(const RankParams& /*params*/, DTypes& dtypes) { dtypes.out[0] = DType::kInt64; }

// A sort is a topk of the whole axis.
TopKParams AsTopK(const SortParams& params) {
  return {{}, params.axis, 0, "value", params.is_ascend, DType::kInt64, false};
}
TopKParams AsTopK(const ArgsortParams& params) {
  return {{}, params.axis, 0, "indices", params.is_ascend, params.dtype, false};
}

template <typename Params>
void DefineSort(const char* name, const char* summary) {
  Define<Params>(name, {"data"}, summary, [](const Params& params, const Arrays& in) {
    return RunTopK(AsTopK(params), in);
  }).InfersShapes(+[](const Params& params, Shapes& shapes) {
      TopKShapes(AsTopK(params), shapes);
    }).InfersTypes(+[](const Params& params, DTypes& dtypes) {
    TopKTypes(AsTopK(params), dtypes);
  });
}

const bool kOrderingDefined = [] {
  Define<TopKParams>("topk", {"data", "exclude"}, "The best k along an axis, best first.", RunTopK)
      .Roles({Role::kData, Role::kSelector})
      .InfersShapes(TopKShapes)
      .InfersTypes(TopKTypes);
  Define<RankParams>("rank", {"scores", "items", "exclude"},
                     "The place of each row's item in topk's order.", RunRank)
      .Roles({Role::kData, Role::kIds, Role::kSelector})
      .InfersShapes(RankShapes)
      .InfersTypes(RankTypes);
  DefineSort<SortParams>("sort", "The values in order along an axis.");
  DefineSort<ArgsortParams>("argsort", "The indices that put an axis in order.");
  return true;
}();

}  // namespace
}  // namespace mxpool
