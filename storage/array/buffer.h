#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "storage/array/dtype.h"
#include "storage/array/shape.h"
#include "storage/device/host/mapped_file.h"
#include "storage/pool/allocation.h"

namespace mxpool {

// What an array's memory is for, in errors and reports.
struct MXPOOL_API ArrayLabel final : BlockOwner {
  ArrayLabel(const Shape& shape, DType dtype, const char* origin, bool computed)
      : shape(shape), dtype(dtype), origin(origin), computed(computed) {}

  std::string Describe() const override;
  bool is_result() const override { return computed; }

  Shape shape;
  DType dtype;
  const char* origin;  // a literal: the operator or function that made the array
  bool computed;
  const char* line = nullptr;  // of the script that made a large array
};

// The memory behind arrays: a block of a pool, a mapped file, or memory that belongs to someone
// else.
class MXPOOL_API Buffer {
 public:
  Buffer(Context context, const ArrayLabel& label);
  Buffer(void* data, std::shared_ptr<void> lender, bool read_only);
  explicit Buffer(std::shared_ptr<const MappedFile> file);

  std::byte* data() const { return data_; }
  // Returns 0 for borrowed memory.
  size_t bytes() const { return label_.shape.size() * SizeOf(label_.dtype); }
  bool read_only() const { return read_only_; }
  bool is_borrowed() const { return lender_ != nullptr; }
  const MappedFile* file() const { return file_.get(); }
  bool is_pinned() const { return pinned_; }

  // Whether code outside mxpool can reach the memory. Copying on write would then break the link.
  bool is_external() const { return is_borrowed() || exports_ > 0; }
  void BeginExport() { ++exports_; }
  void EndExport() { --exports_; }

  // A number that bounds the values from above, if the host knows one and that none is negative or
  // NaN. A GPU can then take them for ids without a check. Whatever writes in place must forget it.
  std::optional<int64_t> largest_id() const {
    const int64_t largest = largest_id_;
    return largest >= 0 ? std::optional(largest) : std::nullopt;
  }
  void set_largest_id(int64_t largest) { largest_id_ = largest; }
  void ForgetLargestId() { largest_id_ = -1; }

 private:
  ArrayLabel label_;
  Allocation block_;
  std::shared_ptr<void> lender_;
  std::shared_ptr<const MappedFile> file_;
  std::byte* data_;
  bool read_only_ = false;
  bool pinned_ = false;
  std::atomic<int> exports_{0};
  std::atomic<int64_t> largest_id_{-1};
};

}  // namespace mxpool
