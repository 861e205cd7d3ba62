// MXNet's reductions.
#include "ops/families/reduce/reduce.h"

#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/reduce/axes.h"
#include "ops/families/shape/reshape.h"
#include "ops/mxnet/registry/define.h"

namespace mxpool {
namespace {

// MXNet counts bools, and keeps any other dtype.
DType ReducedType(DType dtype) { return dtype == DType::kBool ? DType::kInt64 : dtype; }

NDArray InType(In array, DType dtype) {
  return array.dtype() == dtype ? array : NDArray(nd::AsType(array, dtype));
}

using Reducer = NDArray (*)(In data, const Integers& axes, bool keepdims, Dialect dialect);

Operator& DefineReduction(const std::string& name, const char* summary, Reducer reduce) {
  return Define(
             name + "(data, axis=None, keepdims=False, exclude=False)", summary,
             [reduce](In data, const Integers& axis, bool keepdims, bool exclude, Dialect dialect) {
               const Dims axes = AxesOf(data.shape(), axis, exclude);
               const Shape result = AtLeastOneAxis(ReducedShape(data.shape(), axes, keepdims));
               return ShapedAs(axes.empty() ? reduce(ShapedAs(data, WithNewAxis(data.shape(), 0)),
                                                     {0}, false, dialect)
                                            : reduce(data, {axes.begin(), axes.end()},
                                                     result.rank() == data.shape().rank(), dialect),
                               result);
             })
      .InfersTypes([](const Call&, DTypes& dtypes) {
        if (const auto& data = dtypes.in[0]) dtypes.out[0] = ReducedType(*data);
      });
}

NDArray MxnetSum(In data, const Integers& axes, bool keepdims, Dialect /*dialect*/) {
  return InType(nd::Sum(data, axes, keepdims), ReducedType(data.dtype()));
}

NDArray MxnetMean(In data, const Integers& axes, bool keepdims, Dialect dialect) {
  if (!dialect.is_graph || IsFloat(data.dtype())) return nd::Mean(data, axes, keepdims);
  const nd::Array sums = nd::Sum(data, axes, keepdims);
  const int64_t count = data.shape().size() / std::max<int64_t>(sums->shape().size(), 1);
  return InType(nd::ApplyIn(DType::kInt64, Function::kDivide, sums, count),
                ReducedType(data.dtype()));
}

template <auto kExtreme>
NDArray MxnetExtreme(In data, const Integers& axes, bool keepdims, Dialect dialect) {
  return InType(kExtreme(data, axes, keepdims),
                dialect.is_graph ? ReducedType(data.dtype()) : data.dtype());
}

NDArray SquareSum(In data, const Integers& axes, bool keepdims, Dialect /*dialect*/) {
  return Derived("_square_sum", {data}, [=, along = AxesOf(data.shape(), axes)](const Arrays& in) {
    const ExprPtr squares =
        Map(Function::kSquare, Cast(ValuesOf(in[0]), ComputeType(in[0].dtype())));
    return Reshape(Cast(Reduce(Reduction::kSum, squares, along), ReducedType(in[0].dtype())),
                   ReducedShape(in[0].shape(), along, keepdims));
  });
}

NDArray WithAnAxis(In result) { return ShapedAs(result, AtLeastOneAxis(result.shape())); }

void DefineLocating(const std::string& name, const char* summary, decltype(nd::Argmax)* locate) {
  Define(name + "(data, axis=None, keepdims=False, dtype=None)", summary,
         [locate](In data, std::optional<int64_t> axis, bool keepdims, std::optional<DType> dtype,
                  Dialect dialect) {
           const bool is_mask = data.dtype() == DType::kBool && !dialect.is_graph;
           return WithAnAxis(locate(data, axis, keepdims,
                                    dtype.value_or(is_mask ? DType::kFloat32 : data.dtype())));
         })
      .TypedBy("dtype");
}

const bool kReduceDefined = [] {
  DefineReduction("sum", "The sum over some axes.", MxnetSum).Aliases({"sum_axis"});
  DefineReduction("max", "The largest value over some axes.", MxnetExtreme<nd::Max>)
      .Aliases({"max_axis"});
  DefineReduction("min", "The smallest value over some axes.", MxnetExtreme<nd::Min>)
      .Aliases({"min_axis"});
  DefineReduction("mean", "The mean over some axes.", MxnetMean);
  DefineReduction("_square_sum", "The sum of squares over some axes.", SquareSum);
  DefineLocating("argmax", "The index of the first largest value.", nd::Argmax);
  DefineLocating("argmin", "The index of the first smallest value.", nd::Argmin);
  Define("norm(data, ord=2, axis=None, out_dtype=None, keepdims=False)",
         "The Euclidean length, or with ord=1 the sum of magnitudes.",
         [](In data, int64_t ord, const Integers& axis, std::optional<DType> dtype, bool keepdims) {
           return WithAnAxis(nd::Norm(data, axis, keepdims, ord, dtype));
         })
      .TakesFloats()
      .TypedBy("out_dtype");
  return true;
}();

}  // namespace
}  // namespace mxpool
