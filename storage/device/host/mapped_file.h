#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "storage/base/api.h"
#include "storage/base/file_descriptor.h"
#include "storage/device/host/bus_errors.h"

namespace mxpool {

// A whole file, mapped for reading. Its pages belong to the operating system's cache, so no budget
// counts them. Replacing the file by a rename leaves the mapping as it is. The file may also be
// overwritten or truncated in place, so call CheckUnchanged after reading the data.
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

  // Throws FileError if the file was written to since it was mapped.
  void CheckUnchanged() const;

  // A hash of the file's size, its modification time and samples of its contents.
  uint64_t Fingerprint() const;

 private:
  std::string path_;
  const std::byte* data_ = nullptr;
  size_t size_ = 0;
  FileDescriptor descriptor_;
  struct stat status_{};
  std::optional<BusErrorGuard> guard_;
};

}  // namespace mxpool
