// One kernel for each sweep, in which the scores never leave the registers. A block owns its lines'
// results, so nothing is atomic.
#include "ops/families/loss/factors.cuh"
#include "ops/families/loss/own_lines.cuh"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {
namespace {

template <typename Lines, typename Visit>
__device__ __forceinline__ void ForEachScore(const Visit& visit) {
#pragma unroll
  for (int j = 0; j < Lines::kSeen; ++j) {
#pragma unroll
    for (int i = 0; i < Lines::kOwn; ++i) visit(i, j);
  }
}

// Replaces what a thread holds for the passing lines from `count` on.
template <typename Lines>
__device__ __forceinline__ void Pad(typename Lines::Scores& scores, int count, float padding) {
  if (count >= kPassing) return;
  ForEachScore<Lines>(
      [&](int i, int j) { scores[i][j] = Lines::SeenLine(j) < count ? scores[i][j] : padding; });
}

// What a block multiplies, and where the owned lines' sums go.
struct Unit {
  FloatLines own;
  int own_count;
  FloatLines passing;
  int passing_count;
  float* out;                    // null unless the sums are wanted as floats
  std::byte* rounded = nullptr;  // or else in the lines' own type
  const float* bound = nullptr;
  bool accumulates = false;
};

// The first sweep's rule. A block owns some rows, and sees one block of classes.
template <typename Lines>
class OfRows {
 public:
  using Task = RowSweep;
  using Scores = typename Lines::Scores;
  static constexpr int kOwn = Lines::kOwn;
  static constexpr int kLines = Lines::kWarps * Lines::kWarpLines;

  struct Terms {
    float bias[kPassing];
  };

  static int64_t Blocks(const Task& sweep) {
    return sweep.blocks() * CeilDiv<int64_t>(sweep.layer.rows, kLines);
  }

  // Blocks that run together see the same classes, which are then read from memory once.
  __device__ __forceinline__ OfRows(const Task& sweep, unsigned number) : sweep_(sweep) {
    const LayerPart& layer = sweep.layer;
    const auto [block, tile] = Divide(number, CeilDiv<int64_t>(layer.rows, kLines));
    first_row_ = tile * kLines;
    first_class_ = static_cast<int>(block * sweep.block_length);
    place_ = block * layer.rows + first_row_;
    unit = {layer.data.From(first_row_), AtMost(layer.rows - first_row_, kLines),
            layer.weight.From(first_class_),
            AtMost(layer.classes - first_class_, static_cast<int>(sweep.block_length)),
            sweep.weights != nullptr ? sweep.weights + place_ * layer.depth : nullptr};
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int64_t row = first_row_ + (Lines::OwnLine(i) < unit.own_count ? Lines::OwnLine(i) : 0);
      labels_[i] = static_cast<int>(layer.labels[row] - sweep.first_class - first_class_);
      facts_[i] = {sweep.mode == RowMode::kUniform ? 0 : -FLT_MAX, 0, 0};
      NoteBest(i, 0);
    }
  }

  __device__ __forceinline__ void Fetch(Terms& terms, int first) const {
    if (ThreadIndex() >= kPassing) return;
    const int line = first + ThreadIndex();
    const bool has_bias = sweep_.layer.bias != nullptr && line < unit.passing_count;
    if (has_bias)
      CopyAsync(true, &terms.bias[ThreadIndex()], sweep_.layer.bias + first_class_ + line);
    if (!has_bias) terms.bias[ThreadIndex()] = 0;
  }

  __device__ __forceinline__ void Take(Scores& scores, const Terms& terms, int first,
                                       Lines& lines) {
    const Softcap& cap = sweep_.layer.cap;
    if (sweep_.layer.bias != nullptr)
      ForEachScore<Lines>([&](int i, int j) { scores[i][j] += terms.bias[Lines::SeenLine(j)]; });
    if (cap.is_set()) ForEachScore<Lines>([&](int i, int j) { scores[i][j] = cap(scores[i][j]); });
    LeaveOut(scores, first);
    if (sweep_.mode == RowMode::kRanked) Rank(scores, first);
    const bool is_uniform = sweep_.mode == RowMode::kUniform;
    if (!is_uniform) Raise(scores, first, lines);
    float sums[kOwn] = {};
    if (cap.is_set()) {
      ForEachScore<Lines>([&](int i, int j) {
        float& score = scores[i][j];
        const float exp = is_uniform ? 1 : QuickExp(score - facts_[i].largest);
        sums[i] += !is_uniform ? exp : (score > -INFINITY ? score : 0);
        score = exp * cap.Slope(score);
      });
    } else {
      ForEachScore<Lines>([&](int i, int j) {
        sums[i] += scores[i][j] = QuickExp(scores[i][j] - facts_[i].largest);
      });
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i) facts_[i].others += sums[i];
  }

  __device__ __forceinline__ void Finish() const {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const float others = Lines::MergeGroup(facts_[i].others, Plus{});
      const int ahead = Lines::MergeGroup(facts_[i].ahead, Plus{});
      if (!Reports(i)) continue;
      BlockFacts& all = sweep_.facts[place_ + Lines::OwnLine(i)];
      all.largest = facts_[i].largest;
      all.others = others;
      all.ahead = ahead;
    }
  }

  Unit unit;

 private:
  // `others` and `ahead` are this lane's share.
  struct Facts {
    float largest;
    float others;
    int ahead;
  };

  __device__ __forceinline__ bool Reports(int i) const {
    return Lines::LeadsGroup() && Lines::OwnLine(i) < unit.own_count;
  }

  // It seldom changes, and so is not worth a register.
  __device__ __forceinline__ void NoteBest(int i, int line) const {
    if (Reports(i))
      sweep_.facts[place_ + Lines::OwnLine(i)].best =
          static_cast<int32_t>(sweep_.first_class + first_class_ + line);
  }

  // Labels and padding become -inf.
  __device__ __forceinline__ void LeaveOut(Scores& scores, int first) {
    Pad<Lines>(scores, unit.passing_count - first, -INFINITY);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const unsigned label = static_cast<unsigned>(labels_[i]) - first;
      if (label >= kPassing) continue;
#pragma unroll
      for (int j = 0; j < Lines::kSeen; ++j)
        scores[i][j] = Lines::SeenLine(j) == static_cast<int>(label) ? -INFINITY : scores[i][j];
    }
  }

  // A tie is ahead of the label only before it.
  __device__ __forceinline__ void Rank(const Scores& scores, int first) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const float own = Lines::OwnLine(i) < unit.own_count
                            ? sweep_.label_scores[first_row_ + Lines::OwnLine(i)]
                            : 0;
      const float above = std::nextafter(own, INFINITY);
#pragma unroll
      for (int j = 0; j < Lines::kSeen; ++j)
        facts_[i].ahead +=
            scores[i][j] >= (first + Lines::SeenLine(j) < labels_[i] ? own : above) ? 1 : 0;
    }
  }

  // A row's largest score seldom rises, so one vote usually spares the warp all shuffles.
  __device__ __forceinline__ void Raise(const Scores& scores, int first, Lines& lines) {
    bool rises = false;
    ForEachScore<Lines>([&](int i, int j) { rises |= scores[i][j] > facts_[i].largest; });
    if (!__any_sync(~0U, rises)) return;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      Facts& facts = facts_[i];
      float top = facts.largest;
#pragma unroll
      for (int j = 0; j < Lines::kSeen; ++j) top = std::fmax(top, scores[i][j]);
      top = Lines::MergeGroup(top, [](float a, float b) { return std::fmax(a, b); });
      int best = kPassing;
#pragma unroll
      for (int j = Lines::kSeen - 1; j >= 0; --j)
        best = scores[i][j] == top ? Lines::SeenLine(j) : best;
      best = Lines::MergeGroup(best, [](int a, int b) { return b < a ? b : a; });
      if (!(top > facts.largest)) continue;
      const float kept = QuickExp(facts.largest - top);
      facts = {top, facts.others * kept, facts.ahead};
      NoteBest(i, first + best);
      lines.VisitSums(i, [&](int /*column*/, float& a, float& b) {
        a *= kept;
        b *= kept;
      });
    }
  }

  const Task& sweep_;
  int first_class_;
  int64_t first_row_;
  int64_t place_;
  int labels_[kOwn];  // counted from this block's first class
  Facts facts_[kOwn];
};

// The second sweep's rule. A block owns some classes, and sees all of the pass's rows.
template <typename Lines>
class OfClasses {
 public:
  using Task = ClassSweep;
  static constexpr int kOwn = Lines::kOwn;
  static constexpr int kLines = Lines::kWarps * Lines::kWarpLines;

  struct Terms {
    Vector<float> rows[kPassing];
    int32_t labels[kPassing];
  };

  static int64_t Blocks(const Task& sweep) { return CeilDiv<int64_t>(sweep.layer.classes, kLines); }

  __device__ __forceinline__ OfClasses(const Task& sweep, unsigned number)
      : sweep_(sweep), first_(int64_t{number} * kLines) {
    const LayerPart& layer = sweep.layer;
    unit = {layer.weight.From(first_),
            AtMost(layer.classes - first_, kLines),
            layer.data,
            static_cast<int>(layer.rows),
            sweep.of_weight != nullptr ? sweep.of_weight + first_ * layer.depth : nullptr,
            sweep.rounded != nullptr
                ? sweep.rounded + first_ * layer.depth * sizeof(typename Lines::T)
                : nullptr,
            sweep.bound,
            sweep.accumulates};
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int64_t line = first_ + (Lines::OwnLine(i) < unit.own_count ? Lines::OwnLine(i) : 0);
      numbers_[i] = static_cast<int32_t>(sweep.numbers[line]);
      bias_[i] = layer.bias != nullptr ? layer.bias[line] : 0;
      of_bias_[i] = 0;
    }
  }

  __device__ __forceinline__ void Fetch(Terms& terms, int first) const {
    const int line = ThreadIndex() / 4;
    const int term = ThreadIndex() % 4;
#pragma unroll
    for (int row = line; row < kPassing; row += Lines::kWarps * kWarpLanes / 4) {
      const bool is_inside = first + row < unit.passing_count;
      CopyAsync(is_inside, &terms.rows[row].values[term],
                reinterpret_cast<const float*>(sweep_.terms + first + row) + term);
      CopyAsync(is_inside && term == 0, &terms.labels[row], sweep_.layer.labels + first + row);
    }
  }

  __device__ __forceinline__ void Take(typename Lines::Scores& scores, const Terms& terms,
                                       int first, Lines& /*lines*/) {
    const Softcap& cap = sweep_.layer.cap;
    const auto gradient = [&](int i, int j, float score) {
      const Vector<float> row = terms.rows[Lines::SeenLine(j)];
      return GradientOf(score, row, terms.labels[Lines::SeenLine(j)] == numbers_[i]);
    };
    if (cap.is_set()) {
      ForEachScore<Lines>([&](int i, int j) {
        const float capped = cap(scores[i][j] + bias_[i]);
        scores[i][j] = gradient(i, j, capped) * cap.Slope(capped);
      });
    } else {
      ForEachScore<Lines>(
          [&](int i, int j) { scores[i][j] = gradient(i, j, scores[i][j] + bias_[i]); });
    }
    Pad<Lines>(scores, unit.passing_count - first, 0);
    if (sweep_.of_bias != nullptr)
      ForEachScore<Lines>([&](int i, int j) { of_bias_[i] += scores[i][j]; });
  }

  __device__ __forceinline__ void Finish() const {
    if (sweep_.of_bias == nullptr) return;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const float sum = Lines::MergeGroup(of_bias_[i], Plus{});
      if (!Lines::LeadsGroup() || Lines::OwnLine(i) >= unit.own_count) continue;
      float& out = sweep_.of_bias[first_ + Lines::OwnLine(i)];
      out = sweep_.accumulates ? out + sum : sum;
    }
  }

  Unit unit;

 private:
  const Task& sweep_;
  int64_t first_;
  int32_t numbers_[kOwn];
  float bias_[kOwn];
  float of_bias_[kOwn];
};

template <typename Lines, typename Rule>
struct FusedSweep {
  using T = typename Lines::T;
  static constexpr int kThreads = Lines::kWarps * kWarpLanes;
  static constexpr int kBlocksPerSm = 2;

  struct Stage {
    SharedTile<T, kPassing, Lines::kDepth> lines;
    typename Rule::Terms terms;
  };
  struct Shared {
    SharedTile<T, Rule::kLines, Lines::kDepth> own;
    Stage stages[2];
  };

  typename Rule::Task task;

  __device__ __forceinline__ void operator()(unsigned block) const {
    auto& shared = *reinterpret_cast<Shared*>(DynamicShared());
    const int depth = static_cast<int>(task.layer.depth);
    Rule rule(task, block);
    const Unit& unit = rule.unit;
    // As a vote, so that the compiler knows that no warp parts over it.
    const bool has_lines = __any_sync(~0U, WarpIndex() * Lines::kWarpLines < unit.own_count) != 0;
    const float lift = LiftFor<T>(unit.bound);
    Lines lines;
    shared.own.template Fetch<kThreads>(reinterpret_cast<const T*>(unit.own.values), depth,
                                        unit.own_count, depth);
    for (int first = -kPassing, next = 0; first < unit.passing_count;
         first += kPassing, next ^= 1) {
      if (first >= 0) AwaitCopies();
      __syncthreads();
      if (const int later = first + kPassing; later < unit.passing_count) {
        shared.stages[next].lines.template Fetch<kThreads>(
            reinterpret_cast<const T*>(unit.passing.values) + later * depth, depth,
            unit.passing_count - later, depth);
        rule.Fetch(shared.stages[next].terms, later);
      }
      if (first < 0 || !has_lines) continue;
      const Stage& stage = shared.stages[1 - next];
      typename Lines::Scores scores;
      Lines::Score(shared.own, stage.lines, depth, scores);
      rule.Take(scores, stage.terms, first, lines);
      if (unit.out == nullptr && unit.rounded == nullptr) continue;
      if constexpr (std::is_same_v<T, Half>)
        ForEachScore<Lines>([&](int i, int j) { scores[i][j] *= lift; });
      lines.Add(stage.lines, scores);
    }
    if (!has_lines) return;
    rule.Finish();
    if (unit.out != nullptr || unit.rounded != nullptr) Store(lines, unit, 1 / lift, shared);
  }

  // A warp's sums pass through the shared memory of its own lines, and so leave in order.
  __device__ __forceinline__ void Store(Lines& lines, const Unit& unit, float drop,
                                        Shared& shared) const {
    using Staging = Staged<Lines::kGroups, Lines::kDepth>;
    static_assert(sizeof(Staging) <= Lines::kWarpLines * sizeof(shared.own.lines[0]));
    const int top = WarpIndex() * Lines::kWarpLines;
    auto& staged = *reinterpret_cast<Staging*>(shared.own.lines[top]);
    const int depth = static_cast<int>(task.layer.depth);
#pragma unroll
    for (int i = 0; i < Lines::kOwn; ++i) {
      __syncwarp();
      lines.VisitSums(
          i, [&](int column, float& a, float& b) { staged.Put(Lines::Group(), column, a, b); });
      __syncwarp();
      const int first = top + i * Lines::kGroups;
      const auto place = [&](int line, int column) { return (first + line) * depth + column; };
      staged.ForEach(
          unit.own_count - first, depth,
          [&](int line, int column) {
            return unit.accumulates ? unit.out[place(line, column)] : -0.0F;
          },
          [&](int line, int column, float lifted, float earlier) {
            if (kIsNarrowFloat<T> && unit.rounded != nullptr) {
              reinterpret_cast<T*>(unit.rounded)[place(line, column)] = RoundedTo<T>(lifted * drop);
            } else {
              unit.out[place(line, column)] = earlier + lifted * drop;
            }
          });
    }
  }
};

template <template <typename> typename Rule, typename Lines, typename Task>
void LaunchFused(Stream& stream, const Task& task) {
  LaunchWithShared(stream, Rule<Lines>::Blocks(task), FusedSweep<Lines, Rule<Lines>>{task});
}

template <template <typename> typename Rule, typename Task>
void Fuse(Stream& stream, const Task& task) {
  const int64_t depth = task.layer.depth;
  if (task.layer.dtype == DType::kFloat32) {
    if (depth <= 64) return LaunchFused<Rule, OwnFloats<64>>(stream, task);
    return LaunchFused<Rule, OwnFloats<128>>(stream, task);
  }
  VisitNarrow(task.layer.data.format, [&](auto zero) {
    using T = decltype(zero);
    if (depth <= 64) return LaunchFused<Rule, OwnSquares<T, 64>>(stream, task);
    if (depth <= 128) return LaunchFused<Rule, OwnSquares<T, 128>>(stream, task);
    LaunchFused<Rule, OwnSquares<T, 256>>(stream, task);
  });
}

}  // namespace

void FuseRowsOnGpu(Stream& stream, const RowSweep& sweep) { Fuse<OfRows>(stream, sweep); }

void FuseClassesOnGpu(Stream& stream, const ClassSweep& sweep) {
  for (int64_t first = 0; first < sweep.layer.rows; first += kLongestPass)
    Fuse<OfClasses>(stream, sweep.Rows(first, std::min(kLongestPass, sweep.layer.rows - first)));
}

}  // namespace mxpool
