#include "ops/families/elementwise/arange.h"

#include <cmath>

#include "ops/families/elementwise/arange_kernel.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

class IotaExpr final : public Primitive<IotaOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& /*region*/, Survey& /*survey*/) const override { return {}; }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    ForEach(workspace.stream(), region[0].count,
            WriteIndices{reinterpret_cast<int64_t*>(out), region[0]});
  }
};

}  // namespace

const Kind IotaOp::kKind = Register<IotaExpr>("iota", "arange");

ExprPtr Iota(Context context, int64_t length) {
  return MakeExpr<IotaExpr>({context, {length}, DType::kInt64, {}});
}

int64_t ArangeSize(double start, double stop, double step, int64_t repeat) {
  const double steps = std::ceil((stop - start) / step);
  if (!(steps >= 0 && steps <= static_cast<double>(kMaxElements)) || !std::isfinite(step)) {
    throw InvalidArgument(
        StrCat("arange: a step of ", step, " does not lead from ", start, " to ", stop));
  }
  if (repeat < 1) throw InvalidArgument(StrCat("arange: repeat must be positive, not ", repeat));
  return Shape{static_cast<int64_t>(steps), repeat}.size();
}

DenseArray Arange(Context context, DType dtype, double start, double stop, double step,
                  int64_t repeat) {
  const int64_t size = ArangeSize(start, stop, step, repeat);
  DenseArray out(context, Shape{size}, dtype, "arange");
  ForEach(ComputeStream(context), size, WriteArange{out.data(), dtype, start, step, repeat});
  return out;
}

}  // namespace mxpool
