#include "ops/families/elementwise/chain.h"

#include <algorithm>
#include <utility>

#include "ops/engine/expr/stored.h"
#include "ops/engine/plan/boxes.h"
#include "ops/engine/plan/planner.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/shape/broadcast.h"

namespace mxpool {
namespace {

constexpr int kMostFusedSteps = Formula::kMaxSteps - Formula::kMaxLeaves;

// Expr::AllInPlace, without its cost for the commonest leaf.
const std::byte* StoredValuesOf(const Expr& expr) {
  const auto* stored = expr.As<StoredOp>();
  return stored != nullptr && stored->array.is_aligned() ? stored->array.data() : expr.AllInPlace();
}

// A constant, or a cast of stored values, costs no more than reading its result would.
bool IsFreeToRepeat(const Expr& step) {
  return step.inputs().empty() || (step.Is<CastOp>() && StoredValuesOf(step.input()) != nullptr);
}

}  // namespace

// One try at a chain of at most so many maps and casts.
class Chain::Builder {
 public:
  Builder(Chain& chain, const Expr& top, bool computes_top, const Readers* readers, int most_steps)
      : chain_(chain) {
    chain.sources_ = {};
    chain.arithmetic_ = 0;
    chain.steps_ = {};
    AddUse(top);
    // The deepest first, so that all of a node's uses are known when its turn comes.
    for (Node* node = nullptr; fused_ < most_steps && (node = DeepestOpen()) != nullptr;) {
      const Expr& step = *node->source.expr;
      node->is_open = false;
      if ((!computes_top || fused_ > 0) && !IsFreeToRepeat(step)) {
        if (readers == nullptr || chain.IsRepeated(step) || node->uses < readers->Of(step))
          continue;
        chain.arithmetic_ += step.bulk().own_arithmetic;
      }
      node->is_fused = true;
      ++fused_;
      for (const ExprPtr& input : step.inputs()) node->inputs[node->num_inputs++] = AddUse(*input);
    }
  }

  int fused() const { return fused_; }

  // Returns false if the formula has too few leaves, jumps or registers.
  bool Finish() {
    const int leaves = nodes_.size() - fused_;
    if (leaves > Formula::kMaxLeaves || leaves * (chain_.shape_.rank() - 1) > Formula::kMaxJumps)
      return false;
    NumberLeaves(nodes_[0]);
    return Emit(nodes_[0]);
  }

 private:
  static constexpr int kNone = -1;

  struct Node {
    Source source;
    int uses = 1;
    bool is_open = false;  // a map or a cast that may yet be fused
    bool is_fused = false;
    bool is_numbered = false;
    uint8_t leaf = 0;
    int num_inputs = 0;
    int inputs[2] = {};
    int held_in = kNone;  // a register
  };

  int AddUse(const Expr& input) {
    const Expr* expr = &input;
    while (expr->Is<BroadcastOp>()) expr = &expr->input();
    const bool is_step = expr->Is<MapOp>() || expr->Is<CastOp>();
    const std::byte* stored = is_step ? nullptr : StoredValuesOf(*expr);
    for (int i = 0; i < nodes_.size(); ++i) {
      const Source& other = nodes_[i].source;
      if (other.expr == expr ||
          (stored != nullptr && other.stored == stored && other.expr->dtype() == expr->dtype() &&
           other.expr->shape() == expr->shape())) {
        ++nodes_[i].uses;
        return i;
      }
    }
    nodes_.push_back({});
    nodes_.back().source = {expr, stored, nullptr};
    nodes_.back().is_open = is_step;
    return nodes_.size() - 1;
  }

  static int DepthOf(const Node& node) { return node.source.expr->bulk().depth; }

  Node* DeepestOpen() {
    Node* deepest = nullptr;
    for (Node& node : nodes_) {
      if (node.is_open && (deepest == nullptr || DepthOf(node) > DepthOf(*deepest)))
        deepest = &node;
    }
    return deepest;
  }

  // From the left, so that in `x / x.sum()` the memo has x by the time that the sum reads it.
  void NumberLeaves(Node& node) {
    if (std::exchange(node.is_numbered, true)) return;
    for (int i = 0; i < node.num_inputs; ++i) NumberLeaves(nodes_[node.inputs[i]]);
    if (node.is_fused) return;
    node.leaf = static_cast<uint8_t>(chain_.sources_.size());
    chain_.sources_.push_back(node.source);
  }

  bool Emit(Node& node) {
    if (node.held_in != kNone) return true;
    const Expr& expr = *node.source.expr;
    const int count = node.num_inputs;
    Node* inputs[2] = {&nodes_[node.inputs[0]], &nodes_[node.inputs[1]]};
    // The longer branch first, which holds fewer registers meanwhile.
    const auto length = [](const Node* branch) { return branch->is_fused ? DepthOf(*branch) : 0; };
    const int swap = count == 2 && length(inputs[1]) > length(inputs[0]) ? 1 : 0;
    for (int i = 0; i < count; ++i) {
      if (!Emit(*inputs[i ^ swap])) return false;
    }

    chain_.steps_.push_back({});
    Formula::Step& step = chain_.steps_.back();
    step.dtype = expr.dtype();
    const unsigned busy_before = busy_;
    uint8_t operands[2] = {Formula::kScalar, Formula::kScalar};
    for (int i = 0; i < count; ++i) {
      operands[i] = static_cast<uint8_t>(inputs[i]->held_in);
      if (--inputs[i]->uses == 0) busy_ &= ~(1U << operands[i]);
    }
    if (const MapOp* map = node.is_fused ? expr.As<MapOp>() : nullptr) {
      step.action = Formula::Action::kMap;
      step.a = operands[map->scalar_first ? 1 : 0];
      step.b = operands[map->scalar_first ? 0 : 1];
      step.scalar = map->scalar;
      const bool squares = map->function == Function::kPower && step.b == Formula::kScalar &&
                           map->scalar.real == 2 && map->scalar.whole == 2;
      step.function = squares ? Function::kSquare : map->function;
      if (RowOf(step.function).operands == 1) step.b = step.a;
    } else if (node.is_fused) {
      step.action = Formula::Action::kCast;
      step.a = operands[0];
      step.from = expr.input().dtype();
    } else {
      step.action = Formula::Action::kLoad;
      step.a = node.leaf;
    }
    const int free = __builtin_ctz(~(step.action == Formula::Action::kCast ? busy_before : busy_));
    if (free >= Formula::kRegisters) return false;
    busy_ |= 1U << free;
    node.held_in = free;
    step.result = static_cast<uint8_t>(free);
    return true;
  }

  Chain& chain_;
  SmallVector<Node, 2 * kMostFusedSteps + 1> nodes_;
  int fused_ = 0;
  unsigned busy_ = 0;  // a bit for each register
};

// A single step always fits.
Chain::Chain(const Expr& top, Top role, const Readers* readers) : shape_(top.shape()) {
  for (int most_steps = kMostFusedSteps;;) {
    Builder builder(*this, top, role == Top::kComputed, readers, most_steps);
    if (builder.Finish()) return;
    most_steps = builder.fused() - 1;
  }
}

Region Chain::PartOf(const Source& source, const Region& region) const {
  return IsRepeated(*source.expr) ? OnceOnUnitAxes(source.expr->shape(), region) : region;
}

// Whether the formula can read the stored values where they lie.
bool Chain::IsWalked(const Source& source, const Region& region) const {
  if (source.stored == nullptr) return false;
  return !HasList(region) || !HasList(PartOf(source, region));
}

Scratch Chain::Needs(const Expr& top, Top role, const Region& region, Survey& survey) {
  // One step on stored arrays is the commonest case, and building its chain would show in its time.
  const auto is_stored = [](const ExprPtr& expr) { return StoredValuesOf(*expr) != nullptr; };
  if (!HasList(region) &&
      (role == Top::kRead ? StoredValuesOf(top) != nullptr
                          : std::all_of(top.inputs().begin(), top.inputs().end(), is_stored))) {
    return {};
  }
  const Chain chain(top, role, survey.readers());
  Scratch held;
  Scratch most;
  for (const Source& source : chain.sources_) {
    if (chain.IsWalked(source, region)) continue;
    const Expr& expr = *source.expr;
    const Region part = chain.PartOf(source, region);
    if (expr.InPlace(part) != nullptr) continue;
    most = most.Max(
        held + (chain.IsRepeated(expr) ? survey.ToReread(expr, part) : survey.ToRead(expr, part)));
    held += Scratch::Local(expr.BytesOf(part));
  }
  return most;
}

void Chain::Write(const Region& region, std::byte* out, Workspace workspace) {
  ReadLeaves(region, workspace);
  Run(region, out, workspace.stream());
}

void Chain::Run(const Region& region, std::byte* out, Stream& stream) const {
  RunFormula(stream, FormulaOf(region), out, SizeOf(region));
}

void Chain::ReadLeaves(const Region& region, Workspace& workspace) {
  for (Source& source : sources_) {
    source.read =
        IsWalked(source, region) ? nullptr : Read(*source.expr, PartOf(source, region), workspace);
  }
  if (arithmetic_ > 0) CountArithmetic(Volume(region) * arithmetic_);
}

Formula Chain::FormulaOf(const Region& region) const {
  Formula formula{};
  for (const Formula::Step& step : steps_) formula.steps[formula.num_steps++] = step;
  int jumps = 0;
  for (int number = 0; number < sources_.size(); ++number) {
    const Source& source = sources_[number];
    const Shape& shape = source.expr->shape();
    const bool is_packed = source.read != nullptr;
    Formula::Leaf leaf{is_packed ? source.read : source.stored, 1, jumps, jumps};
    const auto size = static_cast<int64_t>(SizeOf(source.expr->dtype()));
    const bool is_repeated = IsRepeated(*source.expr);
    int64_t pitch = 1;   // between the leaf's values along the axis
    int64_t period = 1;  // the results in the later axes
    int64_t reach = 0;   // where a walk over those would go next
    for (int i = region.size() - 1; i >= 0; --i) {
      const Axis& axis = region[i];
      int64_t stride = 0;
      if (!is_repeated || shape[i] > 1) {
        if (!is_packed) leaf.values += axis.start * pitch * size;
        if (axis.count > 1) stride = is_packed ? pitch : axis.step * pitch;
        pitch *= is_packed ? axis.count : shape[i];
      }
      if (axis.count == 1) continue;
      if (period == 1) {
        leaf.stride = stride;
      } else if (stride != reach) {
        formula.jumps[jumps++] = Formula::Jump::Of(period, stride - reach);
      }
      period *= axis.count;
      reach = stride * axis.count;
    }
    leaf.end_jump = jumps;
    formula.leaves[number] = leaf;
  }
  return formula;
}

}  // namespace mxpool
