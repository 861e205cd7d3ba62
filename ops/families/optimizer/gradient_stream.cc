#include "ops/families/optimizer/gradient_stream.h"

#include <algorithm>
#include <unordered_map>

#include "ops/engine/expr/dag.h"
#include "ops/engine/expr/placeholder.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/region/copy.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"

namespace mxpool {
namespace {

constexpr int64_t kMostTileBytes = 2 * kMiB;
constexpr const char* kUsedUp =
    "the update used up this gradient, which is too large to keep; read it before the update";

struct WindowOp : NoSettings {
  static const Kind kKind;
};
const Kind WindowOp::kKind("window", "a gradient", nullptr);

Region RowsOf(const Expr& expr, const Axis& rows) {
  return With(WholeRegion(expr.shape()), 0, rows);
}

// Whether a row of the node reads only that row of this input.
bool KeepsRows(const Expr& node, size_t input) {
  if (node.Is<ClassGradientOp>()) return input >= ClassGradientOp::kWeight;
  const Shape& from = node.input(input).shape();
  if (from.rank() == 0 || node.shape().rank() == 0 || from[0] != node.shape()[0]) return false;
  if (const auto* slice = node.As<SliceOp>()) return slice->ranges[0].Covers(from[0]);
  return node.Is<MapOp>() || node.Is<CastOp>() || node.Is<ReshapeOp>() || node.Is<BroadcastOp>();
}

// The nodes that the roots read row by row: each row of a root reads only the same row of such a
// node.
std::vector<ExprPtr> AlignedNodes(const std::vector<ExprPtr>& roots) {
  std::unordered_map<const Expr*, bool> is_crossed;
  std::vector<ExprPtr> all;
  for (const ExprPtr& root : roots) {
    const std::vector<ExprPtr> nodes = InputsFirst(root);
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (std::count(all.begin(), all.end(), *node) == 0) all.push_back(*node);
      for (size_t i = 0; i < (*node)->inputs().size(); ++i) {
        const bool crosses = is_crossed[node->get()] || !KeepsRows(**node, i);
        is_crossed[&(*node)->input(i)] |= crosses;
      }
    }
  }
  all.erase(std::remove_if(all.begin(), all.end(),
                           [&](const ExprPtr& node) { return is_crossed[node.get()]; }),
            all.end());
  return all;
}

}  // namespace

class GradientStream::Window final : public Primitive<WindowOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& /*region*/, Survey& /*survey*/) const override { return {}; }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    Region local = region;
    local[0].start -= rows.start;
    Gather(workspace.stream(), dtype(), values, shape().With(0, rows.count), local, out);
  }

  Axis rows;
  const std::byte* values = nullptr;
};

GradientStream::GradientStream(std::vector<Member> members) : members_(std::move(members)) {
  std::vector<ExprPtr> originals;
  for (const Member& member : members_) {
    originals.push_back(member.gradient.Snapshot());
    stand_ins_.push_back(PlaceholderFor(*member.weight.Snapshot(), kUsedUp));
  }
  Replacements replacements;
  for (const ExprPtr& node : AlignedNodes(originals)) {
    for (size_t i = 0; node->Is<StoredOp>() && i < members_.size(); ++i) {
      if (SameNode(*node, *members_[i].weight.Snapshot())) replacements[node.get()] = stand_ins_[i];
    }
  }
  for (const ExprPtr& original : originals)
    gradients_.push_back(Substitute(original, replacements));
  for (size_t i = 0; i < members_.size(); ++i) {
    is_taken_.push_back(gradients_[i] != originals[i] && !ClassGradientsIn(originals[i]).empty() &&
                        members_[i].gradient.Repoint(PlaceholderFor(*originals[i], kUsedUp)));
  }
}

GradientStream::~GradientStream() {
  if (std::count(is_taken_.begin(), is_taken_.end(), true) == 0) return;
  const std::vector<ExprPtr> restored = WithWeights();
  for (size_t i = 0; i < members_.size(); ++i) {
    if (is_taken_[i]) members_[i].gradient.Repoint(restored[i]);
  }
}

std::vector<ExprPtr> GradientStream::WithWeights() const {
  Replacements replacements;
  for (size_t i = 0; i < members_.size(); ++i)
    replacements[stand_ins_[i].get()] = members_[i].weight.Snapshot();
  std::vector<ExprPtr> gradients;
  gradients.reserve(gradients_.size());
  for (const ExprPtr& gradient : gradients_)
    gradients.push_back(Substitute(gradient, replacements));
  return gradients;
}

void GradientStream::Lease() {
  const std::vector<ExprPtr> gradients = WithWeights();
  Replacements replacements;
  for (const ExprPtr& node : AlignedNodes(gradients)) {
    const auto part = AsPart(*node);
    if (!part) continue;
    // A converted part comes before the slice under it, which then needs no window.
    LayerSweep& sweep = sweeps_[part->second];
    if (sweep.dtypes[part->first]) continue;
    sweep.dtypes[part->first] = node->dtype();
    const NodeSpec spec{node->context(), node->shape(), node->dtype(), {}};
    replacements[node.get()] = sweep.windows[part->first] =
        std::make_shared<Window>(spec, WindowOp{});
  }
  for (const ExprPtr& gradient : gradients) windowed_.push_back(Substitute(gradient, replacements));
  const auto needs = [this](const Region& tile, Survey& survey) {
    return Needs(RowsIn(tile), survey);
  };
  const Expr& first = *gradients[0];
  if (!sweeps_.empty()) {
    const Expr& layer = *sweeps_.begin()->first;
    plan_.emplace(first.context(), BothParts::Units(layer), BothParts::LargestTile(layer), needs);
    return;
  }
  const int64_t rows = first.shape()[0];
  const auto row_bytes = static_cast<int64_t>(first.bytes()) / rows;
  plan_.emplace(first.context(), Shape{rows},
                first.context().is_gpu() ? rows : kMostTileBytes / row_bytes, needs);
}

Axis GradientStream::RowsIn(const Region& tile) const {
  return sweeps_.empty() ? tile[0] : BothParts::ClassesIn(*sweeps_.begin()->first, tile[0]);
}

Scratch GradientStream::Needs(const Axis& rows, Survey& survey) const {
  Scratch held;
  Scratch most;
  const auto hold = [&](const Expr& expr) {
    held += Scratch::Local(expr.BytesOf(RowsOf(expr, rows)));
  };
  for (const auto& [layer, sweep] : sweeps_) {
    for (const std::shared_ptr<Window>& window : sweep.windows) {
      if (window != nullptr) hold(*window);
    }
    most = most.Max(held + BothParts::Needs(*layer, rows, sweep.dtypes, survey));
  }
  for (const ExprPtr& gradient : windowed_) {
    if (gradient->Is<WindowOp>()) continue;
    hold(*gradient);
    most = most.Max(held + survey.ToEvaluate(*gradient, RowsOf(*gradient, rows)));
  }
  return most;
}

void GradientStream::Run(
    const std::function<void(size_t, const Axis&, const std::byte*)>& consume) {
  is_taken_.clear();
  std::vector<const std::byte*> values(windowed_.size());
  plan_->ForEachTile([&](const Tile& tile, Workspace workspace) {
    const Axis rows = RowsIn(tile.region);
    for (const auto& [layer, sweep] : sweeps_) {
      BothParts::Places places{};
      for (const LayerArray array : kLayerArrays) {
        Window* window = sweep.windows[array].get();
        if (window == nullptr) continue;
        window->rows = rows;
        window->values = places[array] = workspace.Take(window->BytesOf(RowsOf(*window, rows)));
      }
      BothParts::Write(*layer, rows, sweep.dtypes, places, workspace);
    }
    for (size_t i = 0; i < windowed_.size(); ++i) {
      const Expr& gradient = *windowed_[i];
      if (gradient.Is<WindowOp>()) {
        values[i] = static_cast<const Window&>(gradient).values;
        continue;
      }
      std::byte* out = workspace.Take(gradient.BytesOf(RowsOf(gradient, rows)));
      Evaluate(gradient, RowsOf(gradient, rows), out, workspace);
      values[i] = out;
    }
    for (size_t i = 0; i < windowed_.size(); ++i) consume(i, rows, values[i]);
  });
  for (const ExprPtr& gradient : gradients_)
    FinishExternalReads(*gradient, ComputeStream(gradient->context()));
}

}  // namespace mxpool
