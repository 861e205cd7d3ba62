#include "ops/families/shape/reshape.h"

#include <utility>

#include "ops/engine/plan/planner.h"
#include "ops/engine/region/copy.h"
#include "ops/families/shape/axis_groups.h"

namespace mxpool {
namespace {

// Computing this many times more than was asked, and picking from it, beats many tiny boxes.
constexpr int64_t kMostWidening = 8;

// Asks its input for the boxes that a request falls into; it never materialises the input.
class ReshapeExpr final : public Primitive<ReshapeOp> {
 public:
  ReshapeExpr(const NodeSpec& node, ReshapeOp op)
      : Primitive(node, op),
        groups_(GroupAxes(input().shape(), shape())),
        stored_(input().AllInPlace()) {}

  Scratch Needs(const Region& region, Survey& survey) const override {
    if (stored_ != nullptr) return {};
    Scratch scratch;
    ForEachListToFetch(region, [&](int axis) {
      scratch += Scratch::Staging(region[axis].count * sizeof(int64_t));
    });
    if (const std::optional<Region> wide = Widened(region)) {
      return scratch + Scratch::Local(BytesOf(*wide)) + Needs(*wide, survey);
    }
    if (BoxesInterleave(region)) scratch += Scratch::Local(BytesOf(region));
    return scratch + survey.ToEvaluate(input(), TypicalBox(region));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    if (stored_ != nullptr) {
      Gather(workspace.stream(), dtype(), stored_, shape(), region, out);
    } else if (const std::optional<Region> wide = Widened(region)) {
      PickFromWider(region, *wide, out, workspace);
    } else {
      Request request{region, WholeRegion(input().shape()), {}, {}, out, workspace};
      ForEachListToFetch(region, [&](int axis) {
        request.region[axis] = OnHost(region[axis], request.workspace);
      });
      WriteBoxes(request, 0);
    }
  }

  std::optional<Region> Footprint(size_t /*number*/, const Region& box) const override {
    Region footprint = WholeRegion(input().shape());
    for (const AxisGroup& group : groups_) {
      if (group.is_one_to_one()) {
        footprint[group.in_begin] = box[group.out_begin];
      } else {
        SpanInInput(group, box, footprint);
      }
    }
    return footprint;
  }

  const std::byte* InPlace(const Region& region) const override {
    const std::optional<int64_t> offset = ContiguousOffset(shape(), region);
    return stored_ != nullptr && offset ? stored_ + *offset * SizeOf(dtype()) : nullptr;
  }

 private:
  struct Request {
    Region region;
    Region box;    // of the input
    Dims totals;   // the output, with an axis for each group that has more than one element
    Region place;  // of the box, in `totals`
    std::byte* out;
    Workspace workspace;
  };

  static Region PartOf(const Region& region, const AxisGroup& group) {
    return {region.begin() + group.out_begin, region.begin() + group.out_end};
  }

  bool IsUnbroken(const Region& region, const AxisGroup& group) const {
    const Shape dims(shape().begin() + group.out_begin, shape().begin() + group.out_end);
    return ContiguousOffset(dims, PartOf(region, group)).has_value();
  }

  // Narrows the group's axes of `whole` to what lies between the box's first and last element.
  void SpanInInput(const AxisGroup& group, const Region& box, Region& whole) const {
    int64_t first = 0;
    int64_t last = 0;
    int64_t stride = 1;
    for (int i = group.out_begin; i < group.out_end; ++i) {
      const int64_t end = box[i][box[i].count - 1];
      first = first * shape()[i] + std::min(box[i].start, end);
      last = last * shape()[i] + std::max(box[i].start, end);
      stride *= shape()[i];
    }
    for (int i = group.in_begin; i < group.in_end; ++i) {
      stride /= input().shape()[i];
      whole[i] = {first / stride, 1, last / stride - first / stride + 1};
      if (whole[i].count > 1) return;
      first %= stride;
      last %= stride;
    }
  }

  template <typename Visit>
  void ForEachListToFetch(const Region& region, const Visit& visit) const {
    if (!context().is_gpu()) return;
    for (const AxisGroup& group : groups_) {
      for (int axis = group.out_begin; axis < group.out_end && !group.is_one_to_one(); ++axis) {
        if (region[axis].list != nullptr) visit(axis);
      }
    }
  }

  // The request with its gaps filled, if it has gaps and that is not much larger.
  std::optional<Region> Widened(const Region& region) const {
    Region wide = region;
    bool changed = false;
    for (const AxisGroup& group : groups_) {
      if (group.is_one_to_one() || IsUnbroken(region, group)) continue;
      changed = true;
      bool spans_rows = false;
      for (int i = group.out_begin; i < group.out_end; ++i) {
        const Axis& axis = region[i];
        const int64_t reach = axis.step * (axis.count - 1);
        wide[i] = spans_rows || axis.list != nullptr
                      ? Axis::Whole(shape()[i])
                      : Axis{std::min(axis.start, axis.start + reach), 1, std::abs(reach) + 1};
        spans_rows = spans_rows || wide[i].count > 1;
      }
    }
    double growth = 1;
    for (int i = 0; i < region.size(); ++i) {
      growth *= static_cast<double>(wide[i].count) / static_cast<double>(region[i].count);
    }
    // A single element must never need more scratch than any region that holds it.
    if (!changed || growth > kMostWidening || SizeOf(region) == 1) return std::nullopt;
    return wide;
  }

  void PickFromWider(const Region& region, const Region& wide, std::byte* out,
                     Workspace workspace) const {
    Region picks = region;
    for (const AxisGroup& group : groups_) {
      for (int i = group.out_begin; i < group.out_end; ++i) {
        if (group.is_one_to_one()) {
          picks[i] = Axis::Whole(region[i].count);
        } else {
          picks[i].start -= wide[i].start;
        }
      }
    }
    const std::byte* values = Read(*this, wide, workspace);
    Gather(workspace.stream(), dtype(), values, ShapeOf(wide), picks, out);
  }

  // A box of the input that is as large as the largest real one, wherever the request lies.
  Region TypicalBox(const Region& region) const {
    Region box = WholeRegion(input().shape());
    for (const AxisGroup& group : groups_) {
      int64_t left = SizeOf(PartOf(region, group));
      for (int i = group.in_end - 1; i >= group.in_begin; --i) {
        const int64_t count = std::min(left, box[i].count);
        box[i] = {0, IsUnbroken(region, group) ? 1 : -1, count};
        left = CeilDiv(left, count);
      }
      if (group.is_one_to_one()) box[group.in_begin] = region[group.out_begin];
    }
    return box;
  }

  // Whether a box may land in the output with gaps, and so has to pass through scratch.
  bool BoxesInterleave(const Region& region) const {
    int64_t outer = 1;
    for (const AxisGroup& group : groups_) {
      const int64_t count = SizeOf(PartOf(region, group));
      const int64_t whole = shape().SizeFrom(group.out_begin) / shape().SizeFrom(group.out_end);
      const bool is_one_box =
          group.is_one_to_one() || count == 1 ||
          (IsUnbroken(region, group) && (count == whole || group.in_end - group.in_begin == 1));
      if (!is_one_box && outer > 1) return true;
      outer *= count;
    }
    return false;
  }

  void WriteBoxes(Request& request, int number) const {
    if (number == groups_.size()) return WriteBox(request);
    const AxisGroup& group = groups_[number];
    const int64_t total = SizeOf(PartOf(request.region, group));
    int64_t done = 0;
    const auto descend = [&](int64_t count) {
      if (total > 1) request.place.push_back({done, 1, count});
      WriteBoxes(request, number + 1);
      if (total > 1) request.place.pop_back();
      done += count;
    };
    if (total > 1) request.totals.push_back(total);
    if (group.is_one_to_one()) {
      request.box[group.in_begin] = request.region[group.out_begin];
      descend(total);
    } else {
      ForEachBox(group, input().shape(), shape(), request.region, request.box, std::cref(descend));
    }
    if (total > 1) request.totals.pop_back();
  }

  void WriteBox(const Request& request) const {
    EvaluateInto(input(), request.box, request.out, Shape(request.totals), request.place,
                 request.workspace);
  }

  AxisGroups groups_;
  const std::byte* stored_;  // the input's values, if they lie in one piece
};

void RequireSameSize(const Shape& from, const Shape& to) {
  if (from.size() == to.size()) return;
  throw InvalidArgument(StrCat("cannot reshape an array of shape ", from, ", with ", from.size(),
                               " elements, into shape ", to));
}

}  // namespace

const Kind ReshapeOp::kKind = Register<ReshapeExpr>("reshape", kInputsOrigin);

ExprPtr Reshape(ExprPtr input, const Shape& shape) {
  RequireSameSize(input->shape(), shape);
  if (input->Is<ReshapeOp>()) input = ExprPtr(input->inputs()[0]);
  if (input->shape() == shape) return input;
  return MakeExpr<ReshapeExpr>({input->context(), shape, input->dtype(), {input}});
}

NDArray ReshapedView(const NDArray& array, const Shape& shape) {
  if (array.stype() != StorageType::kDense) {
    throw InvalidArgument(
        StrCat("a ", array.stype(), " array cannot be reshaped; use tostype('default') first"));
  }
  RequireSameSize(array.shape(), shape);
  return array.View(0, shape, [&](const ExprPtr& whole) { return Reshape(whole, shape); });
}

}  // namespace mxpool
