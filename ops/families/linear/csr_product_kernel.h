// The stored values of some rows of a csr array, laid end to end, are the entries. They are taken a
// block at a time, and each adds its multiple of one row of the right operand, in order.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "ops/engine/region/region.h"
#include "ops/families/linear/product_kernel.h"
#include "storage/base/arithmetic.h"
#include "storage/device/stream.h"

namespace mxpool {

struct EntryBlock {
  const int64_t* offsets;  // for each row, its first entry; then the end of the last
  const int64_t* starts;   // for each row, where its values start in the array
  int64_t first;
  int64_t count;

  // The row's entries that lie in this block, counted from the block's first.
  MXPOOL_HOST_DEVICE int64_t Begin(int64_t row) const {
    return offsets[row] > first ? offsets[row] - first : 0;
  }
  MXPOOL_HOST_DEVICE int64_t End(int64_t row) const {
    return offsets[row + 1] - first < count ? offsets[row + 1] - first : count;
  }
  // Add this to an entry's number in the block to get its value's place in the csr array.
  MXPOOL_HOST_DEVICE int64_t ToArray(int64_t row) const {
    return starts[row] - offsets[row] + first;
  }
};

struct ListEntries {
  EntryBlock block;
  const int64_t* indices;
  int64_t* list;

  MXPOOL_HOST_DEVICE void operator()(int64_t row) const {
    const int64_t shift = block.ToArray(row);
    for (int64_t at = block.Begin(row), end = block.End(row); at < end; ++at)
      list[at] = indices[at + shift];
  }
};

// Takes up to kWidth columns at once: many on a CPU, and one on a GPU.
template <typename T, int kWidth>
struct AddEntries {
  EntryBlock block;
  const T* values;
  const T* picked;  // a row of the right operand for each entry
  T* out;
  int64_t columns;

  MXPOOL_HOST_DEVICE int64_t groups() const { return CeilDiv<int64_t>(columns, kWidth); }

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / groups();
    int64_t column = i % groups() * kWidth;
    if (column + kWidth <= columns) return Add<kWidth>(row, column);
    for (; column < columns; ++column) Add<1>(row, column);
  }

  template <int kLanes>
  MXPOOL_HOST_DEVICE void Add(int64_t row, int64_t column) const {
    T sums[kLanes];
    T* place = out + row * columns + column;
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] = place[lane];
    const int64_t shift = block.ToArray(row);
    for (int64_t at = block.Begin(row), end = block.End(row); at < end; ++at) {
      const T factor = values[at + shift];
      for (int lane = 0; lane < kLanes; ++lane)
        sums[lane] += factor * picked[at * columns + column + lane];
    }
    for (int lane = 0; lane < kLanes; ++lane) place[lane] = sums[lane];
  }
};

// Whether the entry with this column is the last of a chain that goes into the total at once.
MXPOOL_HOST_DEVICE bool EndsItsChain(const int64_t* index, bool ends_row, int64_t last_chain) {
  const int64_t chain = index[0] / kChainLength;
  return chain != last_chain && (ends_row || index[1] / kChainLength != chain);
}

// Rounds as the dense product does (product_kernel.h). `chains` holds the sum of each result's
// unfinished chain. The last chain stays there, for EndChains to add the bias to.
template <typename T>
struct AddInChains {
  EntryBlock block;
  const T* values;
  const int64_t* indices;
  const T* picked;
  T* chains;
  T* totals;
  int64_t columns;
  int64_t last_chain;

  MXPOOL_HOST_DEVICE bool EndsChain(int64_t row, int64_t at) const {
    return EndsItsChain(indices + at + block.ToArray(row),
                        block.first + at + 1 == block.offsets[row + 1], last_chain);
  }

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const Division place = Divide(i, columns);
    const int64_t row = place.quotient;
    const T* own = values + block.ToArray(row);
    T chain = chains[i];
#ifdef __CUDA_ARCH__
#pragma unroll 1  // unrolled, it spills registers
#endif
    for (int64_t at = block.Begin(row), end = block.End(row); at < end; ++at) {
      chain = std::fma(own[at], picked[at * columns + place.remainder], chain);
      if (!EndsChain(row, at)) continue;
      totals[i] += chain;
      chain = 0;
    }
    chains[i] = chain;
  }
};

void AddInChainsOnCpu(const AddInChains<float>& task, int64_t rows);
void AddInChainsOnCpu(const AddInChains<double>& task, int64_t rows);

// Adds the bias to each result's last chain, and then adds that chain to the total.
template <typename T>
struct EndChains {
  const T* chains;
  const T* bias;
  T* totals;
  int64_t columns;

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    totals[i] += chains[i] + bias[Divide(i, columns).remainder];
  }
};

// Multiplies some rows of a csr array by consecutive columns of another csr array. Adds the terms
// to `out` in the same order as AddEntries.
template <typename T>
struct AddCsrRows {
  struct Operand {
    const int64_t* indptr;
    const int64_t* indices;
    const T* values;
  };

  Operand left;
  Operand right;
  Axis rows;
  Axis columns;
  T* out;

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    for (int64_t at = left.indptr[rows[i]]; at < left.indptr[rows[i] + 1]; ++at) {
      const int64_t end = right.indptr[left.indices[at] + 1];
      int64_t j = LowerBound(right.indices, right.indptr[left.indices[at]], end, columns.start);
      for (; j < end && right.indices[j] - columns.start < columns.count; ++j)
        out[i * columns.count + right.indices[j] - columns.start] +=
            left.values[at] * right.values[j];
    }
  }
};

// Some rows of a csr array, times columns of a right operand that lies in memory.
template <typename T>
struct CsrProductTask {
  const int64_t* indptr;
  const int64_t* indices;
  const T* values;
  Axis rows;
  const T* right;
  int64_t right_row_stride;
  int64_t columns;
  T* out;
};

// Adds in the same order as AddEntries, in one launch and with no scratch.
template <typename T>
void MultiplyCsrOnGpu(Stream& stream, const CsrProductTask<T>& task);

// With a bias, a product adds as AddInChains and EndChains do.
template <typename T>
struct CsrChains {
  const T* bias;  // or null
  int64_t last;
};

// `row_length` is the typical number of entries in a row.
void MultiplyCsrOnCpu(const CsrProductTask<float>& task, CsrChains<float> chains,
                      int64_t row_length);
void MultiplyCsrOnCpu(const CsrProductTask<double>& task, CsrChains<double> chains,
                      int64_t row_length);

}  // namespace mxpool
