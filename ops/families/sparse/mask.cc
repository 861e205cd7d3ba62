#include "ops/families/sparse/mask.h"

#include <algorithm>
#include <utility>

#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/sparse/csr.h"

namespace mxpool {

NDArray CsrMask(const Shape& shape, const IndexList& columns, const IndexList& indptr, DType dtype,
                Context context) {
  CHECK(indptr.size() == shape[0] + 1 && indptr[shape[0]] == columns.size());
  int64_t count = 0;
  for (int64_t row = 0; row < shape[0]; ++row) {
    int64_t* first = columns.begin() + std::exchange(indptr[row], count);
    int64_t* last = columns.begin() + indptr[row + 1];
    last = std::remove(first, last, kAbsent);
    std::sort(first, last);
    for (last = std::unique(first, last); first != last; columns[count++] = *first++) {
      if (*first >= 0 && *first < shape[1]) continue;
      throw OutOfRange(
          StrCat("column ", *first, " of row ", row, " is out of bounds for shape ", shape));
    }
  }
  indptr[shape[0]] = count;
  const ExprPtr ones = Constant(context, {count}, dtype, Number::Of(1));
  return CsrOf({shape, Materialize(ones, context, "a mask"), columns.First(count).On(context),
                indptr.On(context)});
}

ExprPtr MaskOf(const DenseArray& indices, const Expr& scores, DType dtype) {
  const char* origin = "topk's mask";
  const IndexList chosen(indices);
  const int64_t k = indices.shape().back();
  const int64_t rows = chosen.size() / k;
  const auto is_filled = [](int64_t column) { return column >= 0; };
  const IndexList columns(std::count_if(chosen.begin(), chosen.end(), is_filled), origin);
  const IndexList starts(rows + 1, origin);
  starts[0] = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t* given = chosen.begin() + row * k;
    starts[row + 1] =
        std::copy_if(given, given + k, columns.begin() + starts[row], is_filled) - columns.begin();
  }
  const NDArray mask =
      CsrMask({rows, scores.shape().back()}, columns, starts, dtype, scores.context());
  return Reshape(mask.Snapshot(), scores.shape());
}

}  // namespace mxpool
