// The table that maps an operator and the storage types of its inputs to a rule. A call that no
// rule takes runs its catalog entry on the dense forms of its inputs, and then the products and
// reductions in that result skip the zeros.
#include <algorithm>

#include "ops/families/convert/convert_array.h"
#include "ops/families/convert/find_sparse_form.h"
#include "ops/families/convert/skip_zeros.h"
#include "ops/families/convert/sparse_arithmetic.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/ids.h"
#include "ops/families/linear/csr_product.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/csr.h"
#include "ops/mxnet/catalog/shared_params.h"

namespace mxpool {
namespace {

// A rule returns nullopt if its settings or shapes call for the dense fallback. That choice never
// depends on free memory.
using Answer = std::optional<NDArray>;

struct Request {
  const Operator& op;
  const Call& call;
  const Arrays& in;

  template <typename Params>
  const Params& params() const {
    return std::any_cast<const Params&>(call.params);
  }
};

Answer Same(const Request& request) { return AsType(request.in[0], request.in[0].dtype()); }

Answer SameUnlessDropped(const Request& request) {
  return Drops(request.params<DropoutParams>()) ? std::nullopt : Same(request);
}

Answer MapValues(const Request& request) {
  const Arrays& in = request.in;
  if (in.size() == 1) {
    const auto* params = std::any_cast<ScalarParams>(&request.call.params);
    return SparseMap(*request.op.function, in[0], params != nullptr ? params->scalar : Number{});
  }
  if (in[0].shape() != in[1].shape() && !StartsWith(request.op.name, "broadcast_"))
    return std::nullopt;
  return SparseMap(*request.op.function, in[0], in[1]);
}

Answer Clip(const Request& request) {
  const auto& params = request.params<ClipParams>();
  if (params.a_max.real < 0) return std::nullopt;
  const Answer raised = SparseMap(Function::kMaximum, request.in[0], params.a_min);
  return raised ? SparseMap(Function::kMinimum, *raised, params.a_max) : std::nullopt;
}

// A product with ones, in float64.
Answer SumOrMean(const Request& request) {
  const auto& params = request.params<ReduceParams>();
  const NDArray& csr = request.in[0];
  const Dims axes = AxesOf(csr.shape(), params.axis, params.exclude);
  if (!IsFloat(csr.dtype()) || axes.empty()) return std::nullopt;
  const bool by_columns = axes == Dims{0};
  const int64_t length = csr.shape()[by_columns ? 0 : 1];
  ExprPtr sums = TimesCsr(csr, by_columns,
                          Constant(csr.context(), {length, 1}, DType::kFloat64, Number::Of(1)));
  if (axes.size() == 2) sums = Reduce(Reduction::kSum, sums, {0});
  if (request.op.name == "mean") {
    const int64_t count = axes.size() == 2 ? csr.shape().size() : length;
    sums = Map(Function::kDivide, sums, Number::Of(static_cast<double>(count)));
  }
  return NDArray::Result(
      Reshape(Cast(sums, csr.dtype()), ReducedShape(csr.shape(), axes, params.keepdims)));
}

Answer Layer(const Request& request) {
  const NDArray& data = request.in[0];
  if (data.shape()[1] <= kShortCsrRow) return std::nullopt;
  const Factors factors = FactorsOf(request.params<LayerParams>(), request.in);
  ExprPtr result = TimesCsr(data, false, factors.right);
  if (factors.bias != nullptr) result = Map(Function::kAdd, result, factors.bias);
  return NDArray::Result(Cast(result, data.dtype()));
}

NDArray AsAsked(const DotParams& params, const ExprPtr& product, StorageType usual) {
  const StorageType stype =
      params.forward_stype ? ChooseStorageType("forward_stype", *params.forward_stype) : usual;
  return ToStorageType(NDArray(product), stype);
}

Answer CsrTimesAny(const Request& request) {
  const auto& params = request.params<DotParams>();
  const Factors factors = FactorsOf(params, request.in);
  const ExprPtr product = TimesCsr(request.in[0], params.transpose_a, factors.right);
  return AsAsked(params, Reshape(Cast(product, request.in[0].dtype()), factors.result),
                 params.transpose_a ? StorageType::kRowSparse : StorageType::kDense);
}

Answer DenseTimesCsr(const Request& request) {
  const auto& params = request.params<DotParams>();
  const Arrays& in = request.in;
  if (in[0].shape().rank() != 2) return std::nullopt;
  const Factors factors = FactorsOf(params, in);
  RequireSameDType(in[0].dtype(), in[1].dtype());
  const ExprPtr flipped = TimesCsr(in[1], !params.transpose_b, MoveAxis(factors.left, 0, 1));
  return AsAsked(params, Cast(MoveAxis(flipped, 0, 1), in[0].dtype()), StorageType::kDense);
}

Answer TakeRows(const Request& request) {
  const auto& params = request.params<TakeParams>();
  const Arrays& in = request.in;
  const Shape& shape = in[0].shape();
  if (shape.CheckAxis(params.axis) != 0 || in[1].shape().rank() != 1) return std::nullopt;
  const IndexList rows(ResolveIds("take", in[1], shape[0], ModeOf(params), Context::Cpu()));
  return ToSparse(CsrRows(in[0], Axis::Listed(rows.begin(), rows.size())), StorageType::kCsr,
                  in[0].dtype(), ContextOf(in));
}

Answer SliceRows(const Request& request) {
  const NDArray& csr = request.in[0];
  const Region ranges = RangesOf(request.params<SliceParams>(), csr.shape());
  if (!ranges[1].Covers(csr.shape()[1])) return std::nullopt;
  return CsrRows(csr, ranges[0]);
}

Answer JoinRows(const Request& request) {
  const Arrays& in = request.in;
  if (in[0].shape().CheckAxis(request.params<ConcatParams>().dim) != 0) return std::nullopt;
  const Context context = Concatenate(Operands(in), 0)->context();  // checks shapes and dtypes
  const auto is_here = [&](const NDArray& array) { return array.context() == context; };
  return std::all_of(in.begin(), in.end(), is_here) ? Answer(JoinCsr(in, context)) : std::nullopt;
}

// Sets of storage types.
constexpr unsigned Only(StorageType stype) { return 1U << static_cast<int>(stype); }
constexpr unsigned kDense = Only(StorageType::kDense);
constexpr unsigned kCsr = Only(StorageType::kCsr);
constexpr unsigned kSparse = kCsr | Only(StorageType::kRowSparse);
constexpr unsigned kAny = kDense | kSparse;

// Stands for every operator that Applies a function.
constexpr std::string_view kElementwise = "(elementwise)";

struct Rule {
  std::string_view op;
  unsigned first;   // the storage types of the first input
  unsigned others;  // and of each of the others
  Answer (*run)(const Request&);
};

constexpr Rule kRules[] = {
    {kElementwise, kAny, kAny, MapValues},
    {"clip", kSparse, kAny, Clip},
    {"sum", kCsr, kAny, SumOrMean},
    {"mean", kCsr, kAny, SumOrMean},
    {"dot", kCsr, kAny, CsrTimesAny},
    {"dot", kDense, kCsr, DenseTimesCsr},
    {"FullyConnected", kCsr, kAny, Layer},
    {"take", kCsr, kDense, TakeRows},
    {"slice", kCsr, kAny, SliceRows},
    {"Concat", kCsr, kCsr, JoinRows},
    {"_copy", kSparse, kAny, Same},
    {"BlockGrad", kSparse, kAny, Same},
    {"MakeLoss", kSparse, kAny, Same},
    {"Dropout", kSparse, kAny, SameUnlessDropped},
    {"LinearRegressionOutput", kSparse, kAny, Same},
    {"MAERegressionOutput", kSparse, kAny, Same},
    {"SVMOutput", kSparse, kAny, Same},
};

Arrays RunDense(const Call& call, const Arrays& in) {
  Arrays results = call.run(in);
  const auto may_be_sparse = [](const NDArray& array) {
    return array.stype() != StorageType::kDense ||
           (array.is_lazy() && MayBeSparse(*array.Snapshot()));
  };
  for (NDArray& result : results) {
    if (!result.is_lazy() || std::none_of(in.begin(), in.end(), may_be_sparse)) continue;
    std::vector<ExprPtr> operands;
    for (const NDArray& array : in) operands.push_back(array.Snapshot());
    const ExprPtr dense = result.Snapshot();
    if (const ExprPtr sparse = SkipZeros(dense, operands); sparse != dense)
      result = NDArray::Result(sparse);
  }
  return results;
}

Arrays RunByStorageType(const Operator& op, const Call& call, const Arrays& in) {
  unsigned others = 0;
  for (size_t i = 1; i < in.size(); ++i) others |= Only(in[i].stype());
  const unsigned first = in.empty() ? kDense : Only(in[0].stype());
  if ((first | others) != kDense) {
    const std::string_view name = op.function ? kElementwise : std::string_view(op.name);
    for (const Rule& rule : kRules) {
      if (rule.op != name || (first & ~rule.first) != 0 || (others & ~rule.others) != 0) continue;
      if (const Answer answer = rule.run({op, call, in})) return {*answer};
    }
  }
  return RunDense(call, in);
}

const bool kDispatchInstalled = (SetDispatch(RunByStorageType), true);

}  // namespace
}  // namespace mxpool
