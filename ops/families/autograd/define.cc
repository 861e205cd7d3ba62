#include "ops/families/autograd/define.h"

#include "ops/families/convert/find_sparse_form.h"
#include "ops/families/convert/skip_zeros.h"

namespace mxpool {
namespace {

bool MayHaveZeros(const NDArray& array) {
  return IsSparse(array) || (array.is_lazy() && MayBeSparse(*array.Snapshot()));
}

NDArray ByRules(const Arrays& in, const DenseRule& dense, const SparseRule& sparse) {
  if (sparse && std::any_of(in.begin(), in.end(), IsSparse) &&
      std::none_of(in.begin(), in.end(), std::mem_fn(&NDArray::is_abstract))) {
    if (std::optional<NDArray> answer = sparse(in)) return *answer;
  }
  const ExprPtr expr = dense(in);
  NDArray result = NDArray::Result(expr);
  if (!result.is_lazy() || expr->bulk().abstract ||
      std::none_of(in.begin(), in.end(), MayHaveZeros))
    return result;
  std::vector<ExprPtr> operands;
  for (const NDArray& array : in) operands.push_back(array.Snapshot());
  const ExprPtr skipping = SkipZeros(expr, operands);
  return skipping != expr ? NDArray::Result(skipping) : result;
}

}  // namespace

NDArray Derived(const char* name, const Arrays& in, DenseRule dense, SparseRule sparse) {
  return Recorded(name, in,
                  [dense = std::move(dense), sparse = std::move(sparse)](const Arrays& own) {
                    return ByRules(own, dense, sparse);
                  });
}

}  // namespace mxpool
