#include "ops/engine/array/ndarray.h"

#include <mutex>
#include <utility>
#include <vector>

#include "ops/engine/array/cell.h"
#include "ops/engine/expr/stored.h"
#include "ops/engine/read/upload.h"

namespace mxpool {

NDArray::NDArray(DenseArray values)
    : cell_(ArrayCell::Make(std::move(values))), shape_(cell_->shape) {}

NDArray::NDArray(ExprPtr expr, StorageType stype)
    : cell_(ArrayCell::Make(std::move(expr), stype)), shape_(cell_->shape) {}

NDArray NDArray::Result(const ExprPtr& expr, Use use, size_t source_bytes) {
  const ExprPtr settled = Settled(expr, use, source_bytes);
  return settled != expr ? NDArray(*StoredArray(*settled)) : NDArray(expr);
}

Context NDArray::context() const { return cell_->context; }
DType NDArray::dtype() const { return cell_->dtype; }
StorageType NDArray::stype() const { return cell_->stype; }

bool NDArray::is_lazy() const {
  return stype() == StorageType::kDense && cell_->Load().expr != nullptr;
}

bool NDArray::is_external() const {
  const ArrayCell::Contents contents = cell_->Load();
  return contents.expr == nullptr && contents.values.buffer()->is_external();
}

bool NDArray::is_read_only() const {
  const ArrayCell::Contents contents = cell_->Load();
  return contents.expr == nullptr && contents.values.buffer()->read_only();
}

bool NDArray::is_lazy_part() const { return is_lazy() && shape_.size() < cell_->shape.size(); }

ExprPtr NDArray::Snapshot() const {
  const std::lock_guard lock(cell_->access);
  const ArrayCell::Contents& contents = cell_->contents;
  if (contents.expr == nullptr) return Stored(contents.values.View(offset_, shape_));
  return lazy_view_ != nullptr ? *lazy_view_ : contents.expr;
}

ExprPtr NDArray::Operand(Context context) const {
  return Upload(is_external() ? Settled(Snapshot(), Use::kBorrowed) : Snapshot(), context);
}

NDArray NDArray::Share() const {
  const std::optional<DenseArray> values = StoredValues();
  return values && !is_external() ? NDArray(*values) : NDArray(Snapshot(), stype());
}

std::optional<DenseArray> NDArray::StoredValues() const {
  const ArrayCell::Contents contents = cell_->Load();
  if (contents.expr != nullptr) return std::nullopt;
  if (contents.values.buffer()->is_external()) ComputeStream(context()).WaitForSharers();
  return contents.values.View(offset_, shape_);
}

NDArray NDArray::View(int64_t offset, const Shape& shape,
                      const std::function<ExprPtr(const ExprPtr&)>& narrow) const {
  CHECK(stype() == StorageType::kDense && offset + shape.size() <= shape_.size());
  NDArray view = *this;
  view.source_ = {};
  cell_->has_views = true;
  view.offset_ += offset;
  view.shape_ = shape;
  view.lazy_view_ = is_lazy() ? cell_->AddLazyView(narrow(Snapshot())) : nullptr;
  return view;
}

void NDArray::Replace(ExprPtr contents) {
  CHECK(stype() != StorageType::kDense && contents->shape() == shape_ &&
        contents->dtype() == dtype() && contents->context() == context());
  cell_->Store({std::move(contents), {}});
}

std::shared_ptr<const DenseArray> NDArray::Export() {
  Device& device = Device::Get(context());
  if (context().is_gpu()) Pool::Get(context()).OpenToPeers();
  const auto end_export = [&device](const DenseArray* values) {
    try {
      device.Synchronize();  // the other library's streams may still be using the memory
    } catch (const Error& error) {
      LOG(WARNING) << "mxpool: " << error.what();
    }
    values->buffer()->EndExport();
    device.stream(kComputeStream).EndSharing();
    delete values;
  };
  std::shared_ptr<const DenseArray> exported;
  const auto begin_export = [&](const DenseArray& values) {
    values.buffer()->BeginExport();
    device.stream(kComputeStream).BeginSharing();
    exported.reset(new DenseArray(values), end_export);
  };
  if (const auto values = StoredValues(); values && values->buffer()->read_only()) {
    Stored(*values)->CheckFiles();
    begin_export(*values);
  }
  // Whoever gets the memory may write to it.
  if (exported == nullptr) Modify(false, begin_export);
  device.stream(kComputeStream).Synchronize();
  return exported;
}

}  // namespace mxpool
