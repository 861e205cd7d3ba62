#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "storage/base/arithmetic.h"
#include "storage/device/host/host_device.h"

namespace mxpool {

// It vanishes when it is closed.
MXPOOL_API int OpenNamelessFile(const std::string& folder);

// A device for a pool of spilled blocks. A segment is a sparse file, and backing a page gives it
// disk space. One thread at a time.
class FilePages final : public SynchronousDevice, private PageSource {
 public:
  explicit FilePages(std::string folder) : folder_(std::move(folder)) {}

  std::string name() const override { return folder_; }
  size_t headroom() const override { return 0; }
  bool uses_host_memory() const override { return false; }
  PageSource& pages() override { return *this; }
  MemoryInfo memory() const override;

  bool Holds(const void* block) const;
  // False once the program has closed one of the files. Their pages stay, but none can be added.
  bool is_intact() const;
  // Zeroes the range, without touching its pages if the file system supports that.
  void Zero(void* memory, size_t bytes);

  // A fork shares a file's pages, so the child gets copies of the files. It cannot map them
  // privately: it would see the parent's later writes, and its own would be anonymous memory.
  void CopyForChild();
  void CloseCopies();
  void MapCopies();

 private:
  struct File {
    int descriptor;
    ino_t inode;
    size_t bytes;
    std::vector<bool> is_backed;  // by page
    int copy = -1;
  };

  size_t page_size() const override { return kMiB; }
  bool takes_process_addresses() const override { return true; }
  void* Reserve(size_t bytes) override;
  void Unreserve(void* base, size_t bytes) override;
  bool Back(void* pages, size_t bytes) override;
  void Unback(void* pages, size_t bytes) override;
  std::pair<File&, off_t> PlaceOf(uintptr_t address);
  int DescriptorOf(const File& file) const;

  std::string folder_;
  std::map<uintptr_t, File> files_;
};

}  // namespace mxpool
