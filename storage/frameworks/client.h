// Another library that takes its memory from the process's pools. All clients share each pool's
// budget, and the files that host requests spill to.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "storage/base/fork.h"
#include "storage/pool/pool.h"

namespace mxpool {

struct ClientStats {
  uint64_t num_allocs = 0;
  uint64_t num_stale_frees = 0;
  size_t in_use = 0;  // in the pools
  size_t spilled = 0;
  size_t peak_spilled = 0;
};

class MXPOOL_API Client final : public BlockOwner {
 public:
  // Returns the client of this name. It is created at first use, and never destroyed.
  static Client& Named(const std::string& name);
  static std::vector<Client*> All();

  std::string Describe() const override;
  const char* framework() const override { return name_.c_str(); }
  ClientStats stats() const;
  // Returns why the client's last request was refused, and clears that reason. For frameworks that
  // put their own words in the error.
  std::string TakeRefusal();

  // Allocates host memory, and never returns null. Small blocks go through the thread's cache.
  void* Allocate(size_t bytes);
  // With room for `bytes` from kPadding bytes past its start. A large block's padding is left out
  // of the statistics.
  static constexpr size_t kPadding = 16;
  void* AllocatePadded(size_t bytes);
  // For a caller that cannot fail: a block in a file, whether or not there is a folder to spill to.
  void* AllocateInFile(size_t bytes);
  static void Zero(void* block, size_t bytes);
  // Lengthens a large host block where it lies. Returns false if it cannot.
  static bool Grow(void* block, size_t bytes);
  // These take a host block of any client. For other memory they return false or 0.
  static bool Free(void* block) noexcept;
  static size_t SizeOf(const void* block);
  static bool IsSpilled(const void* block);

  // Allocates on any device, without rounding up to a size class. `stream` is the first to use the
  // block.
  void* Place(Context context, size_t bytes, Stream& stream);
  // Like Place, but never spills to a file, and returns null if the pool refuses.
  void* TryPlace(Context context, size_t bytes, Stream& stream);
  // Frees a block on a GPU. `stream` is the last to use the block.
  bool FreeOnGpu(void* block, Stream& stream);

 private:
  class Keeper;
  class AtLine;

  Client(std::string name, int number) : name_(std::move(name)), number_(number) {}
  struct Request {
    Context context;
    size_t bytes;
    Stream& stream;
    const BlockOwner& owner;
    bool is_padded;
  };

  Request Prepare(Context context, size_t bytes, Stream& stream, bool is_padded = false);
  const BlockOwner& OwnerAt(const char* line);
  void* TryPlace(const Request& request);
  void* Place(const Request& request);
  void* Adopt(void* block, const Request& request, uint8_t kind);
  void Count(size_t bytes, uint8_t kind);
  void* AllocateUncached(size_t bytes);
  static void Release(void* block) noexcept;

  const std::string name_;
  const int number_;
  // These leave out what the threads' caches count.
  std::atomic<uint64_t> num_allocs_{0};
  std::atomic<size_t> pooled_{0};
  std::atomic<uint64_t> num_stale_frees_{0};
  std::atomic<size_t> spilled_{0};
  std::atomic<size_t> peak_spilled_{0};
  ResetByFork<std::mutex> refusal_mutex_;
  std::string refusal_;
};

}  // namespace mxpool
