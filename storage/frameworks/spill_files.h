#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "storage/pool/pool.h"

namespace mxpool {

// Host memory in nameless files, which vanish with the process. Disk space is claimed before a
// block is handed out, so a full disk is an exception and not a SIGBUS. A container counts the
// files' resident pages, so a thread writes them back and drops them.
class MXPOOL_API SpillFiles {
 public:
  static SpillFiles& Get();

  // Sets the folder for later blocks. Throws unless files can be created in it.
  void SetFolder(const std::string& folder);
  bool has_folder() const { return has_folder_; }

  void* Allocate(size_t bytes, const BlockOwner& owner);
  void Zero(void* block, size_t bytes);
  size_t SizeOf(const void* block);
  void Free(void* block) noexcept;
  void EmptyCache();

  // Pairs of seconds since StartHistory and the bytes in files from that time on. A forked child
  // keeps no history.
  using History = std::vector<std::pair<double, size_t>>;
  void StartHistory();
  History TakeHistory();

 private:
  class Store;

  SpillFiles() = default;
  Store& StoreOf(const void* block);
  void AddToHistory() noexcept;
  void Trim();
  void KeepTrimming();
  static const bool kForkHandlers;

  std::atomic<bool> has_folder_{false};
  // Never held while calling a process-wide pool.
  std::mutex mutex_;
  std::string folder_;
  std::vector<std::unique_ptr<Store>> stores_;  // only the last may take new blocks
  bool last_is_open_ = false;
  bool is_trimming_ = false;  // whether the trimming thread is running
  size_t num_blocks_ = 0;
  size_t most_resident_ = 0;
  size_t granted_since_trim_ = 0;
  History history_;  // empty unless it is being kept
  std::chrono::steady_clock::time_point history_start_;
};

}  // namespace mxpool
