// The two products of a unit of the loss's work on the CPU. The owned lines lie across the lanes,
// so the passing ones are never transposed, and nothing is ever summed across a vector.
// Included once for each vector target.
#if defined(MXPOOL_OWN_LINES_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_OWN_LINES_CPU_INL_H_
#undef MXPOOL_OWN_LINES_CPU_INL_H_
#else
#define MXPOOL_OWN_LINES_CPU_INL_H_
#endif

#include "ops/families/elementwise/vector_math-inl.h"
#include "ops/families/linear/narrow_cpu-inl.h"
#include "ops/families/loss/loss_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

// How many lines pass at a time. Their scores stay in the first cache.
constexpr int kPassing = 72;

// Prefetches the lines that pass next, a few bytes at each step of the products. All at once they
// would stall the processor.
struct Lookahead {
  uintptr_t next;
  uintptr_t pace;
};

// Some words of each of a few lines, times a panel. The results go to rows of kOwnLines floats.
struct PanelTask {
  const float* left;
  int64_t line_stride, step_stride, steps;
  const float* panel;
  int64_t panel_stride;
  float* out;
  const float* kept;  // each lane's factor for what `out` holds, or null to overwrite that
  Lookahead* ahead;
};

template <typename Step, int kRows, int kVectors>
HWY_NOINLINE void RunTiles(const PanelTask& given, int64_t first, int64_t end) {
  const PanelTask task = given;
  Lookahead ahead = *task.ahead;
  const auto prefetch = [&] {
    __builtin_prefetch(PointerTo(ahead.next), 0, 2);
    ahead.next += ahead.pace;
  };
  for (int64_t line = first; line < end; line += kRows) {
    Floats sums[kRows][kVectors];
    SumTile<Step>(task.left + line * task.line_stride, task.line_stride, task.step_stride,
                  task.steps, task.panel, task.panel_stride, sums, prefetch);
    float* out = task.out + line * kOwnLines;
    if (task.kept != nullptr) {
      MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Floats kept = hn::Load(kFloats, task.kept + v * kLanes);
        MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
            hn::MulAdd(hn::Load(kFloats, out + r * kOwnLines + v * kLanes), kept, sums[r][v]);
      }
    }
    StoreTile<float>(sums, out, kOwnLines);
  }
  task.ahead->next = ahead.next;
}

template <typename Step, int kVectors>
HWY_INLINE void RunPanel(const PanelTask& task, int64_t lines) {
  constexpr int kRows = ProductPart::kTileRows;
  const int64_t whole = RoundDown<int64_t>(lines, kRows);
  const int64_t most = whole + RoundDown<int64_t>(lines - whole, 4);
  if (whole > 0) RunTiles<Step, kRows, kVectors>(task, 0, whole);
  if (most > whole) RunTiles<Step, 4, kVectors>(task, whole, most);
  if (lines > most) RunTiles<Step, 1, kVectors>(task, most, lines);
}

template <typename Step>
class OwnLines {
 public:
  // `scratch` has 2 * depth * kOwnLines floats.
  OwnLines(const FloatLines& lines, int count, int64_t depth, float* scratch)
      : count_(count), depth_(depth), panels_(scratch), sums_(scratch + depth * kOwnLines) {
    ProductTask task{DType::kFloat32, 1, 0,      count, depth, nullptr, 0, lines.values, 0,
                     lines.stride,    1, nullptr};
    task.right_format = lines.format;
    for (int first = 0; first < count; first += kWidth) {
      const int own = std::min(count - first, kWidth);
      PackPanel(task, 0, first, own, panels_ + first * depth);
      PanelToWords<Step>(panels_ + first * depth, kWidth, depth, PackedWidth<float>(own));
      width_ = first + PackedWidth<float>(own);
    }
    std::fill_n(ones_, kOwnLines, 1);
  }

  // The lanes of `scores` that are in use, with some padding.
  int width() const { return width_; }

  // Fills `count` rows of `scores`, with the bits of Product.
  HWY_INLINE void Score(const FloatLines& passing, int count) {
    constexpr int64_t kRows = ProductPart::kTileRows;
    // Both products take a step for each word of a tile's lines and each panel.
    const int64_t word = SizeOf(passing.format) * (kIsPaired<Step> ? 2 : 1);
    ahead_ = {AddressOf(passing.values) + count * passing.stride * SizeOf(passing.format),
              static_cast<uintptr_t>(CeilDiv<int64_t>(kRows * word, 2 * CeilDiv(count_, kWidth)))};
    const int64_t group = IsPlain(passing) ? count : kRows;
    for (int64_t k = 0; k < depth_; k += kChainLength) {
      const int64_t steps = std::min(kChainLength, depth_ - k);
      PanelTask task{words_,
                     kChainLength,
                     1,
                     WordsOf<Step>(steps),
                     panels_ + WordsOf<Step>(k) * kWidth,
                     kWidth,
                     nullptr,
                     k > 0 ? ones_ : nullptr,
                     &ahead_};
      for (int64_t line = 0; line < count; line += group) {
        const int64_t lines = std::min(group, count - line);
        if (IsPlain(passing)) {
          task.left = reinterpret_cast<const float*>(passing.From(line, k).values);
          task.line_stride = passing.stride;
        } else {
          WordsAlong<Step>(passing.From(line, k), lines, steps, words_, kChainLength);
        }
        task.out = scores[line];
        Run(task, lines, depth_);
      }
    }
  }

  // Adds the passing lines to each owned line's sum, times the factors that are now in `scores`.
  // `kept` first scales the sums, unless it is null.
  HWY_INLINE void Add(const FloatLines& passing, int count, const float* kept) {
    PanelToWords<Step>(scores[0], kOwnLines, count, width_);
    if (kept == nullptr) kept = ones_;
    PanelTask task{words_,    1,         kStrip,  WordsOf<Step>(count),
                   scores[0], kOwnLines, nullptr, has_sums_ ? kept : nullptr,
                   &ahead_};
    has_sums_ = true;
    const bool is_in_place = IsPlain(passing) && std::abs(passing.stride) <= kLongestInPlace;
    const int64_t strip = is_in_place ? depth_ : kStrip;
    for (int64_t k = 0; k < depth_; k += strip) {
      const int64_t columns = std::min(strip, depth_ - k);
      if (is_in_place) {
        task.left = reinterpret_cast<const float*>(passing.From(0, k).values);
        task.step_stride = passing.stride;
      } else {
        WordsAcross<Step>(passing.From(0, k), count, columns, words_, kStrip);
      }
      task.out = sums_ + k * kOwnLines;
      Run(task, columns, 1);
    }
  }

  // Writes each owned line's sum as a row of `out`.
  HWY_INLINE void Store(float* out) const {
    int lines = 0;
    int64_t columns = 0;
#if HWY_TARGET != HWY_SCALAR
    lines = RoundDown(count_, 4);
    columns = RoundDown<int64_t>(depth_, kLanes);
    for (int64_t k = 0; k < columns; k += kLanes) {
      for (int line = 0; line < lines; line += 4) {
        Floats quads[4];
        MXPOOL_UNROLL for (int i = 0; i < 4; ++i) quads[i] =
            LoadQuads(kFloats, sums_ + (k + i) * kOwnLines + line, 4 * kOwnLines);
        TransposeQuads(kFloats, quads);
        MXPOOL_UNROLL for (int i = 0; i < 4; ++i)
            hn::StoreU(quads[i], kFloats, out + (line + i) * depth_ + k);
      }
    }
#endif
    for (int line = 0; line < count_; ++line) {
      for (int64_t k = line < lines ? columns : 0; k < depth_; ++k)
        out[line * depth_ + k] = sums_[k * kOwnLines + line];
    }
  }

  alignas(64) float scores[kPassing][kOwnLines];

 private:
  static constexpr int kWidth = kPanelWidth<float>;
  // A whole number of tiles and of vectors.
  static constexpr int64_t kStrip = 48;
  // The columns of longer lines may all fall in a few sets of the cache.
  static constexpr int64_t kLongestInPlace = 96;

  static bool IsPlain(const FloatLines& lines) {
    return lines.format == FloatFormat::kFloat32 && AddressOf(lines.values) % sizeof(float) == 0;
  }

  // Runs the task for each panel. They lie kWidth * `spacing` floats apart.
  HWY_INLINE void Run(PanelTask task, int64_t lines, int64_t spacing) const {
    for (int first = 0; first < count_; first += kWidth) {
      if (count_ - first > kLanes) {
        RunPanel<Step, kTileVectors>(task, lines);
      } else {
        RunPanel<Step, 1>(task, lines);
      }
      task.panel += kWidth * spacing;
      task.out += kWidth;
      if (task.kept != nullptr) task.kept += kWidth;
    }
  }

  alignas(64) float words_[kPassing * kStrip];
  alignas(64) float ones_[kOwnLines];
  int count_;
  int width_ = 0;
  int64_t depth_;
  float* panels_;
  float* sums_;  // (depth, kOwnLines)
  bool has_sums_ = false;
  Lookahead ahead_{};

  static_assert(kPassing * kStrip >= ProductPart::kTileRows * kChainLength);
};

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
