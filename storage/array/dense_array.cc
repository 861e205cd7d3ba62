#include "storage/array/dense_array.h"

#include <dmlc/logging.h>

#include <utility>

namespace mxpool {

DenseArray::DenseArray(Context context, const ArrayLabel& label)
    : buffer_(std::make_shared<Buffer>(context, label)),
      data_(buffer_->data()),
      context_(context),
      shape_(label.shape),
      dtype_(label.dtype) {}

DenseArray DenseArray::Borrow(Context context, const Shape& shape, DType dtype, void* data,
                              std::shared_ptr<void> lender, bool read_only) {
  if (AddressOf(data) % SizeOf(dtype) != 0) {
    throw InvalidArgument(StrCat("cannot share ", dtype, " values at address ", data,
                                 ", which is not a multiple of their size; copy them instead"));
  }
  Stream& stream = ComputeStream(context);
  stream.BeginSharing();
  const std::shared_ptr<void> after_stream(&stream, [lender = std::move(lender)](Stream* user) {
    user->Drain();
    user->EndSharing();
  });
  DenseArray array;
  array.buffer_ = std::make_shared<Buffer>(data, after_stream, read_only);
  array.data_ = array.buffer_->data();
  array.context_ = context;
  array.shape_ = shape;
  array.dtype_ = dtype;
  return array;
}

DenseArray DenseArray::Map(std::shared_ptr<const MappedFile> file, size_t offset,
                           const Shape& shape, DType dtype) {
  CHECK(offset <= file->size() && shape.size() * SizeOf(dtype) <= file->size() - offset);
  DenseArray array;
  array.buffer_ = std::make_shared<Buffer>(std::move(file));
  array.data_ = array.buffer_->data() + offset;
  array.shape_ = shape;
  array.dtype_ = dtype;
  return array;
}

DenseArray DenseArray::Reinterpreted(const Shape& shape, DType dtype) const {
  DenseArray array = *this;
  array.shape_ = shape;
  array.dtype_ = dtype;
  CHECK_EQ(array.bytes(), bytes());
  return array;
}

DenseArray DenseArray::View(int64_t offset, const Shape& shape) const {
  CHECK(offset >= 0 && offset + shape.size() <= shape_.size());
  DenseArray view = *this;
  view.data_ += offset * SizeOf(dtype_);
  view.shape_ = shape;
  return view;
}

}  // namespace mxpool
