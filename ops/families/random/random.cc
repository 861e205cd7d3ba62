#include "ops/families/random/random.h"

#include <atomic>
#include <random>

#include "ops/engine/array/mode.h"
#include "ops/engine/plan/planner.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/shape/reshape.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

std::atomic<uint64_t> seed{Scramble(std::random_device()()) ^ std::random_device()()};
std::atomic<uint64_t> calls{0};

class RandomExpr final : public Primitive<RandomOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& region, Survey& survey) const override {
    return survey.ToRead(input(), region);
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    constexpr int64_t kStepsPerNumber = 8;
    const auto* indices = reinterpret_cast<const int64_t*>(Read(input(), region, workspace));
    ForEach(workspace.stream(), SizeOf(region),
            DrawNumbers{op().distribution, op().key, dtype(), indices, out}, kStepsPerNumber);
  }
};

}  // namespace

const Kind RandomOp::kKind = Register<RandomExpr>("random", "random");

std::ostream& operator<<(std::ostream& out, Distribution distribution) {
  constexpr const char* kNames[] = {"bits", "uniform", "normal"};
  return out << kNames[static_cast<int>(distribution)];
}

RandomState GetRandomState() { return {seed, calls}; }

void SetRandomState(RandomState state) {
  seed = state.seed;
  calls = state.calls;
}

ExprPtr Random(Distribution distribution, Context context, const Shape& shape, DType dtype) {
  Mode& mode = ThreadMode();
  if (!mode.is_replaying) mode.random_key = RandomBits(Scramble(seed + 1), calls++);
  const DType wide = distribution == Distribution::kBits ? DType::kInt64
                     : dtype == DType::kFloat64          ? dtype
                                                         : DType::kFloat32;
  return MakeExpr<RandomExpr>({context, shape, wide, {Reshape(Iota(context, shape.size()), shape)}},
                              {distribution, mode.random_key});
}

}  // namespace mxpool
