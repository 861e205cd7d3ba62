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

  // `lender` keeps the memory alive. It is let go only when the device is done with the memory.
  static DenseArray Borrow(Context context, const Shape& shape, DType dtype, void* data,
                           std::shared_ptr<void> lender, bool read_only);

  // Read-only values in a file, which need not be aligned. They must lie within it.
  static DenseArray Map(std::shared_ptr<const MappedFile> file, size_t offset, const Shape& shape,
                        DType dtype);

  Context context() const { return context_; }
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  size_t bytes() const { return shape_.size() * SizeOf(dtype_); }
  const std::shared_ptr<Buffer>& buffer() const { return buffer_; }

  // Only the copy kernel can read an array that is not.
  bool is_aligned() const { return (AddressOf(data_) & (SizeOf(dtype_) - 1)) == 0; }

  std::byte* data() const { return data_; }
  template <typename T>
  T* data_as() const {
    return reinterpret_cast<T*>(data_);
  }

  // The elements from `offset` on, in another shape.
  DenseArray View(int64_t offset, const Shape& shape) const;

 private:
  std::shared_ptr<Buffer> buffer_;
  std::byte* data_ = nullptr;
  Context context_;
  Shape shape_;
  DType dtype_ = DType::kFloat32;
};

}  // namespace mxpool
