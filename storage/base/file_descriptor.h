#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

#include "storage/base/error.h"

namespace mxpool {

// "cannot write 'out.npy': No space left on device".
inline FileError FileFailure(const char* action, const std::string& path, int error_number) {
  return {StrCat("cannot ", action, " '", path, "': ", std::strerror(error_number)), error_number};
}

class FileDescriptor {
 public:
  explicit FileDescriptor(int number = -1) : number_(number) {}
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor() { Close(); }

  int get() const { return number_; }
  bool is_open() const { return number_ >= 0; }
  void Close() {
    if (is_open()) close(std::exchange(number_, -1));
  }

 private:
  int number_;
};

// Returns 0 on success, or the errno of the failed write.
inline int WriteFully(int descriptor, const void* data, size_t bytes) {
  for (const auto* next = static_cast<const char*>(data); bytes > 0;) {
    const ssize_t written = write(descriptor, next, bytes);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return errno;
    next += written;
    bytes -= written;
  }
  return 0;
}

}  // namespace mxpool
