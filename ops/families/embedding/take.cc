#include "ops/families/embedding/take.h"

#include <utility>

#include "ops/engine/expr/stored.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/read/upload.h"

namespace mxpool {
namespace {

// A lookup has no kernel of its own: it asks the table for a region whose axis is a list of ids.
// So any table will do, be it dense, row_sparse, lazy or on the host.
class TakeExpr final : public Primitive<TakeOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& region, Survey& survey) const override {
    const Region wanted = InIndices(region);
    return survey.ToRead(indices(), wanted) +
           survey.ToEvaluate(table(), InTable(region, Axis::ListedLater(SizeOf(wanted))));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const Region wanted = InIndices(region);
    const auto* list = reinterpret_cast<const int64_t*>(Read(indices(), wanted, workspace));
    Evaluate(table(), InTable(region, Axis::Listed(list, SizeOf(wanted))), out, workspace);
  }

 private:
  const Expr& table() const { return input(0); }
  const Expr& indices() const { return input(1); }

  Region InIndices(const Region& region) const {
    return {region.begin() + op().axis, region.begin() + op().axis + indices().shape().rank()};
  }

  Region InTable(const Region& region, Axis listed) const {
    Region rows(region.begin(), region.begin() + op().axis);
    rows.push_back(listed);
    rows.append(region.begin() + op().axis + indices().shape().rank(), region.end());
    return rows;
  }
};

}  // namespace

const Kind TakeOp::kKind = Register<TakeExpr>("take", "take");

ExprPtr Take(const char* name, ExprPtr table, int axis, DenseArray indices) {
  table = Upload(std::move(table), indices.context());
  return Take(name, table, axis, Stored(std::move(indices)));
}

ExprPtr Take(const char* name, const ExprPtr& table, int axis, const ExprPtr& indices) {
  const Shape shape = table->shape().Replace(axis, indices->shape());
  return MakeExpr<TakeExpr>({indices->context(), shape, table->dtype(), {table, indices}, name},
                            {axis});
}

}  // namespace mxpool
