#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "storage/pool/pool.h"

namespace mxpool {

// Host memory in nameless files, which vanish with the process. Disk space is claimed before a
// block is handed out, so a full disk is an exception and not a SIGBUS.
class MXPOOL_API SpillFiles {
 public:
  static SpillFiles& Get();

  // The absolute path. Throws unless files can be created there.
  static std::string CheckedFolder(const std::string& folder);
  // Sets the folder for later blocks. While there is none, they go to the temporary folder.
  void SetFolder(const std::string& folder);
  bool has_folder() const { return has_folder_; }
  std::string folder();

  void* Allocate(size_t bytes, const BlockOwner& owner);
  // Lengthens a block where it lies. Returns false if it cannot.
  bool Grow(void* block, size_t bytes);
  void Zero(void* block, size_t bytes);
  size_t SizeOf(const void* block);
  void Free(void* block) noexcept;
  void EmptyCache();

 private:
  class Store;

  SpillFiles() = default;
  Store& StoreOf(const void* block);
  void Publish();
  void BeforeFork();
  void AfterFork(bool is_child);
  static const bool kForkHandlers;

  std::atomic<bool> has_folder_{false};
  // Never held while calling a process-wide pool.
  PoolMutex<std::mutex> mutex_;
  std::string folder_;
  std::vector<std::unique_ptr<Store>> stores_;  // one for each folder. The last takes new blocks
  size_t most_cached_ = 0;
  std::string failure_to_copy_;
};

}  // namespace mxpool
