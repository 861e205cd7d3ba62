#include "storage/frameworks/gpu_blocks.h"

#include <algorithm>

#include "storage/device/cuda/cuda_device.h"
#include "storage/device/per_device.h"

namespace mxpool {
namespace {

std::unique_ptr<ForeignStreams> StreamsOf(Context gpu) {
  if constexpr (kWithCuda) return NewForeignStreams(Device::Get(gpu));
  return nullptr;
}

}  // namespace

GpuBlocks& GpuBlocks::Get(int gpu) {
  static auto* const all = new PerDevice<GpuBlocks>;
  const Context context = Context::Gpu(gpu);
  Pool::Get(context);  // throws if there is no such GPU
  return all->Get(context, [&] { return std::unique_ptr<GpuBlocks>(new GpuBlocks(context)); });
}

GpuBlocks::GpuBlocks(Context gpu) : gpu_(gpu), streams_(StreamsOf(gpu)) {
  Pool::Get(gpu).SetKeeper(*this);
}

void* GpuBlocks::Allocate(Client& client, size_t bytes, void* stream) {
  if (streams_->IsCapturing(stream)) {
    throw Unsupported(
        "mxpool cannot allocate while a CUDA graph is captured, since the graph would use the "
        "block after it is freed. Run this code without CUDA graphs, or without the pool");
  }
  GiveBack(false);
  Stream& relay = streams_->RelayOf(stream);
  void* block = client.Place(gpu_, std::max<size_t>(bytes, 1), relay);
  try {
    streams_->FollowRelay(stream);
    const std::lock_guard lock(mutex_);
    live_.try_emplace(block);
  } catch (...) {
    client.FreeOnGpu(block, relay);
    throw;
  }
  return block;
}

void GpuBlocks::RecordStream(void* block, void* stream) {
  const std::lock_guard lock(mutex_);
  const auto found = live_.find(block);
  if (found == live_.end()) return;  // frameworks also pass borrowed memory
  auto& users = found->second;
  const auto is_it = [&](const ForeignStreams::HeldStream& user) { return user.get() == stream; };
  if (std::none_of(users.begin(), users.end(), is_it)) users.push_back(streams_->Hold(stream));
}

bool GpuBlocks::Free(Client& client, void* block, void* stream) {
  const std::lock_guard lock(mutex_);
  const auto entry = live_.extract(block);
  if (!entry) return false;
  Waiting freed{&client, block, &streams_->RelayOf(stream), {}};
  if (!streams_->LeadRelay(stream)) freed.marks.push_back(streams_->Mark(stream));
  for (const ForeignStreams::HeldStream& user : entry.mapped()) {
    if (user.get() != stream) freed.marks.push_back(streams_->Mark(user.get()));
  }
  if (freed.marks.empty()) return client.FreeOnGpu(block, *freed.relay);
  waiting_.push_back(std::move(freed));
  return true;
}

void GpuBlocks::GiveBack(bool may_wait) {
  const std::lock_guard lock(mutex_);
  if (waiting_.empty() || NumGpus() == 0) return;  // a forked child has no GPU
  const auto is_reached = [&](const auto& mark) { return mark->IsReached(may_wait); };
  waiting_.remove_if([&](const Waiting& freed) {
    if (!std::all_of(freed.marks.begin(), freed.marks.end(), is_reached)) return false;
    freed.client->FreeOnGpu(freed.block, *freed.relay);
    return true;
  });
}

}  // namespace mxpool
