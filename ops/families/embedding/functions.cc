#include "ops/engine/expr/placeholder.h"
#include "ops/engine/read/upload.h"
#include "ops/families/autograd/define.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/embedding/pick.h"
#include "ops/families/embedding/take.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/sparse/row_sparse.h"

namespace mxpool::nd {
namespace {

ExprPtr IndicesOf(const char* name, const Arrays& in, int axis, IdMode mode) {
  if (in[1].is_abstract()) return Placeholder(in[1].shape(), DType::kInt64);
  return Stored(ResolveIds(name, in[1], in[0].shape()[axis], mode, ContextOf(in)));
}

// The table is not copied, wherever it lies.
ExprPtr LookUp(const char* name, const Arrays& in, int axis, IdMode mode) {
  const ExprPtr indices = IndicesOf(name, in, axis, mode);
  return Take(name, Upload(in[0].Snapshot(), indices->context()), axis, indices);
}

}  // namespace

Array Take(const Array& table, const Array& ids, int64_t axis, IdMode mode) {
  const int along = table->shape().CheckAxis(axis);
  const auto of_csr = [=](const Arrays& in) -> std::optional<NDArray> {
    if (in[0].stype() != StorageType::kCsr || along != 0 || in[1].shape().rank() != 1)
      return std::nullopt;
    const IndexList rows(ResolveIds("take", in[1], in[0].shape()[0], mode, Context::Cpu()));
    return ToSparse(CsrRows(in[0], Axis::Listed(rows.begin(), rows.size())), StorageType::kCsr,
                    in[0].dtype(), ContextOf(in));
  };
  return Derived(
      "take", {table, Detached(ids)},
      [=](const Arrays& in) { return LookUp("take", in, along, mode); }, of_csr);
}

Array Embedding(const Array& ids, const Array& table, IdMode mode, bool sparse_grad) {
  table->shape().CheckAxis(0);
  const auto forward = [=](const Arrays& in) {
    return Arrays{NDArray::Result(LookUp("Embedding", in, 0, mode))};
  };
  const auto backward = [forward, is_sparse = sparse_grad || IsSparse(table)](
                            const TapeEntry& entry, const Gradients& g) {
    Gradients gradients = Replayed(forward, entry, g);
    gradients[0].is_sparse = is_sparse && gradients[0];
    return gradients;
  };
  return Recorded("Embedding", {table, Detached(ids)}, forward, backward);
}

Array Pick(const Array& a, const Array& ids, int64_t axis, IdMode mode) {
  const int along = a->shape().CheckAxis(axis);
  if (ids->shape().size() != a->shape().With(along, 1).size())
    RequireShape("index", ids->shape(), a->shape().Replace(along, {}));
  return Recorded("pick", {a, Detached(ids)}, [=](const Arrays& in) {
    const Shape& shape = in[0].shape();
    const int64_t count = in[1].shape().size();
    const ExprPtr columns = Reshape(IndicesOf("pick", in, along, mode), {count});
    const ExprPtr lines =
        MoveAxis(Upload(in[0].Snapshot(), columns->context()), along, shape.rank() - 1);
    return NDArray::Result(
        Reshape(Rewrite(Pick(Reshape(lines, {count, shape[along]}), columns)), in[1].shape()),
        in[0].is_external() ? Use::kBorrowed : Use::kResult);
  });
}

// The gradient's rows come from the ids, because the output of an empty table stores none.
Array Retain(const Array& a, const Array& rows) {
  const auto backward = [](const TapeEntry& entry, const Gradients& g) {
    const Expr& output = *entry.outputs[0];
    const IndexList kept = SortRowIds("retain", entry.inputs[1].array(), output.shape()[0]).rows;
    return Gradients{
        {Take(kGradientOrigin, Dense(g[0], output), 0, kept.On(output.context())), kept, true}};
  };
  return Recorded(
      "retain", {a, Detached(rows)}, [](const Arrays& in) { return mxpool::Retain(in[0], in[1]); },
      backward);
}

}  // namespace mxpool::nd
