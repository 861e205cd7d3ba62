// Clients' blocks on one GPU, which they use on CUDA streams of their own.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "storage/device/foreign_streams.h"
#include "storage/frameworks/client.h"

namespace mxpool {

class MXPOOL_API GpuBlocks final : private BlockKeeper {
 public:
  static GpuBlocks& Get(int gpu);

  void* Allocate(Client& client, size_t bytes, void* stream);
  // Notes that the block is used on `stream`, which must outlive the block. While a stream has such
  // a block, its frees make no driver call.
  void RecordStream(void* block, void* stream);
  // `stream` may still be using the block. Returns false if `block` is not a live block.
  bool Free(Client& client, void* block, void* stream);

 private:
  // A freed block that other streams may still use. It waits here, so that no stream has to wait.
  struct Waiting {
    Client* client;
    void* block;
    Stream* relay;
    std::vector<std::unique_ptr<ForeignMark>> marks;
  };

  explicit GpuBlocks(Context gpu);
  void GiveBack(bool may_wait) override;

  const Context gpu_;
  const std::unique_ptr<ForeignStreams> streams_;
  ResetByFork<std::mutex> mutex_;
  // The live blocks, each with the streams that were recorded for it.
  std::unordered_map<void*, std::vector<ForeignStreams::HeldStream>> live_;
  std::list<Waiting> waiting_;
};

}  // namespace mxpool
