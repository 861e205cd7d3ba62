// Serves libmxnet from the process's pools, and makes up for what MXNet assumes of its storage.
// This class lives in libmxpool, where Python can reach it. plugin.cc only adapts it to MXNet's
// interface.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "storage/frameworks/client.h"

namespace mxpool {

// The first and last version, as MXGetVersion numbers them, whose storage layout is known.
constexpr std::pair<int, int> kMxnetVersions{10900, 10999};

// The ticket distinguishes a block from a later one at the same address, so that a stale free
// cannot release the later block.
struct MxnetBlock {
  void* data = nullptr;
  int32_t ticket = -1;
};

class MXPOOL_API MxnetBackend {
 public:
  static MxnetBackend& Get();
  static bool Serves(Context context);

  void NoteAttached();
  bool is_attached() const { return attached_; }
  // `in_use` counts the sizes that MXNet asked for, without rounding.
  ClientStats stats() const;

  // The memory is idle, so any of MXNet's streams may use it.
  MxnetBlock Allocate(Context context, size_t bytes);
  void Free(MxnetBlock block);
  // MXNet frees its scratch and then allocates more, and goes on using the old block if that is
  // refused. So the block stays live until this thread's next request has been granted. MXNet also
  // frees this way to make room for cuDNN's own allocations, so a GPU gets the memory back
  // meanwhile.
  void FreeToRegrow(MxnetBlock block);
  void EmptyCache(Context context);

 private:
  struct Record {
    void* data;
    size_t bytes;
    Context context;
    int32_t ticket;
    bool spilled;
  };

  MxnetBackend() = default;
  static const bool kForkHandlers;

  std::optional<Record> Find(MxnetBlock block) const;
  void* Place(Context context, size_t bytes);
  void Release(const Record& record);
  void ReleaseQuarantine();

  Client& client_ = Client::Named("MXNet");
  std::atomic<bool> attached_{false};
  // Never held while calling a process-wide pool.
  mutable std::mutex mutex_;
  std::unordered_map<void*, Record> live_;
  uint64_t num_tickets_ = 0;
  uint64_t num_stale_frees_ = 0;
  size_t in_use_ = 0;
  bool uses_gpus_ = false;
  // MXNet frees GPU memory that its streams are still using, and does not say which streams. Such
  // blocks wait here, so that one wait for the whole device clears many of them.
  std::vector<Record> quarantine_;
  size_t quarantined_bytes_ = 0;
};

}  // namespace mxpool
