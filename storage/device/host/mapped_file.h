#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "storage/base/api.h"

namespace mxpool {

// A whole file, mapped for reading. Its pages belong to the operating system's cache, and so to no
// budget. Replacing the file by a rename leaves the mapping as it is.
class MXPOOL_API MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  // Absolute, with links followed.
  const std::string& path() const { return path_; }
  const std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

  // Differs for a file of another size, time of change or sampled contents.
  uint64_t Fingerprint() const;

 private:
  std::string path_;
  const std::byte* data_ = nullptr;
  size_t size_ = 0;
  int64_t changed_ns_ = 0;
};

}  // namespace mxpool
