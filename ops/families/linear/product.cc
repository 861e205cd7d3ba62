#include "ops/families/linear/product.h"

#include <tuple>
#include <utility>

#include "ops/engine/plan/planner.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/transpose.h"

namespace mxpool {
namespace {

constexpr int64_t kColumnGranule = 256;
// Deep enough that the left operand of a usual layer is read in one piece, and so can be kept.
constexpr int64_t kDepthGranule = 4 * kChainLength;
constexpr size_t kLargeWeight = kMiB;

// With about this many results, a GPU stays busy without running a result's chains side by side.
constexpr int64_t kManyResults = 1 << 20;
// The depth of a fused product is limited for the screen's error bound, and so that it fits an int.
constexpr int64_t kMostFusedDepth = 1 << 14;

class ProductExpr final : public Primitive<ProductOp> {
 public:
  ProductExpr(const NodeSpec& node, ProductOp op)
      : Primitive(node, op, static_cast<double>(node.inputs[0]->shape().back())) {
    mutable_bulk().reuses_columns = input(1).bytes() >= kLargeWeight;
  }

  int64_t depth() const { return input(0).shape().back(); }
  int batch_axes() const { return input(1).shape().rank() - 2; }

  Scratch Needs(const Region& region, Survey& survey) const override {
    const Region block = WithLast(region, survey.FirstBlock(region.back(), ColumnGranule()));
    const Axis along = survey.FirstBlock(Axis::Whole(depth()), DepthGranule());
    return NeedsOfOperands(block, along, survey, false, region.back().Covers(shape().back())) +
           Scratch::Local(ChainEndsBytes(SizeOf(block), along.count));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const Axis& columns = region.back();
    const int64_t results =
        SizeOf(region) / columns.count * workspace.BlockLength(columns.count, ColumnGranule());
    const size_t ends_bytes =
        ChainEndsBytes(results, workspace.BlockLength(depth(), DepthGranule()));
    std::byte* ends = ends_bytes > 0 ? workspace.Take(ends_bytes) : nullptr;
    ForEachBlock(
        depth(), DepthGranule(), workspace, [&](int64_t start, int64_t length, Workspace outer) {
          const Axis along{start, 1, length};
          const Lines left = ReadLines(input(0), WithLast(region, along), outer);
          ForEachBlock(columns.count, ColumnGranule(), outer,
                       [&](int64_t first, int64_t count, Workspace room) {
                         const ProductTask task =
                             Task(left, WithLast(region, columns.Part(first, count)), along, room);
                         Multiply(room.stream(), task,
                                  {out + first * SizeOf(dtype()), columns.count, start > 0}, ends);
                       });
        });
  }

  // With `as_lines`, the right operand is read where it lies. With `has_all_columns`, no later
  // request wants these rows of the left operand, so they are not worth a copy in the memo.
  Scratch NeedsOfOperands(const Region& region, const Axis& along, Survey& survey,
                          bool as_lines = false, bool has_all_columns = false) const {
    const Region left = WithLast(region, along);
    const Region right = InRight(region, along);
    const bool is_all =
        SizeOf(right) == input(1).shape().size() && input(1).bytes() <= kLargeWeight;
    Scratch needs = has_bias() ? survey.ToRead(input(2), {region.back()}) : Scratch{};
    if (LinesInPlace(input(0), left) == nullptr)
      needs += has_all_columns ? survey.ToRead(input(0), left) : survey.ToReread(input(0), left);
    if (as_lines) return needs;
    if (!op().by_columns || LinesInPlace(input(1), right) == nullptr)
      needs += is_all ? survey.ToReread(input(1), right) : survey.ToRead(input(1), right);
    return needs;
  }

  // An operand's values, and the stride between its lines, in elements.
  using Lines = std::pair<const std::byte*, int64_t>;

  // The last axis of `part` is the depth.
  Lines ReadLines(const Expr& operand, const Region& part, Workspace& workspace) const {
    if (const std::byte* lines = LinesInPlace(operand, part)) return {lines, depth()};
    return {Read(operand, part, workspace), part.back().count};
  }

  ProductTask Task(const Lines& left, const Region& region, const Axis& along, Workspace& workspace,
                   const std::optional<FloatLines>& lines = {}) const {
    ProductTask task{};
    task.SetOperandType(input(0).dtype());
    task.chain_length = chain_length();
    task.batch = SizeOf({region.begin(), region.begin() + batch_axes()});
    task.columns = region.back().count;
    task.rows = SizeOf(region) / task.batch / task.columns;
    task.depth = along.count;
    std::tie(task.left, task.left_row_stride) = left;
    const Region right = InRight(region, along);
    if (lines) {
      task.right = lines->values + region.back().start * lines->stride * SizeOf(lines->format);
      task.right_column_stride = lines->stride;
      task.right_format = lines->format;
    } else {
      std::tie(task.right, task.right_column_stride) =
          op().by_columns ? ReadLines(input(1), right, workspace)
                          : Lines{Read(input(1), right, workspace), 1};
    }
    task.right_batch_stride =
        task.columns * (op().by_columns ? task.right_column_stride : task.depth);
    task.right_depth_stride = op().by_columns ? 1 : task.columns;
    if (has_bias() && along.start + along.count == depth())
      task.bias = Read(input(2), {region.back()}, workspace);
    return task;
  }

  std::optional<FloatLines> RightAsLines() const {
    return op().by_columns ? input(1).AsLines() : std::nullopt;
  }

 private:
  int64_t chain_length() const { return ChainLength(context(), input(0).dtype()); }
  int64_t DepthGranule() const { return std::max(kDepthGranule, chain_length()); }

  // A deep weight that has to be computed or gathered first comes in narrower blocks.
  int64_t ColumnGranule() const {
    constexpr int64_t kBlockElements = 1 << 15;
    if (op().by_columns && depth() <= kDepthGranule && input(1).AllInPlace() != nullptr)
      return kColumnGranule;
    return std::min(RoundDown<int64_t>(kBlockElements / std::min(depth(), kDepthGranule), 32),
                    kColumnGranule);
  }

  // Scratch for the ends of the chains, if they are to run side by side.
  size_t ChainEndsBytes(int64_t results, int64_t length) const {
    const bool splits =
        context().is_gpu() && length > chain_length() && shape().size() < kManyResults;
    return splits ? results * CeilDiv(length, chain_length()) * SizeOf(dtype()) : 0;
  }

  // On a GPU, stored lines can be read in place even if `part` covers only some of the depth.
  // Returns their address, or null if they cannot be.
  const std::byte* LinesInPlace(const Expr& operand, const Region& part) const {
    if (!context().is_gpu()) return nullptr;
    const std::byte* lines = operand.InPlace(WithLast(part, Axis::Whole(depth())));
    return lines != nullptr ? lines + part.back().start * SizeOf(operand.dtype()) : nullptr;
  }

  bool has_bias() const { return inputs().size() > 2; }

  Region InRight(const Region& region, const Axis& along) const {
    Region right(region.begin(), region.begin() + batch_axes());
    right.push_back(op().by_columns ? region.back() : along);
    right.push_back(op().by_columns ? along : region.back());
    return right;
  }
};

}  // namespace

const Kind ProductOp::kKind = Register<ProductExpr>("product", "dot");

void Multiply(Stream& stream, const ProductTask& task, const ProductOutput& out, std::byte* ends) {
  const int64_t step = ends != nullptr ? task.depth : task.chain_length;
  for (int64_t k = 0; k < task.depth; k += step) {
    CheckInterrupt();
    const ProductTask part = task.Depth(k, std::min(step, task.depth - k));
    const ProductOutput sums{out.values, out.row_stride, out.accumulates || k > 0};
    if constexpr (kWithCuda) {
      if (stream.on_gpu()) {
        MultiplyOnGpu(stream, part, sums, ends);
        continue;
      }
    }
    MultiplyOnCpu(part, sums);
  }
}

ExprPtr Product(const ExprPtr& left, const ExprPtr& right, const ExprPtr& bias) {
  const Shape shape = left->shape().With(left->shape().rank() - 1, right->shape().back());
  const DType of_operands = OperandType(left->dtype(), right->dtype());
  const DType dtype = ComputeType(of_operands);
  if (left->shape().back() == 0) {
    return bias != nullptr ? Broadcast(Cast(bias, dtype), shape)
                           : Constant(left->context(), shape, dtype);
  }
  const ExprPtr weight = Untransposed(*right);
  std::vector<ExprPtr> operands{Cast(left, of_operands),
                                Cast(weight != nullptr ? weight : right, of_operands)};
  if (bias != nullptr) operands.push_back(Cast(bias, dtype));
  return MakeExpr<ProductExpr>({left->context(), shape, dtype, std::move(operands)},
                               {weight != nullptr});
}

// If the depth is a single chain, adding the bias inside the product rounds the same as adding it
// afterwards.
bool TakesBiasExactly(const Expr& expr) {
  return FusedProduct::Suits(expr) && expr.input(0).shape().back() <= kChainLength &&
         expr.inputs().size() == 2;
}

bool FusedProduct::Suits(const Expr& expr) {
  if (!expr.Is<ProductOp>() || expr.input(0).dtype() != DType::kFloat32) return false;
  const auto& product = static_cast<const ProductExpr&>(expr);
  if (product.batch_axes() > 0) return false;
  // A weight that has to be computed comes in blocks of its whole depth, which must stay small.
  if (expr.context().is_gpu()) {
    return product.depth() <=
           (expr.input(1).AllInPlace() != nullptr ? kMostFusedDepth : kDepthGranule);
  }
  if (product.depth() <= kChainLength) return true;
  const size_t room = std::min(Plan::kHostScratch, Pool::Get(expr.context()).budget() / 16);
  const size_t line = product.depth() * sizeof(float);
  return product.depth() <= kMostFusedDepth &&
         line * (product.RightAsLines() ? 1 : kColumnGranule) <= room;
}

Scratch FusedProduct::Needs(const Expr& product, const Region& region, Survey& survey) {
  const auto& self = static_cast<const ProductExpr&>(product);
  return self.NeedsOfOperands(region, Axis::Whole(self.depth()), survey,
                              self.RightAsLines().has_value());
}

ProductTask FusedProduct::Task(const Expr& product, const Region& region, Workspace& workspace) {
  const auto& self = static_cast<const ProductExpr&>(product);
  const Axis along = Axis::Whole(self.depth());
  const auto left = self.ReadLines(self.input(0), WithLast(region, along), workspace);
  return self.Task(left, region, along, workspace, self.RightAsLines());
}

}  // namespace mxpool
