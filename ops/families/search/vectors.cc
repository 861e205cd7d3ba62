#include "ops/families/search/vectors.h"

#include <cfloat>
#include <cmath>

#include "ops/engine/read/consumers.h"
#include "ops/engine/read/upload.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/take.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/search/distances.h"
#include "ops/families/search/unit_rows.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/csr.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

bool FitsDoubles(const ExprPtr& integers) {
  if (integers->shape().size() == 0) return true;
  const ExprPtr sizes = Map(Function::kAbs, Cast(integers, DType::kFloat64));
  double largest = 0;
  ReadInto(Reduce(Reduction::kMax, Reshape(sizes, {sizes->shape().size()}), {0}),
           reinterpret_cast<std::byte*>(&largest));
  return largest < 0x1p53;
}

// The same values, in a node that is no CsrOp. A dense array may be the lazy form of a csr one.
ExprPtr Hidden(const ExprPtr& values) {
  if (!IsSparse(*values)) return values;
  return Map(Function::kMultiply, Cast(values, ComputeType(values->dtype())), Number::Of(1));
}

ExprPtr DenseVectors(const ExprPtr& values, Metric metric) {
  const DType dtype = values->dtype();
  if (metric == Metric::kCosine && dtype == DType::kFloat64)
    return UnitRows(values);  // for its range
  if (metric != Metric::kL2 || FloatFor(dtype) != DType::kFloat64)
    return Cast(values, DType::kFloat32);
  return dtype != DType::kInt64 || FitsDoubles(values) ? Cast(values, DType::kFloat64) : values;
}

template <typename T>
ExprPtr WithUnitRows(CsrArray csr) {
  const DenseArray given = std::exchange(
      csr.values, {Context::Cpu(), csr.values.shape(), DType::kFloat32, kSearchOrigin});
  const int64_t* starts = csr.indptr.data_as<int64_t>();
  const auto scale = [&](int64_t row) {
    const T* values = given.data_as<T>();
    double largest = DBL_MIN;
    double squares = DBL_MIN;
    for (int64_t at = starts[row]; at < starts[row + 1]; ++at)
      largest = std::max<double>(largest, std::fabs(values[at]));
    for (int64_t at = starts[row]; at < starts[row + 1]; ++at)
      squares += (values[at] / largest) * (values[at] / largest);
    const double length = std::sqrt(squares);
    for (int64_t at = starts[row]; at < starts[row + 1]; ++at)
      csr.values.data_as<float>()[at] = static_cast<float>(values[at] / largest / length);
  };
  ForEachOnCpu(csr.shape[0], scale, 8 * given.shape().size() / (csr.shape[0] + 1) + 1);
  return MakeCsrExpr(csr);
}

ExprPtr SparseVectors(const NDArray& array, Metric metric) {
  if (metric == Metric::kL2 && array.dtype() == DType::kInt64 &&
      !FitsDoubles(IsSparse(array) ? SparseParts(array)[0] : array.Snapshot())) {
    throw InvalidArgument(
        "distances between integers beyond 2^53 are exact only for dense vectors");
  }
  const bool is_wide =
      metric == Metric::kL2 || (metric == Metric::kCosine && array.dtype() == DType::kFloat64);
  const NDArray csr = ToSparse(array, StorageType::kCsr,
                               is_wide ? DType::kFloat64 : DType::kFloat32, Context::Cpu());
  if (metric != Metric::kCosine) return csr.Snapshot();
  return is_wide ? WithUnitRows<double>(CsrParts(csr)) : WithUnitRows<float>(CsrParts(csr));
}

}  // namespace

ExprPtr VectorsOf(const NDArray& array, Metric metric, Context context) {
  if (array.stype() == StorageType::kCsr && !context.is_gpu()) return SparseVectors(array, metric);
  return DenseVectors(Hidden(ReadableOn(array.Snapshot(), context)), metric);
}

ExprPtr ReadableOn(const ExprPtr& values, Context context) {
  if (values->context().SameDevice(context)) return values;
  return values->context().is_gpu() ? Stored(Materialize(values, context))
                                    : Upload(values, context);
}

ExprPtr AsSparse(const ExprPtr& vectors, Metric metric) {
  return IsSparse(*vectors) ? vectors : SparseVectors(NDArray(vectors), metric);
}

ExprPtr AsDense(const ExprPtr& vectors, Metric metric) {
  return IsSparse(*vectors) ? DenseVectors(Hidden(vectors), metric) : vectors;
}

ExprPtr RowsOf(const ExprPtr& vectors, const IndexList& places) {
  if (vectors == nullptr) return nullptr;
  if (IsSparse(*vectors)) return RowsOf(vectors, Axis::Listed(places.begin(), places.size()));
  return Take(kSearchOrigin, vectors, 0, places.On(vectors->context()));
}

ExprPtr RowsOf(const ExprPtr& vectors, const Axis& range) {
  if (vectors == nullptr || range.Covers(vectors->shape()[0])) return vectors;
  if (IsSparse(*vectors)) return CsrRows(NDArray(vectors, StorageType::kCsr), range).Snapshot();
  return Slice(vectors, With(WholeRegion(vectors->shape()), 0, range));
}

std::optional<FloatLines> LinesOf(const Expr& vectors) {
  if (vectors.dtype() == DType::kFloat32) return vectors.AsLines();
  const std::byte* values = vectors.dtype() == DType::kFloat64 ? vectors.AllInPlace() : nullptr;
  if (values == nullptr) return std::nullopt;
  return FloatLines{values, FloatFormat::kFloat64, vectors.shape()[1]};
}

ExprPtr ScoresOf(const ExprPtr& queries, const ExprPtr& items, Metric metric, const ExprPtr& bias) {
  if (metric == Metric::kL2) return Distances(queries, items, bias);
  if (metric == Metric::kDot) return Product(queries, Transpose(items, {1, 0}), bias);
  return Product(UnitRows(queries), Transpose(UnitRows(items), {1, 0}), bias);
}

}  // namespace mxpool
