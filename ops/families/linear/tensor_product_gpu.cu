// Products of 16-bit operands. One kernel serves every shape, so that a slice has the whole's bits.
#include "ops/families/linear/product_kernel.h"
#include "ops/families/linear/tensor_cores.cuh"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {
namespace {

// A block computes 128 by 128 results of one chain, and each of its warps a quarter of them.
template <typename T, bool kByColumns>
struct TensorProduct {
  static constexpr int kThreads = 128;
  static constexpr int kBlocksPerSm = 2;
  static constexpr int kSide = 128;
  static constexpr int kSquares = kSide / 2 / kSquare;
  static constexpr int kSteps = 32;
  static constexpr int kStages = 3;
  // Blocks that run together cover this many tiles of rows, so that both operands stay in the
  // cache.
  static constexpr unsigned kBand = 16;

  using Along = SharedTile<T, kSide, kSteps>;
  struct Stage {
    Along left;
    std::conditional_t<kByColumns, Along, SharedTile<T, kSteps, kSide>> right;
  };
  using Shared = Stage[kStages];
  using Sums = SquareOfSums[kSquares][kSquares];

  ProductTask task;
  ProductOutput out;
  unsigned row_tiles = CeilDiv<int64_t>(task.rows, kSide);
  unsigned column_tiles = CeilDiv<int64_t>(task.columns, kSide);

  void Launch(Stream& stream) const {
    LaunchWithShared(stream, task.batch * task.chains() * row_tiles * column_tiles, *this);
  }

  __device__ __forceinline__ void operator()(unsigned block) const {
    const unsigned slice = block / (row_tiles * column_tiles);
    const unsigned tile = block % (row_tiles * column_tiles);
    const unsigned top = tile / (kBand * column_tiles) * kBand;
    const unsigned height = AtMost(row_tiles - top, kBand);
    const int64_t first_row = int64_t{top + (tile - top * column_tiles) % height} * kSide;
    const int64_t first_column = int64_t{(tile - top * column_tiles) / height} * kSide;
    const int rows = AtMost(task.rows - first_row, kSide);
    const int columns = AtMost(task.columns - first_column, kSide);
    const auto [chain, matrix] = Divide(slice, task.batch);
    const int64_t start = chain * task.chain_length;
    const int depth = AtMost(task.depth - start, static_cast<int>(task.chain_length));
    const T* left = reinterpret_cast<const T*>(task.left) +
                    (matrix * task.rows + first_row) * task.left_row_stride + start;
    const T* right = reinterpret_cast<const T*>(task.right) + matrix * task.right_batch_stride +
                     first_column * task.right_column_stride + start * task.right_depth_stride;
    const int row = WarpIndex() / 2 * (kSide / 2);
    const int column = WarpIndex() % 2 * (kSide / 2);

    auto* stages = reinterpret_cast<Stage*>(DynamicShared());
    Sums sums = {};
    for (int k = 0, next = 0; k < depth + (kStages - 1) * kSteps; k += kSteps) {
      AwaitGroups<kStages - 2>();
      __syncthreads();
      if (const int steps = AtMost(depth - k, kSteps); steps > 0) {
        Stage& stage = stages[next];
        stage.left.template Fetch<kThreads>(left + k, task.left_row_stride, rows, steps);
        stage.right.template Fetch<kThreads>(
            right + k * task.right_depth_stride,
            kByColumns ? task.right_column_stride : task.right_depth_stride,
            kByColumns ? columns : steps, kByColumns ? steps : columns);
      }
      CommitCopies();
      next = next + 1 < kStages ? next + 1 : 0;
      if (k >= (kStages - 1) * kSteps && row < rows && column < columns)
        Multiply(stages[next], row, column, sums);
    }

    const bool has_bias = task.bias != nullptr && start + depth == task.depth;
    Store(sums,
          reinterpret_cast<float*>(out.values) +
              (slice * task.rows + first_row + row) * out.row_stride + first_column + column,
          has_bias ? reinterpret_cast<const float*>(task.bias) + first_column + column : nullptr,
          rows - row, columns - column);
  }

  __device__ __forceinline__ static void Multiply(const Stage& stage, int row, int column,
                                                  Sums& sums) {
#pragma unroll
    for (int k = 0; k < kSteps; k += kSquare) {
      uint4 left[kSquares];
#pragma unroll
      for (int r = 0; r < kSquares; ++r) left[r] = SquareAlong(stage.left, row + r * kSquare, k);
#pragma unroll
      for (int c = 0; c < kSquares; ++c) {
        const int line = column + c * kSquare;
        const uint4 right =
            kByColumns ? SquareAlong(stage.right, line, k) : SquareAcross(stage.right, line, k);
#pragma unroll
        for (int r = 0; r < kSquares; ++r) sums[r][c].template AddProduct<T>(left[r], right);
      }
    }
  }

  __device__ __forceinline__ void Store(Sums& sums, float* corner, const float* bias, int rows,
                                        int columns) const {
    using Staging = Staged<kSquare, kSide / 2>;
    static_assert(kThreads / kWarpLanes * sizeof(Staging) <= sizeof(Shared));
    Staging& staged = reinterpret_cast<Staging*>(DynamicShared())[WarpIndex()];
    __syncthreads();
#pragma unroll
    for (int r = 0; r < kSquares; ++r) {
      __syncwarp();
#pragma unroll
      for (int j = 0; j < 4 * kSquares; j += 2) {
        SquareOfSums& square = sums[r][j / 4];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          staged.Put(SquareOfSums::Row(i), j / 4 * kSquare + SquareOfSums::Column(j % 4),
                     square.At(i, j % 4), square.At(i, j % 4 + 1));
        }
      }
      __syncwarp();
      float* top = corner + r * kSquare * out.row_stride;
      staged.ForEach(
          rows - r * kSquare, columns,
          [&](int line, int column) {
            return out.accumulates ? top[line * out.row_stride + column] : -0.0F;
          },
          [&](int line, int column, float sum, float earlier) {
            top[line * out.row_stride + column] =
                earlier + (bias != nullptr ? sum + bias[column] : sum);
          });
    }
  }
};

}  // namespace

void MultiplyOnTensorCores(Stream& stream, const ProductTask& task, const ProductOutput& out) {
  VisitNarrow(task.right_format, [&](auto zero) {
    if (task.right_depth_stride == 1)
      return TensorProduct<decltype(zero), true>{task, out}.Launch(stream);
    TensorProduct<decltype(zero), false>{task, out}.Launch(stream);
  });
}

}  // namespace mxpool
