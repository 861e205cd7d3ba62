#pragma once

#include <cstddef>
#include <memory>

#include "storage/array/buffer.h"

namespace mxpool {

// Row-major values in a buffer. Copies and views share the buffer.
class MXPOOL_API DenseArray {
 public:
  DenseArray() = default;
  // Allocates, and leaves the values unset.
  DenseArray(Context context, const ArrayLabel& label);
  DenseArray(Context context, const Shape& shape, DType dtype, const char* origin)
      : DenseArray(context, ArrayLabel(shape, dtype, origin, false)) {}

  // Wraps memory that `lender` keeps alive. `lender` is released only when the device has finished
  // with the memory.
  static DenseArray Borrow(Context context, const Shape& shape, DType dtype, void* data,
                           std::shared_ptr<void> lender, bool read_only);

  // Wraps read-only values in a mapped file. They need not be aligned, but must lie within the
  // file.
  static DenseArray Map(std::shared_ptr<const MappedFile> file, size_t offset, const Shape& shape,
                        DType dtype);

  Context context() const { return context_; }
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  size_t bytes() const { return shape_.size() * SizeOf(dtype_); }
  const std::shared_ptr<Buffer>& buffer() const { return buffer_; }
  bool is_whole_buffer() const { return bytes() == buffer_->bytes(); }

  // Only the copy kernel can read a misaligned array.
  bool is_aligned() const { return (AddressOf(data_) & (SizeOf(dtype_) - 1)) == 0; }

  std::byte* data() const { return data_; }
  template <typename T>
  T* data_as() const {
    return reinterpret_cast<T*>(data_);
  }

  // The elements from `offset` on, in another shape.
  DenseArray View(int64_t offset, const Shape& shape) const;
  // The same bytes as other values, which need not be aligned.
  DenseArray Reinterpreted(const Shape& shape, DType dtype) const;

 private:
  std::shared_ptr<Buffer> buffer_;
  std::byte* data_ = nullptr;
  Context context_;
  Shape shape_;
  DType dtype_ = DType::kFloat32;
};

}  // namespace mxpool
