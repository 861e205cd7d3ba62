#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <utility>

#include "storage/base/arithmetic.h"
#include "storage/device/host/host_device.h"

namespace mxpool {

// A device for a pool of spilled blocks. A segment is a sparse file, and backing a page gives it
// disk space. One thread at a time.
class FilePages final : public SynchronousDevice, private PageSource {
 public:
  // Throws unless files can be created in `folder`.
  explicit FilePages(std::string folder);

  std::string name() const override { return folder_; }
  size_t headroom() const override { return 0; }
  bool uses_host_memory() const override { return false; }
  PageSource& pages() override { return *this; }
  MemoryInfo memory() const override;

  bool Holds(const void* block) const;
  // Zeroes the range, without touching its pages if the file system supports that.
  void Zero(void* memory, size_t bytes);
  size_t ResidentBytes() const;
  // Writes about `bytes` back to disk and drops them from memory, resuming where the last call
  // stopped.
  void Evict(size_t bytes);
  // Call in a forked child. The child's writes become private to it, and so are never evicted.
  void MakePrivate() noexcept;

 private:
  struct File {
    int descriptor;
    size_t bytes;
    size_t used;  // up to the last page that was ever backed
  };

  size_t page_size() const override { return kMiB; }
  void* Reserve(size_t bytes) override;
  void Unreserve(void* base, size_t bytes) override;
  bool Back(void* pages, size_t bytes) override;
  void Unback(void* pages, size_t bytes) override;
  std::pair<File&, off_t> PlaceOf(uintptr_t address);

  std::string folder_;
  std::map<uintptr_t, File> files_;
  uintptr_t hand_ = 0;
  bool is_private_ = false;
};

}  // namespace mxpool
