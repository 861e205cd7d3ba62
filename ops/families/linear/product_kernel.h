// An element of a product is a chain of multiply-adds along the depth, in order, from zero. A depth
// beyond kChainLength is cut into such chains, whose sums (their "ends") are added in order. The
// bias is added to the last chain's sum first. Every kernel follows this order, so bits depend on
// neither tile nor thread.
//
// Operands of 16 bits are summed as float32. Where the processor has instructions for them, those
// choose the order and the rounding within a chain, and every such product then uses them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/engine/expr/float_lines.h"
#include "storage/array/dtype.h"
#include "storage/base/arithmetic.h"
#include "storage/device/stream.h"

namespace mxpool {

constexpr int64_t kChainLength = 256;
// Tensor cores would spend more time on the ends of short chains than on the chains. They truncate
// each sum, so their chains have a limit too.
constexpr int64_t kTensorChainLength = 4096;

inline int64_t ChainLength(Context context, DType operands) {
  return context.is_gpu() && SizeOf(operands) == 2 ? kTensorChainLength : kChainLength;
}

// For each of `batch`: (rows, depth) times (depth, columns), summed in float or double. Strides
// count elements, and one of the right operand's two is 1.
struct ProductTask {
  DType dtype;
  int64_t batch, rows, columns, depth;
  const std::byte* left;
  int64_t left_row_stride;
  const std::byte* right;
  int64_t right_batch_stride, right_column_stride, right_depth_stride;
  const std::byte* bias;  // may be null

  // Only the CPU's float32 kernels support the next two fields, or a misaligned right operand.
  FloatFormat right_format = FloatFormat::kFloat32;
  const int64_t* listed = nullptr;  // each column's index in `right` and `bias`

  // Only Multiply and its kernels support these. Both operands are then in `right_format`.
  bool is_narrow = false;
  int64_t chain_length = kChainLength;  // any other only on tensor cores

  MXPOOL_HOST_DEVICE int64_t chains() const { return Divide(depth - 1, chain_length).quotient + 1; }

  // For operands in float32, float64 or a float of 16 bits.
  void SetOperandType(DType operands) {
    dtype = ComputeType(operands);
    is_narrow = operands != dtype;
    right_format = is_narrow ? *LineFormatOf(operands) : FloatFormat::kFloat32;
  }

  int64_t left_size() const { return is_narrow ? right_size() : SizeOf(dtype); }
  int64_t right_size() const {
    return dtype == DType::kFloat32 ? SizeOf(right_format) : SizeOf(FloatFormat::kFloat64);
  }
  bool has_plain_right() const {
    return right_format == FloatFormat::kFloat32 && AddressOf(right) % sizeof(float) == 0;
  }
  const float* RowAt(int64_t row) const {
    return reinterpret_cast<const float*>(left) + row * left_row_stride;
  }
  int64_t PlaceOf(int64_t column) const { return listed != nullptr ? listed[column] : column; }
  const std::byte* ColumnAt(int64_t column) const {
    return right + PlaceOf(column) * right_column_stride * right_size();
  }
  float RightAt(int64_t column, int64_t k) const {
    return static_cast<float>(
        LoadFloat(right_format, ColumnAt(column) + k * right_depth_stride * right_size()));
  }
  // A missing bias reads as -0, which changes no sum.
  float BiasAt(int64_t column) const {
    return bias != nullptr ? reinterpret_cast<const float*>(bias)[PlaceOf(column)] : -0.0F;
  }

  ProductTask Listed(const int64_t* places, int64_t count) const {
    ProductTask part = *this;
    part.listed = places;
    part.columns = count;
    return part;
  }

  ProductTask Rows(int64_t first, int64_t count) const {
    ProductTask part = *this;
    part.rows = count;
    part.left += first * left_row_stride * left_size();
    return part;
  }

  ProductTask Columns(int64_t first, int64_t count) const {
    if (listed != nullptr) return Listed(listed + first, count);
    ProductTask part = *this;
    part.columns = count;
    part.right = ColumnAt(first);
    if (bias != nullptr) part.bias += first * SizeOf(dtype);
    return part;
  }

  ProductTask Depth(int64_t first, int64_t count) const {
    ProductTask part = *this;
    part.depth = count;
    part.left += first * left_size();
    part.right += first * right_depth_stride * right_size();
    if (first + count < depth) part.bias = nullptr;
    return part;
  }
};

// Where a product's results go: a matrix of batch * rows rows.
struct ProductOutput {
  std::byte* values;
  int64_t row_stride;
  bool accumulates;
};

// Multiplies at any depth, on any device. If `ends` is null, the chains run one after another.
// Otherwise see MultiplyOnGpu.
void Multiply(Stream& stream, const ProductTask& task, const ProductOutput& out, std::byte* ends);
// The depth is at most kChainLength.
void MultiplyOnCpu(const ProductTask& task, const ProductOutput& out);
// Multiplies at any depth but with no batch, for a kernel that does its own threading.
void MultiplyOnThisThread(const ProductTask& task, const ProductOutput& out);
// A column of the right operand, as float32.
void ReadColumnOnCpu(const ProductTask& task, int64_t column, float* out);
// If the depth has several chains, they run side by side, and `ends` must have room for every
// chain's results.
void MultiplyOnGpu(Stream& stream, const ProductTask& task, const ProductOutput& out,
                   std::byte* ends);
// Gives the chains' results one after another, as rows of `out`.
void MultiplyOnTensorCores(Stream& stream, const ProductTask& task, const ProductOutput& out);

}  // namespace mxpool
