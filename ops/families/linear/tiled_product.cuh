// The GPU's product of many rows and many columns. Results go, still in registers, to a sink:
//
//   sink.Take(row, first column, values, count)
//
// A whole Team calls Take with its group of `count` columns, where `count` is 0 for a row of
// padding.
#pragma once

#include <cmath>

#include "ops/families/linear/product_operands.cuh"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/ptx.cuh"

namespace mxpool {

// kSteps of the depth of one operand's tile, in shared memory. A thread multiplies kOwn lines, 16
// apart, and those lie side by side here so that it reads them as vectors.
template <typename T, int kOwn>
struct TileStage {
  static constexpr int kLines = Team::kMembers * kOwn;
  static constexpr int kSteps = 64 / sizeof(T);
  static constexpr int kWide = Vector<T>::kSize;

  static constexpr int kPitch = kLines + kWide;  // the spare vector avoids bank conflicts

  alignas(16) T values[kSteps * kPitch];

  MXPOOL_HOST_DEVICE static constexpr int Place(int k, int owner, int own) {
    return k * kPitch + (own / kWide * Team::kMembers + owner) * kWide + own % kWide;
  }

  // Walks a thread's share of the operand along the depth. A warp reads whole 32-byte sectors,
  // whichever way the operand lies.
  class Fetcher {
   public:
    __device__ __forceinline__ Fetcher(const Lines<T>& tile, int lines) {
      const int first = WarpIndex() * kPerThread;
      const int line = tile.depth_stride == 1
                           ? first % Team::kMembers +
                                 (first / Team::kMembers * 4 + LaneIndex() / 8) * Team::kMembers
                           : ThreadIndex() % kLines;
      const int k = FirstStep(tile);
      source_ = tile.At(line, k);
      place_ = Place(k, line % Team::kMembers, line / Team::kMembers);
      lines_left_ = lines - line;
    }

    // Starts copying the next kSteps into `stage`. Only the strides of `operand` are used. `steps`
    // is what is left of the depth.
    __device__ __forceinline__ void Next(const Lines<T>& operand, int steps, TileStage& stage) {
      T* target = stage.values + place_;
      const T* source = source_;
      steps -= FirstStep(operand);
      if (operand.depth_stride == 1) {
#pragma unroll
        for (int i = 0; i < kPerThread; ++i, source += operand.line_stride) {
#pragma unroll
          for (int k = 0; k < kSteps; k += 8) {
            CopyAsync(i < lines_left_ && k < steps, target + Place(k, i, 0), source + k);
          }
        }
      } else {
        constexpr int kApart = kBlockThreads / kLines;
#pragma unroll
        for (int k = 0; k < kSteps; k += kApart, source += kApart * operand.depth_stride) {
          CopyAsync(lines_left_ > 0 && k < steps, target + Place(k, 0, 0), source);
        }
      }
      source_ += kSteps * operand.depth_stride;
    }

   private:
    static constexpr int kPerThread = kOwn / 2;  // lines, if they lie along the depth

    __device__ __forceinline__ static int FirstStep(const Lines<T>& operand) {
      return operand.depth_stride == 1 ? threadIdx.x % 8 : threadIdx.x / kLines;
    }

    const T* source_;
    int place_;
    int lines_left_;
  };

  __device__ __forceinline__ void Read(int k, int owner, T (&own)[kOwn]) const {
#pragma unroll
    for (int i = 0; i < kOwn / kWide; ++i) {
      const auto vector = *reinterpret_cast<const Vector<T>*>(values + Place(k, owner, i * kWide));
#pragma unroll
      for (int j = 0; j < kWide; ++j) own[i * kWide + j] = vector.values[j];
    }
  }
};

// How much of the depth a thread block computes. With kSlice it is one slice, and the sink's row
// numbers continue from slice to slice. Otherwise it is the whole depth of a single matrix, which
// is one chain (kOnlyChain) or several (kAllChains).
enum class Share { kSlice, kOnlyChain, kAllChains };

// A thread holds kRows by kColumns sums.
template <typename T, int kRows, int kColumns, typename Sink, Share kShare = Share::kSlice>
struct TiledProduct {
  using LeftStage = TileStage<T, kRows>;
  using RightStage = TileStage<T, kColumns>;
  using Sums = T[kRows][kColumns];
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 2;
  static constexpr int kSteps = LeftStage::kSteps;
  static constexpr bool kSlices = kShare == Share::kSlice;
  static constexpr bool kAddsChains = kShare == Share::kAllChains;

  struct Stage {
    LeftStage left;
    RightStage right;
  };

  ProductTask task;
  Sink sink;
  // A launch has fewer than 2^31 blocks, and 32-bit numbers leave more registers to the sums.
  unsigned row_tiles = CeilDiv<int64_t>(task.rows, LeftStage::kLines);
  unsigned column_tiles = CeilDiv<int64_t>(task.columns, RightStage::kLines);

  void Launch(Stream& stream) const {
    const int64_t slices = kSlices ? task.batch * task.chains() : 1;
    LaunchBlocks(stream, slices * row_tiles * column_tiles, *this);
  }

  // Blocks that follow each other share their columns, which are then read from memory once.
  __device__ __forceinline__ void operator()(unsigned block) const {
    const unsigned slice = kSlices ? block / row_tiles / column_tiles : 0;
    const int64_t first_row = int64_t{block % row_tiles} * LeftStage::kLines;
    const int64_t first_column =
        int64_t{block / row_tiles - slice * column_tiles} * RightStage::kLines;
    const int rows = AtMost(task.rows - first_row, LeftStage::kLines);
    const int columns = AtMost(task.columns - first_column, RightStage::kLines);
    const Operands<T> operands =
        kSlices ? Operands<T>::OfSlice(task, slice) : Operands<T>::Of(task);

    Sums sums = {};
    Sums earlier;
    if constexpr (kAddsChains) ForAll([&](int r, int c) { earlier[r][c] = -0.0F; });
    __shared__ Stage stages[2];
    typename LeftStage::Fetcher left(operands.left.From(first_row, 0), rows);
    typename RightStage::Fetcher right(operands.right.From(first_column, 0), columns);
    for (int k = -kSteps, next = 0; k < operands.depth; k += kSteps, next ^= 1) {
      AwaitCopies();
      __syncthreads();
      left.Next(operands.left, operands.depth - k - kSteps, stages[next].left);
      right.Next(operands.right, operands.depth - k - kSteps, stages[next].right);
      if (k < 0) continue;
      if (kAddsChains && k % kChainLength == 0 && k > 0) {
        ForAll([&](int r, int c) {
          earlier[r][c] += sums[r][c];
          sums[r][c] = 0;
        });
      }
      Multiply(stages[1 - next], operands.depth - k, sums);
    }

    if (operands.bias != nullptr) {
      T bias[kColumns];
#pragma unroll
      for (int c = 0; c < kColumns; ++c)
        bias[c] = Team::Place(c) < columns ? operands.bias[first_column + Team::Place(c)] : 0;
      ForAll([&](int r, int c) { sums[r][c] += bias[c]; });
    }
    if constexpr (kAddsChains) ForAll([&](int r, int c) { sums[r][c] += earlier[r][c]; });
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int row = Team::Number() + r * Team::kMembers;
      sink.Take(slice * task.rows + first_row + row, first_column, sums[r],
                row < rows ? columns : 0);
    }
  }

  template <typename Visit>
  __device__ __forceinline__ static void ForAll(const Visit& visit) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int c = 0; c < kColumns; ++c) visit(r, c);
    }
  }

  __device__ __forceinline__ static void Multiply(const Stage& stage, int steps, Sums& sums) {
    const auto step = [&](int k) {
      T left[kRows];
      T right[kColumns];
      stage.left.Read(k, Team::Number(), left);
      stage.right.Read(k, Team::Member(), right);
      ForAll([&](int r, int c) { sums[r][c] = std::fma(left[r], right[c], sums[r][c]); });
    };
    if (steps >= kSteps) {
#pragma unroll
      for (int k = 0; k < kSteps; ++k) step(k);
    } else {
#pragma unroll 1
      for (int k = 0; k < steps; ++k) step(k);
    }
  }
};

}  // namespace mxpool
