#include "ops/families/elementwise/strided.h"

#include <utility>

#include "ops/engine/expr/stored.h"
#include "ops/engine/region/copy.h"
#include "ops/families/elementwise/strided_kernel.h"
#include "storage/base/error.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

DType DTypeOf(int format) {
  return format == static_cast<int>(FloatFormat::kFloat64) ? DType::kFloat64 : DType::kFloat32;
}

class StridedExpr final : public Primitive<StridedOp> {
 public:
  StridedExpr(const NodeSpec& node, StridedOp given) : Primitive(node, std::move(given)) {
    const StridedOp& layout = op();
    const bool is_matrix = shape().rank() == 2 && layout.strides.size() == 2;
    const bool has_format = layout.format >= 0 && format() <= FloatFormat::kFloat64;
    if (!is_matrix || !has_format || dtype() != DTypeOf(layout.format) || !LiesWithin()) {
      throw InvalidArgument(
          StrCat("an array of shape ", shape(), " does not lie within its own memory"));
    }
  }

  Scratch Needs(const Region& /*region*/, Survey& /*survey*/) const override { return {}; }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    if (IsPlain()) return Gather(workspace.stream(), dtype(), first(), shape(), region, out);
    const int64_t run = context().is_gpu() ? 1 : region[1].count;
    ForEach(workspace.stream(), SizeOf(region) / run,
            ReadStrided{first(), format(), op().strides[0], op().strides[1], region[0], region[1],
                        run, out},
            run);
  }

  const std::byte* InPlace(const Region& region) const override {
    const std::optional<int64_t> offset = ContiguousOffset(shape(), region);
    return IsPlain() && offset ? first() + *offset * SizeOf(dtype()) : nullptr;
  }

  std::optional<FloatLines> AsLines() const override {
    const int64_t size = SizeOf(format());
    const bool has_lines = op().strides[1] == size && op().strides[0] % size == 0;
    if (context().is_gpu() || dtype() != DType::kFloat32 || !has_lines) return std::nullopt;
    return FloatLines{first(), format(), op().strides[0] / size};
  }

 private:
  FloatFormat format() const { return static_cast<FloatFormat>(op().format); }
  const std::byte* first() const { return StoredInput(*this, 0).data() + op().offset; }

  // Whether it is laid out as a stored array would be.
  bool IsPlain() const {
    const int64_t size = SizeOf(format());
    return size == static_cast<int64_t>(SizeOf(dtype())) &&
           op().strides == Dims{shape()[1] * size, size} && AddressOf(first()) % size == 0;
  }

  bool LiesWithin() const {
    __int128 lowest = op().offset;
    __int128 highest = op().offset;
    for (int axis = 0; axis < 2; ++axis) {
      const __int128 span = static_cast<__int128>(op().strides[axis]) * (shape()[axis] - 1);
      (span < 0 ? lowest : highest) += span;
    }
    return shape().size() == 0 ||
           (lowest >= 0 && highest + SizeOf(format()) <= StoredInput(*this, 0).bytes());
  }
};

}  // namespace

const Kind StridedOp::kKind = Register<StridedExpr>("strided", "array");

ExprPtr Strided(const ExprPtr& bytes, const Shape& shape, const StridedOp& layout) {
  return MakeExpr<StridedExpr>({bytes->context(), shape, DTypeOf(layout.format), {bytes}}, layout);
}

}  // namespace mxpool
