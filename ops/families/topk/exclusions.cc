#include "ops/families/topk/exclusions.h"

#include "ops/families/convert/convert_array.h"
#include "ops/families/sparse/csr.h"

namespace mxpool {

std::optional<NDArray> ExclusionsFor(const Expr& scores, const std::optional<NDArray>& exclude) {
  if (!exclude) return std::nullopt;
  const Shape& shape = scores.shape();
  const int64_t rows = shape.With(shape.rank() - 1, 1).size();
  if (exclude->stype() != StorageType::kCsr) {
    throw InvalidArgument(StrCat("exclude must be a csr array, not a ", exclude->stype(), " one"));
  }
  if (exclude->shape()[0] != rows || exclude->shape()[1] > shape.back()) {
    throw InvalidArgument(StrCat("exclude has shape ", exclude->shape(), ", but the scores have ",
                                 rows, " rows of ", shape.back(), " columns"));
  }
  if (exclude->context().SameDevice(scores.context()))
    return NDArray(exclude->Snapshot(), StorageType::kCsr);
  return ToSparse(*exclude, StorageType::kCsr, exclude->dtype(), scores.context());
}

Exclusions ViewOf(const std::optional<NDArray>& exclude) {
  if (!exclude) return {};
  const CsrArray parts = CsrParts(*exclude);
  return {parts.indptr.data_as<int64_t>(), parts.indices.data_as<int64_t>()};
}

}  // namespace mxpool
