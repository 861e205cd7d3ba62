#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

namespace mxpool {

// Memory in nameless files, which vanish with the process. Disk space is claimed before a block is
// handed out, so a full disk is an exception and not a SIGBUS. One thread at a time.
class SpillFiles {
 public:
  explicit SpillFiles(const std::string& folder);
  ~SpillFiles();

  // For later blocks. Throws unless files can be made there.
  void MoveTo(const std::string& folder);

  void* Allocate(size_t bytes);
  void Free(void* block);
  void EmptyCache();

  // In a forked child: its writes become its own, and later blocks go to new files.
  void DetachFromParent() noexcept;

 private:
  class Store;

  std::string folder_;
  std::vector<std::unique_ptr<Store>> stores_;  // only the last may take new blocks
  bool last_is_open_ = false;
};

}  // namespace mxpool
