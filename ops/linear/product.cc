#include "ops/linear/product.h"

#include <utility>

#include "ops/core/planner.h"
#include "ops/core/recipe.h"
#include "ops/elementwise/map.h"
#include "ops/shape/broadcast.h"
#include "ops/shape/reshape.h"
#include "ops/shape/transpose.h"

namespace mxpool {
namespace {

constexpr int64_t kColumnGranule = 256;
// Deep enough that the left operand of a usual layer is read in one piece, and so can be kept.
constexpr int64_t kDepthGranule = 4 * kChainLength;
constexpr size_t kLargeWeight = kMiB;

void Multiply(Stream& stream, const ProductTask& task, const ProductOutput& out) {
  if constexpr (kWithCuda) {
    if (stream.on_gpu()) return MultiplyOnGpu(stream, task, out);
  }
  MultiplyOnCpu(task, out);
}

// Its inputs are the left operand, the right one, and perhaps the bias.
class ProductExpr final : public Expr {
 public:
  // With `by_columns`, the right operand is (..., columns, depth), as a layer's weight is.
  ProductExpr(const std::vector<ExprPtr>& operands, const Shape& shape, bool by_columns)
      : Expr("dot", operands[0]->context(), shape, operands[0]->dtype(), operands,
             static_cast<double>(operands[0]->shape().back())),
        by_columns_(by_columns) {
    mutable_bulk().reuses_columns = input(1).bytes() >= kLargeWeight;
  }

  int64_t depth() const { return input(0).shape().back(); }
  bool by_columns() const { return by_columns_; }
  int batch_axes() const { return input(1).shape().rank() - 2; }

  Scratch Needs(const Region& region, Survey& survey) const override {
    return NeedsOfOperands(WithLast(region, survey.FirstBlock(region.back(), ColumnGranule())),
                           survey.FirstBlock(Axis::Whole(depth()), kDepthGranule), survey);
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const Axis& columns = region.back();
    ForEachBlock(
        depth(), kDepthGranule, workspace, [&](int64_t start, int64_t length, Workspace outer) {
          const Axis along{start, 1, length};
          const std::byte* left = Read(input(0), WithLast(region, along), outer);
          ForEachBlock(columns.count, ColumnGranule(), outer,
                       [&](int64_t first, int64_t count, Workspace room) {
                         const ProductTask task =
                             Task(left, WithLast(region, columns.Part(first, count)), along, room);
                         for (int64_t k = 0; k < length; k += kChainLength) {
                           CheckInterrupt();
                           Multiply(room.stream(),
                                    task.Depth(k, std::min(kChainLength, length - k)),
                                    {out + first * SizeOf(dtype()), columns.count, start + k > 0});
                         }
                       });
        });
  }

  Recipe recipe() const override { return {"product", {by_columns_}}; }

  Scratch NeedsOfOperands(const Region& region, const Axis& along, Survey& survey) const {
    const Region right = InRight(region, along);
    const bool is_all =
        SizeOf(right) == input(1).shape().size() && input(1).bytes() <= kLargeWeight;
    return survey.ToReread(input(0), WithLast(region, along)) +
           (is_all ? survey.ToReread(input(1), right) : survey.ToRead(input(1), right)) +
           (has_bias() ? survey.ToRead(input(2), {region.back()}) : Scratch{});
  }

  ProductTask Task(const std::byte* left, const Region& region, const Axis& along,
                   Workspace& workspace) const {
    ProductTask task{};
    task.dtype = dtype();
    task.batch = SizeOf({region.begin(), region.begin() + batch_axes()});
    task.columns = region.back().count;
    task.rows = SizeOf(region) / task.batch / task.columns;
    task.depth = along.count;
    task.left = left;
    task.left_row_stride = along.count;
    task.right = Read(input(1), InRight(region, along), workspace);
    task.right_batch_stride = task.columns * task.depth;
    task.right_column_stride = by_columns_ ? task.depth : 1;
    task.right_depth_stride = by_columns_ ? 1 : task.columns;
    if (has_bias() && along.start + along.count == depth())
      task.bias = Read(input(2), {region.back()}, workspace);
    return task;
  }

 private:
  // A deep weight that has to be computed or gathered first comes in narrower blocks.
  int64_t ColumnGranule() const {
    constexpr int64_t kBlockElements = 1 << 15;
    if (by_columns_ && depth() <= kDepthGranule && input(1).AllInPlace() != nullptr)
      return kColumnGranule;
    return std::min(RoundDown<int64_t>(kBlockElements / std::min(depth(), kDepthGranule), 32),
                    kColumnGranule);
  }

  bool has_bias() const { return inputs().size() > 2; }

  Region InRight(const Region& region, const Axis& along) const {
    Region right(region.begin(), region.begin() + batch_axes());
    right.push_back(by_columns_ ? region.back() : along);
    right.push_back(by_columns_ ? along : region.back());
    return right;
  }

  bool by_columns_;
};

const bool kRebuilds = RegisterRecipe("product", [](const Ingredients& parts) -> ExprPtr {
  return std::make_shared<ProductExpr>(parts.inputs, parts.shape, parts.numbers[0] != 0);
});

}  // namespace

ExprPtr Product(const ExprPtr& left, const ExprPtr& right, const ExprPtr& bias) {
  const Shape shape = left->shape().With(left->shape().rank() - 1, right->shape().back());
  if (left->shape().back() == 0) {
    return bias != nullptr ? Broadcast(bias, shape)
                           : Constant(left->context(), shape, left->dtype());
  }
  const ExprPtr weight = Untransposed(*right);
  std::vector<ExprPtr> operands{left, weight != nullptr ? weight : right};
  if (bias != nullptr) operands.push_back(bias);
  return std::make_shared<ProductExpr>(operands, shape, weight != nullptr);
}

ExprPtr FoldBias(const ExprPtr& product, const ExprPtr& addend) {
  const Shape& shape = product->shape();
  const Shape& row = addend->shape();
  if (!FusedProduct::Suits(*product) || product->inputs().size() > 2 ||
      addend->dtype() != product->dtype() || row.rank() == 0 || row.rank() > shape.rank() ||
      row.back() != shape.back() || row.size() != row.back()) {
    return nullptr;
  }
  const std::vector<ExprPtr> operands{product->inputs()[0], product->inputs()[1],
                                      Reshape(addend, {row.size()})};
  return std::make_shared<ProductExpr>(operands, shape,
                                       static_cast<const ProductExpr&>(*product).by_columns());
}

bool FusedProduct::Suits(const Expr& expr) {
  const auto* product = dynamic_cast<const ProductExpr*>(&expr);
  return product != nullptr && expr.dtype() == DType::kFloat32 && product->batch_axes() == 0 &&
         product->depth() <= kChainLength;
}

Scratch FusedProduct::Needs(const Expr& product, const Region& region, Survey& survey) {
  const auto& self = static_cast<const ProductExpr&>(product);
  return self.NeedsOfOperands(region, Axis::Whole(self.depth()), survey);
}

ProductTask FusedProduct::Task(const Expr& product, const Region& region, Workspace& workspace) {
  const auto& self = static_cast<const ProductExpr&>(product);
  const Axis along = Axis::Whole(self.depth());
  const std::byte* left = Read(self.input(0), WithLast(region, along), workspace);
  return self.Task(left, region, along, workspace);
}

}  // namespace mxpool
