// MXNet's reductions.
#include "ops/families/reduce/reduce.h"

#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/topk/extreme.h"
#include "ops/mxnet/catalog/shared_params.h"

namespace mxpool {

DMLC_REGISTER_PARAMETER(ReduceParams);

namespace {

struct LocateParams : Parameters<LocateParams> {
  std::optional<int64_t> axis;
  bool keepdims;
  std::optional<DType> dtype;
  DMLC_DECLARE_PARAMETER(LocateParams) {
    DMLC_DECLARE_FIELD(axis).set_default("None");
    DMLC_DECLARE_FIELD(keepdims).set_default("False");
    DMLC_DECLARE_FIELD(dtype).set_default("None");
  }
};

struct NormParams : Parameters<NormParams> {
  int64_t ord;
  std::vector<int64_t> axis;
  std::optional<DType> out_dtype;
  bool keepdims;
  DMLC_DECLARE_PARAMETER(NormParams) {
    DMLC_DECLARE_FIELD(ord).set_default("2");
    DMLC_DECLARE_FIELD(axis).set_default("None");
    DMLC_DECLARE_FIELD(out_dtype).set_default("None");
    DMLC_DECLARE_FIELD(keepdims).set_default("False");
  }
};

DMLC_REGISTER_PARAMETER(LocateParams);
DMLC_REGISTER_PARAMETER(NormParams);

// Bools are counted.
DType ReducedType(DType dtype) { return dtype == DType::kBool ? DType::kInt64 : dtype; }

void ReduceTypes(const ReduceParams& /*params*/, DTypes& dtypes) {
  if (const auto& data = dtypes.in[0]) dtypes.out[0] = ReducedType(*data);
}

template <typename Reduce>
Operator& DefineReduction(const char* name, const char* summary, Reduce reduce) {
  return Define<ReduceParams>(
             name, {"data"}, summary,
             [reduce](const ReduceParams& params, const Arrays& in) {
               const Dims axes = AxesOf(in[0].shape(), params.axis, params.exclude);
               const DType dtype = in[0].dtype();
               const ExprPtr result =
                   Cast(reduce(Cast(Operand(in[0]), ComputeType(dtype)), axes), ReducedType(dtype));
               return NDArray::Result(
                   Reshape(result, ReducedShape(in[0].shape(), axes, params.keepdims)));
             })
      .InfersTypes(ReduceTypes);
}

auto Reducing(Reduction reduction) {
  return [reduction](const ExprPtr& values, const Dims& axes) {
    return ReduceHead(reduction, values, axes);
  };
}

auto Locating(Reduction reduction) {
  return [reduction](const LocateParams& params, const Arrays& in) {
    const Shape& shape = in[0].shape();
    const ExprPtr values = Reshape(Operand(in[0]), params.axis ? shape : Shape{shape.size()});
    const int axis = values->shape().CheckAxis(params.axis.value_or(0));
    const DType dtype = params.dtype.value_or(in[0].dtype());
    RequireIndicesFit(dtype, values->shape()[axis]);
    const Dims axes = params.axis ? Dims{axis} : AxesOf(shape, {}, false);
    return NDArray::Result(Reshape(Cast(ReduceHead(reduction, values, {axis}), dtype),
                                   ReducedShape(shape, axes, params.keepdims)));
  };
}

void LocateTypes(const LocateParams& params, DTypes& dtypes) { dtypes.out[0] = params.dtype; }

// Computes in doubles, in which the square of a float32 can neither overflow nor vanish.
NDArray RunNorm(const NormParams& params, const Arrays& in) {
  if (params.ord != 1 && params.ord != 2)
    throw InvalidArgument(StrCat("ord must be 1 or 2, not ", params.ord));
  RequireFloats(in[0].dtype());
  const Dims axes = AxesOf(in[0].shape(), params.axis, false);
  const ExprPtr terms = Map(params.ord == 1 ? Function::kAbs : Function::kSquare,
                            Cast(Operand(in[0]), DType::kFloat64));
  const ExprPtr sums = Reduce(Reduction::kSum, terms, axes);
  const ExprPtr norms = params.ord == 1 ? sums : Map(Function::kSqrt, sums);
  return NDArray::Result(Reshape(Cast(norms, params.out_dtype.value_or(in[0].dtype())),
                                 ReducedShape(in[0].shape(), axes, params.keepdims)));
}

void NormTypes(const NormParams& params, DTypes& dtypes) { dtypes.out[0] = params.out_dtype; }

const bool kReduceDefined = [] {
  DefineReduction("sum", "The sum over some axes.", Reducing(Reduction::kSum))
      .Aliases({"sum_axis"});
  DefineReduction("max", "The largest value over some axes.", Reducing(Reduction::kMax))
      .Aliases({"max_axis"});
  DefineReduction("min", "The smallest value over some axes.", Reducing(Reduction::kMin))
      .Aliases({"min_axis"});
  DefineReduction("mean", "The mean over some axes.", Mean);
  DefineReduction("_square_sum", "The sum of squares over some axes.",
                  [](const ExprPtr& values, const Dims& axes) {
                    return Reduce(Reduction::kSum, Map(Function::kSquare, values), axes);
                  });
  Define<LocateParams>("argmax", {"data"}, "The index of the first largest value.",
                       Locating(Reduction::kArgmax))
      .InfersTypes(LocateTypes);
  Define<LocateParams>("argmin", {"data"}, "The index of the first smallest value.",
                       Locating(Reduction::kArgmin))
      .InfersTypes(LocateTypes);
  Define<NormParams>("norm", {"data"}, "The Euclidean length, or with ord=1 the sum of magnitudes.",
                     RunNorm)
      .InfersTypes(NormTypes);
  return true;
}();

}  // namespace

Dims AxesOf(const Shape& shape, const std::vector<int64_t>& given, bool exclude) {
  std::vector<bool> named(shape.rank());
  for (const int64_t axis : given) {
    if (named[shape.CheckAxis(axis)]) throw InvalidArgument(StrCat("axis ", axis, " is repeated"));
    named[shape.CheckAxis(axis)] = true;
  }
  Dims axes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (given.empty() || named[axis] != exclude) axes.push_back(axis);
  }
  return axes;
}

Shape ReducedShape(Shape shape, const Dims& axes, bool keepdims) {
  for (int i = axes.size() - 1; i >= 0; --i) {
    shape = shape.Replace(static_cast<int>(axes[i]), keepdims ? Shape{1} : Shape{});
  }
  return AtLeastOneAxis(shape);
}

}  // namespace mxpool
