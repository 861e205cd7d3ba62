#include "ops/families/shape/axis_groups.h"

#include <algorithm>

namespace mxpool {
namespace {

// Positions among a group's elements, evenly spaced.
struct Progression {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};

class BoxFinder {
 public:
  BoxFinder(const AxisGroup& group, const Shape& in, const Shape& out, const Region& region,
            Region& box, const std::function<void(int64_t)>& visit)
      : group_(group), in_(in), out_(out), region_(region), box_(box), visit_(visit) {}

  void Run() {
    // The last axes of the request that together form one progression.
    inner_ = {0, 1, 1};
    int64_t stride = 1;
    for (inner_begin_ = group_.out_end; inner_begin_ > group_.out_begin; --inner_begin_) {
      const Axis& axis = region_[inner_begin_ - 1];
      if (axis.list != nullptr) break;
      if (axis.count > 1) {
        if (inner_.count == 1) inner_.step = axis.step * stride;
        if (axis.step * stride != inner_.step * inner_.count) break;
      }
      inner_ = {inner_.start + axis.start * stride, inner_.step, inner_.count * axis.count};
      stride *= out_[inner_begin_ - 1];
    }
    inner_stride_ = stride;
    Enumerate(group_.out_begin, 0);
    Cut(pending_, group_.in_end, 1);
  }

 private:
  void Enumerate(int number, int64_t outer) {
    if (number == inner_begin_) {
      Append({outer * inner_stride_ + inner_.start, inner_.step, inner_.count});
      return;
    }
    const Axis& axis = region_[number];
    for (int64_t i = 0; i < axis.count; ++i) {
      const int64_t index = axis.start + axis.step * (axis.list != nullptr ? axis.list[i] : i);
      Enumerate(number + 1, outer * out_[number] + index);
    }
  }

  // Joins positions that happen to go on evenly, as those from a list often do.
  void Append(Progression next) {
    const int64_t gap = next.start - (pending_.start + pending_.step * (pending_.count - 1));
    if (pending_.count > 0 && gap != 0 && (pending_.count == 1 || gap == pending_.step) &&
        (next.count == 1 || gap == next.step)) {
      pending_ = {pending_.start, gap, pending_.count + next.count};
      return;
    }
    Cut(pending_, group_.in_end, 1);
    pending_ = next;
  }

  // Cuts positions among the input axes before `end` into boxes. The axes from `end` on are set
  // already, and hold `inner_size` elements.
  void Cut(Progression run, int end, int64_t inner_size) {
    if (run.count == 0) return;
    if (end - group_.in_begin <= 1) {
      if (end > group_.in_begin) box_[end - 1] = {run.start, run.step, run.count};
      visit_(run.count * inner_size);
      return;
    }
    const int64_t row = in_[end - 1];
    Axis& last = box_[end - 1];
    if (run.step % row == 0) {
      last = {run.start % row, 1, 1};
      Cut({run.start / row, run.step / row, run.count}, end - 1, inner_size);
      return;
    }
    while (run.count > 0) {
      const int64_t column = run.start % row;
      const int64_t in_row = (run.step > 0 ? row - 1 - column : -column) / run.step + 1;
      last = {column, run.step, std::min(in_row, run.count)};
      const int64_t rows = last.Covers(row) ? run.count / row : 1;
      const int64_t taken = rows * last.count;
      Cut({run.start / row, 1, rows}, end - 1, inner_size * last.count);
      run = {run.start + run.step * taken, run.step, run.count - taken};
    }
  }

  const AxisGroup& group_;
  const Shape& in_;
  const Shape& out_;
  const Region& region_;
  Region& box_;
  const std::function<void(int64_t)>& visit_;
  int inner_begin_ = 0;
  int64_t inner_stride_ = 1;
  Progression inner_;
  Progression pending_;
};

}  // namespace

AxisGroups GroupAxes(const Shape& in, const Shape& out) {
  AxisGroups groups;
  if (in.size() == 0) return groups;
  for (int i = 0, o = 0; i < in.rank() || o < out.rank();) {
    AxisGroup group{i, i, o, o};
    const bool in_is_unit = i < in.rank() && in[i] == 1;
    const bool out_is_unit = o < out.rank() && out[o] == 1;
    if (in_is_unit || out_is_unit) {
      i += in_is_unit ? 1 : 0;
      o += out_is_unit ? 1 : 0;
    } else {
      for (int64_t in_size = in [i++], out_size = out[o++]; in_size != out_size;) {
        if (in_size < out_size) {
          in_size *= in[i++];
        } else {
          out_size *= out[o++];
        }
      }
    }
    group.in_end = i;
    group.out_end = o;
    groups.push_back(group);
  }
  return groups;
}

void ForEachBox(const AxisGroup& group, const Shape& in, const Shape& out, const Region& region,
                Region& box, const std::function<void(int64_t)>& visit) {
  BoxFinder(group, in, out, region, box, visit).Run();
}

}  // namespace mxpool
