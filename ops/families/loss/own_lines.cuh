// The two products of a block of the loss's work on a GPU, in two kinds of arithmetic. The owned
// lines stay in shared memory, and their sums in registers. At each step kPassing lines pass.
//
// A thread holds the scores of kOwn owned lines by kSeen passing ones. The lanes that share its
// owned lines are its group, and together they see every passing line.
#pragma once

#include "ops/families/linear/tensor_cores.cuh"

namespace mxpool {

constexpr int kPassing = 32;

// On tensor cores. A square of scores is already laid out as the second product's operand.
template <typename Value, int kMostDepth>
class OwnSquares {
 public:
  using T = Value;
  static constexpr int kDepth = kMostDepth;
  static constexpr int kSquares = kDepth <= 64 ? 2 : 1;  // more would not fit the registers
  static constexpr int kWarps = kDepth <= 128 ? 4 : 3;
  static constexpr int kWarpLines = kSquares * kSquare;
  static constexpr int kGroups = 8;
  static constexpr int kOwn = 2 * kSquares;
  static constexpr int kSeen = 4 * kPassing / kSquare;
  using Scores = float[kOwn][kSeen];

  __device__ __forceinline__ static int Group() { return SquareOfSums::Row(0); }
  __device__ __forceinline__ static int OwnLine(int i) {
    return WarpIndex() * kWarpLines + i * kGroups + Group();
  }
  __device__ __forceinline__ static int SeenLine(int j) {
    return j / 4 * kSquare + SquareOfSums::Column(j % 4);
  }
  __device__ __forceinline__ static bool LeadsGroup() { return LaneIndex() % 4 == 0; }
  template <typename V, typename Merge>
  __device__ __forceinline__ static V MergeGroup(V value, const Merge& merge) {
    return MergeLanes(value, 1, 4, merge);
  }

  template <typename Own, typename Passing>
  __device__ __forceinline__ static void Score(const Own& own, const Passing& passing,
                                               int /*depth*/, Scores& scores) {
    SquareOfSums squares[kSquares][kPassing / kSquare] = {};
#pragma unroll 4
    for (int k = 0; k < kDepth; k += kSquare) {
      const uint4 first = SquareAlong(passing, 0, k);
      const uint4 second = SquareAlong(passing, kSquare, k);
#pragma unroll
      for (int r = 0; r < kSquares; ++r) {
        const uint4 rows = SquareAlong(own, WarpIndex() * kWarpLines + r * kSquare, k);
        squares[r][0].template AddProduct<T>(rows, first);
        squares[r][1].template AddProduct<T>(rows, second);
      }
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
#pragma unroll
      for (int j = 0; j < kSeen; ++j) scores[i][j] = squares[i / 2][j / 4].At(i % 2, j % 4);
    }
  }

  template <typename Passing>
  __device__ __forceinline__ void Add(const Passing& passing, const Scores& factors) {
#pragma unroll
    for (int line = 0; line < kPassing; line += kSquare) {
      uint4 rows[kSquares];
#pragma unroll
      for (int r = 0; r < kSquares; ++r) {
        SquareOfSums square;
#pragma unroll
        for (int at = 0; at < 8; ++at)
          square.At(at / 4, at % 4) = factors[2 * r + at / 4][line / 4 + at % 4];
        rows[r] = square.AsOperand<T>();
      }
#pragma unroll
      for (int k = 0; k < kDepth; k += kSquare) {
        const uint4 columns = SquareAcross(passing, k, line);
#pragma unroll
        for (int r = 0; r < kSquares; ++r)
          sums_[r][k / kSquare].template AddProduct<T>(rows[r], columns);
      }
    }
  }

  // Calls visit(column, first, second) for each two neighbours that this thread has of a line's
  // sum.
  template <typename Visit>
  __device__ __forceinline__ void VisitSums(int i, const Visit& visit) {
#pragma unroll
    for (int j = 0; j < 4 * kDepth / kSquare; j += 2) {
      SquareOfSums& square = sums_[i / 2][j / 4];
      visit(SeenLine(j), square.At(i % 2, j % 4), square.At(i % 2, j % 4 + 1));
    }
  }

 private:
  SquareOfSums sums_[kSquares][kDepth / kSquare] = {};
};

// By multiply-adds, in the order of Product. A group's lanes each sum an eighth of the depth, and
// get each other's factors by shuffles.
template <int kMostDepth>
class OwnFloats {
 public:
  using T = float;
  static constexpr int kDepth = kMostDepth;
  static constexpr int kMembers = 8;
  static constexpr int kWarps = kDepth <= 64 ? 4 : 3;
  static constexpr int kOwn = 512 / kDepth;
  static constexpr int kSeen = kPassing / kMembers;
  static constexpr int kGroups = kWarpLanes / kMembers;
  static constexpr int kWarpLines = kOwn * kGroups;
  using Scores = float[kOwn][kSeen];

  __device__ __forceinline__ static int Group() { return LaneIndex() / 16 * 2 + LaneIndex() % 2; }
  __device__ __forceinline__ static int OwnLine(int i) {
    return WarpIndex() * kWarpLines + i * kGroups + Group();
  }
  __device__ __forceinline__ static int SeenLine(int j) { return j * kMembers + Member(); }
  __device__ __forceinline__ static bool LeadsGroup() { return Member() == 0; }
  template <typename V, typename Merge>
  __device__ __forceinline__ static V MergeGroup(V value, const Merge& merge) {
    return MergeLanes(value, 2, 2 * kMembers, merge);
  }

  template <typename Own, typename Passing>
  __device__ __forceinline__ static void Score(const Own& own, const Passing& passing, int depth,
                                               Scores& scores) {
#pragma unroll
    for (int at = 0; at < kOwn * kSeen; ++at) scores[at / kSeen][at % kSeen] = 0;
#pragma unroll 2
    for (int vector = 0; vector * kWide < depth; ++vector) {
      Vector<float> seen[kSeen];
#pragma unroll
      for (int j = 0; j < kSeen; ++j) seen[j] = passing.lines[SeenLine(j)][vector];
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        const Vector<float> line = own.lines[OwnLine(i)][vector];
#pragma unroll
        for (int at = 0; at < kWide * kSeen; ++at) {
          float& score = scores[i][at % kSeen];
          score = std::fma(line.values[at / kSeen], seen[at % kSeen].values[at / kSeen], score);
        }
      }
    }
  }

  template <typename Passing>
  __device__ __forceinline__ void Add(const Passing& passing, const Scores& factors) {
#pragma unroll 1
    for (int member = 0; member < kMembers; ++member) {
      const int lane = LaneIndex() + 2 * (member - Member());
#pragma unroll
      for (int j = 0; j < kSeen; ++j) {
        Vector<float> line[kVectors];
#pragma unroll
        for (int v = 0; v < kVectors; ++v)
          line[v] = passing.lines[j * kMembers + member][v * kMembers + Member()];
#pragma unroll
        for (int i = 0; i < kOwn; ++i) {
          const float factor = __shfl_sync(~0U, factors[i][j], lane);
#pragma unroll
          for (int k = 0; k < kVectors * kWide; ++k)
            sums_[i][k] = std::fma(factor, line[k / kWide].values[k % kWide], sums_[i][k]);
        }
      }
    }
  }

  template <typename Visit>
  __device__ __forceinline__ void VisitSums(int i, const Visit& visit) {
#pragma unroll
    for (int k = 0; k < kVectors * kWide; k += 2)
      visit((k / kWide * kMembers + Member()) * kWide + k % kWide, sums_[i][k], sums_[i][k + 1]);
  }

 private:
  static constexpr int kWide = Vector<float>::kSize;
  static constexpr int kVectors = kDepth / kWide / kMembers;

  // Groups alternate lanes, for the reason that a Team's do.
  __device__ __forceinline__ static int Member() { return LaneIndex() / 2 % kMembers; }

  float sums_[kOwn][kVectors * kWide] = {};
};

}  // namespace mxpool
