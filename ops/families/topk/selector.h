#pragma once

#include <memory>

#include "ops/engine/expr/workspace.h"
#include "ops/families/linear/product_kernel.h"
#include "ops/families/reduce/softmax_kernel.h"
#include "ops/families/topk/order.h"

namespace mxpool {

struct SelectGoal {
  int64_t rows;
  int64_t length;  // of a row
  int64_t k;
  Order order;
  Exclusions exclusions;
  int64_t depth = 0;  // of the product, or 0 if stored scores will be offered
  DType dtype = DType::kFloat32;
  int64_t block = 0;  // the most columns that will be offered at once
};

// Some columns of every row, in float, double or int64_t.
struct ScoreBlock {
  DType dtype;
  const std::byte* values;
  int64_t row_stride;
  int64_t first_column;
  int64_t columns;

  ScoreBlock Columns(int64_t first, int64_t count) const {
    return {dtype, values + first * SizeOf(dtype), row_stride, first_column + first, count};
  }
};

// Keeps the best k of each row. Columns may be offered in any order, each once.
class Selector {
 public:
  virtual ~Selector() = default;

  virtual void Offer(const ScoreBlock& block) = 0;
  // Offers a product's scores without storing them. Also fills in a softmax's `sums`, if given.
  virtual void Offer(const ProductTask& task, int64_t first_column, const ExpSumTask* sums) = 0;
  // k entries for each row, best first, on the device.
  virtual Entry* Finish() = 0;
};

// Selectors take their memory from the workspace.
Scratch CpuSelectorNeeds(const SelectGoal& goal);
std::unique_ptr<Selector> MakeCpuSelector(const SelectGoal& goal, Workspace& workspace);
Scratch GpuSelectorNeeds(Stream& stream, const SelectGoal& goal);
std::unique_ptr<Selector> MakeGpuSelector(const SelectGoal& goal, Workspace& workspace);
// Whether offering a product beats storing its scores first.
bool FusingPaysOnGpu(const SelectGoal& goal);
// The selector that MakeGpuSelector returns for a large k. It takes stored scores only.
Scratch GpuSorterNeeds(const SelectGoal& goal);
std::unique_ptr<Selector> MakeGpuSorter(const SelectGoal& goal, Workspace& workspace);

}  // namespace mxpool
