#include "ops/families/shape/concatenate.h"

#include <utility>

#include "ops/engine/array/operands.h"
#include "ops/engine/expr/stored.h"
#include "ops/engine/plan/planner.h"

namespace mxpool {
namespace {

// A survey looks at no more parts than this. If another part needs more scratch, Evaluate cuts the
// request.
constexpr size_t kSurveyedParts = 8;

class ConcatenateExpr final : public Primitive<ConcatenateOp> {
 public:
  ConcatenateExpr(const NodeSpec& node, ConcatenateOp op)
      : Primitive(node, op, 1.0 / static_cast<double>(node.inputs.size())) {
    const Region element = Tiling(WholeRegion(shape()), 1)[0].region;
    starts_.push_back(0);
    for (const ExprPtr& part : inputs()) {
      starts_.push_back(starts_.back() + part->shape()[op.axis]);
      least_ = least_.Max(Survey(1).AtLeast(*part, element));
      if (part->bulk().work > input(heaviest_).bulk().work) heaviest_ = starts_.size() - 2;
    }
  }

  // The result does not depend on where the region lies, since one tile's scratch must serve all
  // tiles.
  Scratch Needs(const Region& region, Survey& survey) const override {
    const Axis& wanted = region[op().axis];
    Scratch most = least_;
    const auto add = [&](const Expr& part) {
      const Axis run{0, wanted.step, std::min(wanted.count, part.shape()[op().axis]), wanted.list};
      most = most.Max(survey.ToEvaluate(part, With(region, op().axis, run)));
    };
    for (size_t i = 0; i < std::min(inputs().size(), kSurveyedParts); ++i) add(input(i));
    if (heaviest_ >= kSurveyedParts) add(input(heaviest_));
    if (SizeOf({region.begin(), region.begin() + op().axis}) > 1)
      most += Scratch::Local(BytesOf(region));
    if (wanted.list != nullptr && context().is_gpu()) {
      most += Scratch::Staging(wanted.count * sizeof(int64_t));
    }
    return most;
  }

  // Asks for each run of indices that lie in one part.
  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const Axis& wanted = region[op().axis];
    const Axis readable = OnHost(wanted, workspace);
    const Shape whole = ShapeOf(region);
    for (int64_t first = 0, count = 0; first < wanted.count; first += count) {
      const size_t part =
          std::upper_bound(starts_.begin(), starts_.end(), readable[first]) - starts_.begin() - 1;
      count =
          RunLength(readable.Part(first, wanted.count - first), starts_[part], starts_[part + 1]);
      Axis run = wanted.Part(first, count);
      run.start -= starts_[part];
      EvaluateInto(input(part), With(region, op().axis, run), out, whole,
                   With(WholeRegion(whole), op().axis, {first, 1, count}), workspace);
    }
  }

  std::optional<Region> Footprint(size_t number, const Region& box) const override {
    const Axis& wanted = box[op().axis];
    const int64_t end = wanted[wanted.count - 1];
    const int64_t first = std::max(std::min(wanted.start, end), starts_[number]);
    const int64_t stop = std::min(std::max(wanted.start, end) + 1, starts_[number + 1]);
    return With(box, op().axis, {first - starts_[number], 1, std::max<int64_t>(stop - first, 0)});
  }

 private:
  // How many leading indices lie in [begin, end). The first index is known to.
  static int64_t RunLength(const Axis& axis, int64_t begin, int64_t end) {
    if (axis.list == nullptr && axis.step != 0) {
      return std::min(axis.count, ((axis.step > 0 ? end - 1 : begin) - axis.start) / axis.step + 1);
    }
    int64_t count = 1;
    while (count < axis.count && axis[count] >= begin && axis[count] < end) ++count;
    return count;
  }

  std::vector<int64_t> starts_;
  size_t heaviest_ = 0;
  Scratch least_;  // what one element of any part needs
};

}  // namespace

const Kind ConcatenateOp::kKind = Register<ConcatenateExpr>("concatenate", "Concat");

ExprPtr Concatenate(std::vector<ExprPtr> parts, int axis) {
  const ExprPtr first = parts.at(0);
  Shape shape = first->shape().With(axis, 0);
  for (const ExprPtr& part : parts) {
    RequireSameDType(first->dtype(), part->dtype());
    if (part->shape().rank() != shape.rank() || part->shape().With(axis, shape[axis]) != shape) {
      throw InvalidArgument(StrCat("shapes ", first->shape(), " and ", part->shape(),
                                   " cannot be joined along axis ", axis));
    }
    shape = shape.With(axis, shape[axis] + part->shape()[axis]);
  }
  if (shape.size() == 0)
    return Stored(DenseArray(first->context(), shape, first->dtype(), "Concat"));
  const auto is_empty = [](const ExprPtr& part) { return part->shape().size() == 0; };
  parts.erase(std::remove_if(parts.begin(), parts.end(), is_empty), parts.end());
  if (parts.size() == 1) return parts[0];
  return MakeExpr<ConcatenateExpr>({parts[0]->context(), shape, first->dtype(), parts}, {axis});
}

}  // namespace mxpool
