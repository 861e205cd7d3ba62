#include "storage/array/buffer.h"

#include <utility>

#include "storage/base/caller.h"

namespace mxpool {
namespace {

ArrayLabel WithCaller(ArrayLabel label) {
  if (label.shape.size() * SizeOf(label.dtype) > kLargeRequest) label.line = FindCaller().line;
  return label;
}

}  // namespace

std::string ArrayLabel::Describe() const {
  return StrCat("the ", shape, ' ', dtype, computed ? " result of " : " array from ", origin,
                MadeAt(line));
}

Buffer::Buffer(Context context, const ArrayLabel& label)
    : label_(WithCaller(label)),
      block_(Allocate(context, bytes(), label_)),
      data_(block_.get()),
      pinned_(KindOf(context) == MemoryKind::kPinned) {}

Buffer::Buffer(void* data, std::shared_ptr<void> lender, bool read_only)
    : label_({0}, DType::kUint8, "", false),
      lender_(std::move(lender)),
      data_(static_cast<std::byte*>(data)),
      read_only_(read_only) {}

Buffer::Buffer(std::shared_ptr<const MappedFile> file)
    : Buffer(const_cast<std::byte*>(file->data()), nullptr, true) {
  file_ = std::move(file);
}

}  // namespace mxpool
