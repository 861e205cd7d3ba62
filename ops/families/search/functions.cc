#include "ops/families/search/functions.h"

#include "mxpool/search.h"
#include "ops/engine/array/operands.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"

namespace mxpool {

DenseArray Owned(const NDArray& array, DType dtype) {
  const ExprPtr values = Cast(array.Snapshot(), dtype);
  const DenseArray* stored = StoredArray(*values);
  const bool is_ours = stored != nullptr && !stored->context().is_gpu() && stored->is_aligned() &&
                       !values->bulk().external && values->bulk().files == nullptr;
  return is_ours ? *stored : Materialize(values, Context::Cpu());
}

IndexItems ItemsOf(const NDArray& rows, const std::optional<NDArray>& ids,
                   const std::optional<NDArray>& scales, const std::optional<NDArray>& bias,
                   const std::optional<NDArray>& notes) {
  const auto owned = [&](const std::optional<NDArray>& array, DType dtype) {
    if (array) RequireShape("bias", array->shape(), {rows.shape()[0]});
    return array ? std::optional(Owned(*array, dtype)) : std::nullopt;
  };
  ExprPtr values = Cast(rows.Snapshot(), DType::kFloat32);
  if (!values->AsLines()) values = Stored(Materialize(values, Context::Cpu()));
  return {values, owned(ids, DType::kInt64), owned(scales, DType::kFloat64),
          owned(bias, DType::kFloat32), owned(notes, DType::kFloat32)};
}

namespace search {
namespace {

void RequireVectors(const char* what, const nd::Array& vectors, int64_t depth) {
  RequireShape(what, vectors->shape(), {vectors->shape()[vectors->shape().CheckAxis(0)], depth});
}

}  // namespace

Index::Index(const nd::Array& items, const nd::MaybeArray& bias)
    : depth_(std::max<int64_t>(items->shape()[items->shape().CheckAxis(-1)], 1)) {
  RequireVectors("table", items, depth_);
  latest_ = std::make_shared<ItemIndex>(ItemsOf(items, {}, {}, bias, {}));
}

int64_t Index::size() const { return std::atomic_load(&latest_)->size(); }

nd::Selected Index::TopK(const nd::Array& queries, int64_t k, const nd::MaybeArray& exclude) const {
  RequireVectors("array of queries", queries, depth_);
  const auto index = std::atomic_load(&latest_);
  if (k < 1 || k > index->size())
    throw InvalidArgument(StrCat("k is ", k, ", but there are ", index->size(), " items"));
  if (exclude)
    RequireShape("array of exclusions", (*exclude)->shape(), {queries->shape()[0], index->size()});
  const auto lists =
      exclude ? std::optional<NDArray>(nd::AsStorage(exclude->CopyTo({}), StorageType::kCsr))
              : std::nullopt;
  const Best best = index->TopK(Owned(queries, DType::kFloat32), k, lists, {});
  return {NDArray(best.values), NDArray(best.indices)};
}

void Index::Add(const nd::Array& items, const nd::MaybeArray& bias) {
  RequireVectors("table", items, depth_);
  const Term ids = Term(Iota(Context::Cpu(), items->shape()[0])) + static_cast<double>(size());
  const IndexItems added = ItemsOf(items, NDArray(ids.expr), {}, bias, {});
  std::atomic_store(&latest_, std::make_shared<const ItemIndex>(latest_->With(added)));
}

}  // namespace search
}  // namespace mxpool
