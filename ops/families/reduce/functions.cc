#include "ops/families/autograd/define.h"
#include "ops/families/convert/skip_zeros.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/reduce/axes.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/topk/extreme.h"

namespace mxpool::nd {
namespace {

// A product with ones, in float64.
NDArray SumOfCsr(const NDArray& csr, const Dims& axes, bool averages, const Shape& result) {
  const bool by_columns = axes == Dims{0};
  const int64_t length = csr.shape()[by_columns ? 0 : 1];
  ExprPtr sums = TimesCsr(csr, by_columns,
                          Constant(csr.context(), {length, 1}, DType::kFloat64, Number::Of(1)));
  if (axes.size() == 2) sums = Reduce(Reduction::kSum, sums, {0});
  if (averages) {
    const int64_t count = axes.size() == 2 ? csr.shape().size() : length;
    sums = Map(Function::kDivide, sums, Number::Of(static_cast<double>(count)));
  }
  return NDArray::Result(Reshape(Cast(sums, csr.dtype()), result));
}

NDArray Reduced(const char* name, Reduction reduction, bool averages, const NDArray& a,
                const Integers& named, bool keepdims, DType dtype) {
  const Dims axes = AxesOf(a.shape(), named);
  const Shape result = ReducedShape(a.shape(), axes, keepdims);
  const auto dense = [=](const Arrays& in) {
    const ExprPtr values = Cast(ValuesOf(in[0]), ComputeType(dtype));
    return Reshape(Cast(averages ? Mean(values, axes) : ReduceHead(reduction, values, axes), dtype),
                   result);
  };
  const auto of_csr = [=](const Arrays& in) {
    const bool suits = reduction == Reduction::kSum && in[0].stype() == StorageType::kCsr &&
                       IsFloat(in[0].dtype());
    return suits ? std::optional(SumOfCsr(in[0], axes, averages, result)) : std::nullopt;
  };
  return Derived(name, {a}, dense, of_csr);
}

NDArray Located(Reduction reduction, const NDArray& a, std::optional<int64_t> axis, bool keepdims,
                DType dtype) {
  const Shape searched = axis ? a.shape() : Shape{a.shape().size()};
  const int along = searched.CheckAxis(axis.value_or(0));
  RequireIndicesFit(dtype, searched[along]);
  const Shape result =
      ReducedShape(a.shape(), axis ? Dims{along} : AxesOf(a.shape(), {}), keepdims);
  return Derived("argmax", {a}, [=](const Arrays& in) {
    return Reshape(Cast(ReduceHead(reduction, Reshape(ValuesOf(in[0]), searched), {along}), dtype),
                   result);
  });
}

NDArray Softened(bool logarithm, const NDArray& a, int64_t axis, double temperature,
                 std::optional<DType> asked) {
  const DType dtype = asked.value_or(FloatFor(a.dtype()));
  RequireFloats(dtype);
  return Derived("softmax", {a}, [=, along = a.shape().CheckAxis(axis)](const Arrays& in) {
    ExprPtr scores = Cast(ValuesOf(in[0]), ComputeType(dtype));
    if (temperature != 1) scores = Map(Function::kDivide, scores, Number::Of(temperature));
    return Cast(Softmax(scores, along, logarithm), dtype);
  });
}

}  // namespace

Array Sum(const Array& a, const Integers& axes, bool keepdims) {
  return Reduced("sum", Reduction::kSum, false, a, axes, keepdims,
                 IsFloat(a.dtype()) ? a.dtype() : DType::kInt64);
}

Array Mean(const Array& a, const Integers& axes, bool keepdims) {
  return Reduced("mean", Reduction::kSum, true, a, axes, keepdims, FloatFor(a.dtype()));
}

Array Max(const Array& a, const Integers& axes, bool keepdims) {
  return Reduced("max", Reduction::kMax, false, a, axes, keepdims, a.dtype());
}

Array Min(const Array& a, const Integers& axes, bool keepdims) {
  return Reduced("min", Reduction::kMin, false, a, axes, keepdims, a.dtype());
}

Array Argmax(const Array& a, std::optional<int64_t> axis, bool keepdims, DType dtype) {
  return Located(Reduction::kArgmax, a, axis, keepdims, dtype);
}

Array Argmin(const Array& a, std::optional<int64_t> axis, bool keepdims, DType dtype) {
  return Located(Reduction::kArgmin, a, axis, keepdims, dtype);
}

// Computes in doubles, in which the square of a float32 can neither overflow nor vanish.
Array Norm(const Array& a, const Integers& axes, bool keepdims, int64_t order,
           std::optional<DType> dtype) {
  if (order != 1 && order != 2) throw InvalidArgument(StrCat("ord must be 1 or 2, not ", order));
  return Derived("norm", {a}, [=, along = AxesOf(a->shape(), axes)](const Arrays& in) {
    const ExprPtr terms = Map(order == 1 ? Function::kAbs : Function::kSquare,
                              Cast(ValuesOf(in[0]), DType::kFloat64));
    const ExprPtr sums = Reduce(Reduction::kSum, terms, along);
    return Reshape(Cast(order == 1 ? sums : Map(Function::kSqrt, sums),
                        dtype.value_or(FloatFor(in[0].dtype()))),
                   ReducedShape(in[0].shape(), along, keepdims));
  });
}

Array Softmax(const Array& a, int64_t axis, double temperature, std::optional<DType> dtype) {
  return Softened(false, a, axis, temperature, dtype);
}

Array LogSoftmax(const Array& a, int64_t axis, double temperature, std::optional<DType> dtype) {
  return Softened(true, a, axis, temperature, dtype);
}

}  // namespace mxpool::nd
