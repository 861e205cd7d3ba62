#include "ops/engine/expr/survey.h"

#include <algorithm>

#include "storage/base/stack.h"

namespace mxpool {
namespace {

bool NeedsAsMuch(const Axis& a, const Axis& b) {
  return a.count == b.count && a.step == b.step && (a.list == nullptr) == (b.list == nullptr);
}

bool Overlap(const Axis& a, const Axis& b) {
  return a == b ||
         (a.is_consecutive() && b.is_consecutive() && std::abs(a.start - b.start) < a.count);
}

}  // namespace

std::vector<TracedRead> Survey::Trace(int64_t block_multiplier, const Readers* readers,
                                      const std::function<void(Survey&)>& ask) {
  std::vector<TracedRead> requests;
  Survey survey(block_multiplier, std::nullopt, nullptr, readers);
  survey.trace_ = &requests;
  ask(survey);
  return requests;
}

Scratch Survey::Record(const Expr& expr, const Region& region, bool is_reread) {
  const auto is_empty = [](const Axis& axis) { return axis.count == 0; };
  if (IsCostly(expr) && std::none_of(region.begin(), region.end(), is_empty))
    trace_->push_back({expr.shared_from_this(), region, is_reread});
  return {};
}

bool Survey::IsKeptWhole(const Expr& expr) const {
  if (kept_ == nullptr) return false;
  const auto found = kept_->find(&expr);
  return found != kept_->end() && found->second;
}

Scratch Survey::ToEvaluate(const Expr& expr, const Region& region) {
  if (trace_ != nullptr) return Record(expr, region, false);
  if (SizeOf(region) == 0 || IsKeptWhole(expr)) return {};
  // If a step is kept only in part, there must still be enough scratch to compute the rest.
  if (takes_elements_ || (kept_ != nullptr && kept_->count(&expr) > 0))
    return AtLeast(expr, region);
  if (depth_ == 0 && IsCostly(expr))
    arithmetic_ += static_cast<double>(SizeOf(region)) * expr.bulk().arithmetic;
  const Scratch needs = InOnePiece(expr, region);
  if (!scratch_limit_ || depth_ > 0 || needs.FitsIn(*scratch_limit_)) return needs;
  return needs.AtMost(*scratch_limit_).Max(AtLeast(expr, region));
}

Scratch Survey::AtLeast(const Expr& expr, Region region) {
  if (trace_ != nullptr || IsKeptWhole(expr)) return {};
  for (Axis& axis : region) axis = axis.Part(0, 1);
  if (takes_elements_) return InOnePiece(expr, region);
  if (of_elements_ == nullptr) {
    of_elements_ = std::make_unique<Survey>(1, std::nullopt, kept_, readers_);
    of_elements_->takes_elements_ = true;
  }
  return of_elements_->InOnePiece(expr, region);
}

Scratch Survey::InOnePiece(const Expr& expr, const Region& region) {
  if (expr.inputs().empty()) return expr.Needs(region, *this);
  CheckStack();
  const auto [first, last] = visits_.equal_range(&expr);
  for (auto each = first; each != last; ++each) {
    const Visit& visit = each->second;
    if (!std::equal(region.begin(), region.end(), visit.region.begin(), NeedsAsMuch)) continue;
    if (std::equal(region.begin(), region.end(), visit.region.begin(), Overlap))
      Share(expr, region);
    return visit.needs;
  }
  ++depth_;
  const Scratch needs = expr.Needs(region, *this);
  --depth_;
  visits_.emplace(&expr, Visit{{region.begin(), region.end()}, needs});
  return needs;
}

Scratch Survey::ToRead(const Expr& expr, const Region& region) {
  if (trace_ != nullptr) return Record(expr, region, false);
  if (expr.InPlace(region) != nullptr) return {};
  if (IsKeptWhole(expr) && ContiguousOffset(expr.shape(), region)) return {};
  return Scratch::Local(expr.BytesOf(region)) + ToEvaluate(expr, region);
}

Scratch Survey::ToReread(const Expr& expr, const Region& region) {
  if (trace_ != nullptr) return Record(expr, region, true);
  const bool is_kept = kept_ != nullptr && kept_->count(&expr) > 0;
  if (!is_kept && !expr.inputs().empty() && expr.AllInPlace() == nullptr) Share(expr, region);
  return ToRead(expr, region);
}

int64_t Survey::Block(int64_t length, int64_t granule) {
  while (useful_multiplier_ < kMaxMultiplier && useful_multiplier_ < CeilDiv(length, granule)) {
    useful_multiplier_ *= 2;
  }
  return BlockLength(length, granule);
}

void Survey::Share(const Expr& expr, const Region& region) {
  size_t& bytes = shared_[&expr];
  bytes = std::max(bytes, expr.BytesOf(region));
}

}  // namespace mxpool
