#include "ops/families/embedding/pick.h"

#include "ops/engine/plan/planner.h"
#include "ops/families/embedding/pick_kernel.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

// A region is a product of axes, so elements of long rows are picked as the diagonals of small
// squares with this side. A GPU's squares are larger, to be worth a launch.
constexpr int64_t kSide = 32;
constexpr int64_t kSideOnGpu = 256;
// Rows up to this many sides long are read whole, which takes one request and no list.
constexpr int64_t kSidesOfShortRow = 4;

class PickExpr final : public Primitive<PickOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& region, Survey& survey) const override {
    const Axis& rows = region[0];
    const int64_t count = std::min(side(), rows.count);
    const Region part =
        ReadsWhole(rows) ? WholeRows(rows) : Region{rows.Part(0, count), Axis::ListedLater(count)};
    return survey.ToRead(input(1), region) + survey.ToRead(input(0), part);
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const Axis& rows = region[0];
    const auto* columns = reinterpret_cast<const int64_t*>(Read(input(1), region, workspace));
    if (ReadsWhole(rows)) {
      const std::byte* values = Read(input(0), WholeRows(rows), workspace);
      ForEach(workspace.stream(), rows.count,
              PickFromRows{dtype(), values, length(), columns, out});
      return;
    }
    for (int64_t first = 0; first < rows.count; first += side()) {
      const int64_t count = std::min(side(), rows.count - first);
      Workspace room = workspace;
      const std::byte* square =
          Read(input(0), {rows.Part(first, count), Axis::Listed(columns + first, count)}, room);
      ForEach(room.stream(), count,
              PickFromRows{dtype(), square, count, nullptr, out + first * SizeOf(dtype())});
    }
  }

 private:
  int64_t length() const { return input(0).shape()[1]; }
  int64_t side() const { return context().is_gpu() ? kSideOnGpu : kSide; }
  Region WholeRows(const Axis& rows) const { return {rows, Axis::Whole(length())}; }
  bool ReadsWhole(const Axis& rows) const {
    return length() <= kSidesOfShortRow * side() || input(0).InPlace(WholeRows(rows)) != nullptr;
  }
};

}  // namespace

const Kind PickOp::kKind = Register<PickExpr>("pick", "pick");

ExprPtr Pick(const ExprPtr& matrix, const ExprPtr& columns) {
  CHECK(matrix->shape().rank() == 2 && columns->shape() == Shape{matrix->shape()[0]});
  return MakeExpr<PickExpr>(
      {matrix->context(), columns->shape(), matrix->dtype(), {matrix, columns}});
}

}  // namespace mxpool
