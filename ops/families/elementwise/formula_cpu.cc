#include "ops/families/elementwise/formula_cpu.h"

#include <algorithm>
#include <cstring>

#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/elementwise/formula_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The first line has `ahead` values left. May write up to a vector past `count`.
template <typename Word>
void CopyLinesOf(const std::byte* values, int64_t stride, const Formula::Jump& jump, int64_t ahead,
                 std::byte* packed, int64_t count) {
  const hn::ScalableTag<Word> words;
  constexpr int64_t kWords = hn::MaxLanes(words);
  const int64_t period = jump.period;
  const int64_t distance = jump.distance;
  const auto* from = reinterpret_cast<const Word*>(values);
  auto* out = reinterpret_cast<Word*>(packed);
  const auto for_each_line = [&](int64_t end, const auto& copy) HWY_ATTR {
    for (int64_t done = 0, offset = 0, part = ahead; done < end; done += part, part = period) {
      copy(from + offset, out + done, std::min(part, end - done));
      offset += part * stride + distance;
    }
  };
  if (stride == 0) {
    return for_each_line(count, [&](const Word* line, Word* to, int64_t length) HWY_ATTR {
      Word word;
      std::memcpy(&word, line, sizeof(Word));
      for (int64_t i = 0; i < length; i += kWords) hn::StoreU(hn::Set(words, word), words, to + i);
    });
  }
  // Where every line is the same one, the copies so far are doubled.
  const bool repeats = period * stride + distance == 0;
  int64_t done = repeats ? std::min(count, ahead + period) : count;
  for_each_line(done, [&](const Word* line, Word* to, int64_t length) HWY_ATTR {
    if (stride == 1 && length >= kWords) {
      for (int64_t i = 0; i + kWords < length; i += kWords)
        hn::StoreU(hn::LoadU(words, line + i), words, to + i);
      hn::StoreU(hn::LoadU(words, line + length - kWords), words, to + length - kWords);
    } else {
      for (int64_t i = 0; i < length; ++i) std::memcpy(to + i, line + i * stride, sizeof(Word));
    }
  });
  for (int64_t more = 0; done < count; done += more) {
    more = std::min(done - ahead, count - done);
    std::memcpy(out + done, out + ahead, more * sizeof(Word));
  }
}

}  // namespace

// Copies `count` values of `size` bytes from lines that end in a jump.
void CopyLines(const std::byte* values, int64_t size, int64_t stride, const Formula::Jump& jump,
               int64_t ahead, std::byte* out, int64_t count) {
  switch (size) {
    case 1: return CopyLinesOf<uint8_t>(values, stride, jump, ahead, out, count);
    case 2: return CopyLinesOf<uint16_t>(values, stride, jump, ahead, out, count);
    case 4: return CopyLinesOf<uint32_t>(values, stride, jump, ahead, out, count);
    default: return CopyLinesOf<uint64_t>(values, stride, jump, ahead, out, count);
  }
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(CopyLines);

namespace {

// The processor's prefetcher stops at the end of each page. This starts it on the next.
void PrefetchPageAfter(const std::byte* end) {
  constexpr uintptr_t kPage = 4096;
  constexpr uintptr_t kLine = 64;
  const uintptr_t page = RoundUp(AddressOf(end) + kPage / 2, kPage);
  for (uintptr_t line = 0; line < 4; ++line)
    hwy::Prefetch(static_cast<const std::byte*>(PointerTo(page + line * kLine)));
}

}  // namespace

FormulaRuns::FormulaRuns(const Formula& formula) : formula_(formula), longest_(Longest(formula)) {
  for (int i = 0; i < formula.num_steps; ++i) {
    const Formula::Step& step = formula.steps[i];
    if (step.action == Formula::Action::kMap) kernels_[i] = MapKernel(step.function, step.dtype);
    if (step.action == Formula::Action::kCast) kernels_[i] = CastKernel(step.from, step.dtype);
  }
}

int64_t FormulaRuns::LongestAt(int64_t first) const {
  const Formula::Leaf& leaf = formula_.leaves[0];
  if (formula_.num_steps > 1 || leaf.stride != 1) return longest_;
  if (leaf.end_jump == 0) return INT64_MAX;
  const Formula::Jump& jump = formula_.jumps[0];
  return std::max(longest_, (jump.TimesBefore(first) + 1) * jump.period - first);
}

const std::byte* FormulaRuns::Compute(int64_t first, int64_t count, std::byte* out) {
  const std::byte* values[Formula::kRegisters + 1] = {};
  leaf_ = nullptr;
  for (int i = 0; i < formula_.num_steps; ++i) {
    const Formula::Step& step = formula_.steps[i];
    if (step.action == Formula::Action::kLoad) {
      values[step.result] = Load(step, first, count);
      continue;
    }
    if (step.a == Formula::kScalar || step.b == Formula::kScalar)
      values[Formula::kScalar] = Spread(step, count);
    std::byte* result =
        out != nullptr && i + 1 == formula_.num_steps ? out : registers_[step.result];
    kernels_[i](values[step.a], values[step.b], result, count);
    values[step.result] = result;
  }
  return values[formula_.last().result];
}

// Values that lie side by side are read where they are.
const std::byte* FormulaRuns::Load(const Formula::Step& step, int64_t first, int64_t count) {
  const Formula::Leaf& leaf = formula_.leaves[step.a];
  const Formula::Jump* jumps = formula_.jumps + leaf.first_jump;
  const int num_jumps = leaf.end_jump - leaf.first_jump;
  const auto size = static_cast<int64_t>(SizeOf(step.dtype));
  for (int64_t done = 0; done < count;) {
    const int64_t place = first + done;
    uint64_t offset = static_cast<uint64_t>(place) * leaf.stride;
    int64_t ahead[2] = {count - done, count - done};  // until the first two jumps
    for (int i = 0; i < num_jumps; ++i) {
      const int64_t times = jumps[i].TimesBefore(place);
      offset += static_cast<uint64_t>(times) * jumps[i].distance;
      if (i < 2) ahead[i] = std::min(ahead[i], (times + 1) * jumps[i].period - place);
    }
    const std::byte* values = leaf.values + static_cast<int64_t>(offset) * size;
    if (leaf.stride == 1 && ahead[0] == count) {
      if (count == longest_) PrefetchPageAfter(values + count * size);
      if (leaf_ == nullptr) {
        leaf_ = values;
        leaf_size_ = size;
      }
      return values;
    }
    const auto copy = HWY_DYNAMIC_DISPATCH(CopyLines);
    copy(values, size, leaf.stride, num_jumps > 0 ? jumps[0] : Formula::Jump{}, ahead[0],
         registers_[step.result] + done * size, ahead[1]);
    done += ahead[1];
  }
  return registers_[step.result];
}

const std::byte* FormulaRuns::Spread(const Formula::Step& step, int64_t count) {
  std::byte* out = registers_[Formula::kScalar];
  if (spread_for_ == &step && spread_count_ >= count) return out;
  spread_for_ = &step;
  spread_count_ = count;
  VisitComputeType(step.dtype, [&](auto zero) {
    const auto scalar = step.scalar.As<decltype(zero)>();
    const auto copy = HWY_DYNAMIC_DISPATCH(CopyLines);
    copy(reinterpret_cast<const std::byte*>(&scalar), sizeof(scalar), 0, {}, count, out, count);
  });
  return out;
}

void RunFormulaOnCpu(const Formula& formula, std::byte* out, int64_t count) {
  const size_t size = SizeOf(formula.last().dtype);
  ParallelFor(count, kForEachGrain, [&](int64_t begin, int64_t end) {
    FormulaRuns runs(formula);
    for (int64_t first = begin; first < end; first += runs.longest())
      runs.Compute(first, std::min(runs.longest(), end - first), out + first * size);
  });
}

}  // namespace mxpool
#endif
