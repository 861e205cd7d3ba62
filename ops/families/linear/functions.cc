#include "ops/engine/read/upload.h"
#include "ops/families/autograd/define.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/convert/skip_zeros.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/linear/csr_product.h"
#include "ops/families/linear/product.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"

namespace mxpool::nd {
namespace {

DType ProductType(const Arrays& in) {
  const DType dtype = PromotedType(in);
  if (dtype != DType::kBool) RequireFloats(dtype);
  return FloatFor(dtype);
}

// Operand `number` in `dtype`, where the product runs. Those after the first are weights, which are
// not copied wherever they lie.
ExprPtr Factor(const Arrays& in, size_t number, DType dtype) {
  const Context context = ContextOf(in);
  if (number == 0) return Cast(in[0].Operand(context), dtype);
  // Put the cast under any transpose, so that the product can absorb the transpose.
  const ExprPtr values = in[number].Snapshot();
  const ExprPtr flipped = Untransposed(*values);
  const ExprPtr ready = Cast(Upload(flipped != nullptr ? flipped : values, context), dtype);
  const int last = values->shape().rank() - 1;
  return flipped != nullptr ? MoveAxis(ready, last, last - 1) : ready;
}

[[noreturn]] void RefuseShapes(const Array& a, const Array& b, bool transpose_a = false,
                               bool transpose_b = false) {
  throw InvalidArgument(StrCat("cannot multiply shape ", a->shape(),
                               transpose_a ? ", transposed," : "", " by shape ", b->shape(),
                               transpose_b ? ", transposed" : ""));
}

}  // namespace

Array Dot(const Array& a, const Array& b, bool transpose_a, bool transpose_b,
          std::optional<StorageType> stype) {
  const int last = a->shape().rank() - 1;
  const int left_axis = transpose_a ? 0 : last;
  const int right_axis = transpose_b ? b->shape().rank() - 1 : 0;
  if (last < 0 || b->shape().rank() == 0 || a->shape()[left_axis] != b->shape()[right_axis])
    RefuseShapes(a, b, transpose_a, transpose_b);
  const int64_t depth = a->shape()[left_axis];
  const Shape columns = b->shape().Replace(right_axis, {});
  const Shape rows = a->shape().Replace(left_axis, {});
  const Shape result = WithNewAxis(rows, -1).Replace(last, columns);
  const auto left = [=](const Arrays& in, DType dtype) {
    return MoveAxis(Factor(in, 0, dtype), left_axis, last);
  };
  const auto right = [transpose_b, depth, count = columns.size()](const Arrays& in, DType dtype) {
    return transpose_b ? MoveAxis(Reshape(Factor(in, 1, dtype), {count, depth}), 0, 1)
                       : Reshape(Factor(in, 1, dtype), {depth, count});
  };
  const auto dense = [=](const Arrays& in) {
    const DType dtype = ProductType(in);
    return Reshape(Cast(Product(left(in, dtype), right(in, dtype)), dtype), result);
  };
  const auto of_csr = [=](const Arrays& in) -> std::optional<NDArray> {
    const bool is_left = in[0].stype() == StorageType::kCsr;
    if (!is_left && (IsSparse(in[0]) || in[1].stype() != StorageType::kCsr || last != 1))
      return std::nullopt;
    const DType wide = ComputeType(ProductType(in));
    const ExprPtr product =
        is_left ? TimesCsr(in[0], transpose_a, right(in, wide))
                : MoveAxis(TimesCsr(in[1], !transpose_b, MoveAxis(left(in, wide), 0, 1)), 0, 1);
    return ToStorageType(
        NDArray(Reshape(Cast(product, ProductType(in)), result)),
        stype.value_or(is_left && transpose_a ? StorageType::kRowSparse : StorageType::kDense));
  };
  const Array product = Derived("dot", {a, b}, dense, of_csr);
  return stype && *stype != product.stype() ? AsStorage(product, *stype) : product;
}

Array Matmul(const Array& a, const Array& b) {
  if (b->shape().rank() <= 2) return Dot(a, b);
  const Shape& right = b->shape();
  const bool is_vector = a->shape().rank() == 1;
  const Shape left = is_vector ? WithNewAxis(a->shape(), 0) : a->shape();
  if (left.rank() == 0 || left.back() != right[right.rank() - 2]) RefuseShapes(a, b);
  const auto batch_of = [](const Shape& shape) { return Shape(shape.begin(), shape.end() - 2); };
  const Shape batch = WithNewAxis(BroadcastShape(batch_of(left), batch_of(right)), -1);
  return Derived("matmul", {a, b}, [=](const Arrays& in) {
    const auto spread = [&](const ExprPtr& values, const Shape& shape) {
      const Shape matrix(shape.end() - 2, shape.end());
      return Broadcast(Cast(values, ProductType(in)), batch.Replace(batch.rank() - 1, matrix));
    };
    const std::vector<ExprPtr> values = Operands(in);
    const ExprPtr product =
        Cast(Product(spread(values[0], left), spread(values[1], right)), ProductType(in));
    return is_vector ? Reshape(product, product->shape().Replace(batch.rank() - 1, {})) : product;
  });
}

Array Linear(const Array& a, const Array& weight, const MaybeArray& bias) {
  const int64_t outputs = weight->shape()[weight->shape().CheckAxis(0)];
  RequireShape("weight", weight->shape(), {outputs, a->shape()[a->shape().CheckAxis(-1)]});
  Arrays arrays{a, weight};
  if (bias) arrays.push_back(*bias);
  if (bias && arrays[2].shape() != Shape{outputs, 1})
    RequireShape("bias", arrays[2].shape(), {outputs});
  const auto bias_of = [=](const Arrays& in) {
    return in.size() > 2 ? Reshape(Factor(in, 2, ComputeType(ProductType(in))), {outputs})
                         : nullptr;
  };
  const auto dense = [=](const Arrays& in) {
    const DType dtype = ProductType(in);
    return Cast(Product(Factor(in, 0, dtype), MoveAxis(Factor(in, 1, dtype), 0, 1), bias_of(in)),
                dtype);
  };
  const auto of_csr = [=](const Arrays& in) -> std::optional<NDArray> {
    if (in[0].stype() != StorageType::kCsr || in[0].shape()[1] <= kShortCsrRow) return std::nullopt;
    const ExprPtr weight = Factor(in, 1, ComputeType(ProductType(in)));
    const ExprPtr product = TimesCsr(in[0], false, MoveAxis(weight, 0, 1));
    return NDArray::Result(
        Cast(in.size() > 2 ? Map(Function::kAdd, product, bias_of(in)) : product, ProductType(in)));
  };
  return Derived("linear", arrays, dense, of_csr);
}

}  // namespace mxpool::nd
