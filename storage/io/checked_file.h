// A file with a checksum for each block, so that a reader need check only the blocks that it reads.
// After the contents come the blocks' checksums, the length of the contents, and a checksum of
// those numbers. Each number is 64 bits, little-endian.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "storage/device/host/mapped_file.h"
#include "storage/io/atomic_file.h"

namespace mxpool {

class CheckedFile {
 public:
  static constexpr size_t kBlockBytes = 16384;

  // Throws FileError unless the file ends as it should.
  explicit CheckedFile(std::shared_ptr<const MappedFile> file);

  const std::shared_ptr<const MappedFile>& mapped() const { return file_; }
  // Of the contents.
  size_t size() const { return size_; }
  // Throws FileError unless these bytes of the contents are as they were written. Any thread may
  // call it, and each block is read only the first time.
  void Check(const std::byte* first, size_t bytes) const;
  [[noreturn]] void Refuse(const std::string& cause) const;

 private:
  std::shared_ptr<const MappedFile> file_;
  size_t size_ = 0;
  mutable std::vector<std::atomic<bool>> is_checked_;
};

// Replaces `path` whole, as AtomicFile does.
class CheckedFileWriter {
 public:
  CheckedFileWriter(std::string path, size_t least_bytes) : file_(std::move(path), least_bytes) {}

  size_t size() const { return size_; }
  void Write(const void* data, size_t bytes);
  void Commit();

 private:
  void WriteBlocks(const char* data, size_t bytes);

  AtomicFile file_;
  size_t size_ = 0;
  std::string open_block_;
  std::vector<uint64_t> checksums_;
};

}  // namespace mxpool
