#include "storage/mxnet/backend.h"

#include <dmlc/logging.h>

#include "storage/base/fork.h"
#include "storage/base/text.h"
#include "storage/frameworks/budget.h"
#include "storage/frameworks/spill_files.h"
#include "storage/job/refusals.h"

namespace mxpool {
namespace {

constexpr size_t kMostQuarantinedBlocks = 1024;
constexpr size_t kMostQuarantinedBytes = 256 * kMiB;

// Plain data, because MXNet still frees while the thread's other objects are being destroyed.
thread_local MxnetBlock regrown;

std::atomic<MxnetBackend*> existing{nullptr};

}  // namespace

const bool MxnetBackend::kForkHandlers = OnFork({
    [] {
      if (MxnetBackend* backend = existing) backend->mutex_.lock();
    },
    [] {
      if (MxnetBackend* backend = existing) backend->mutex_.unlock();
    },
    [] {
      MxnetBackend* backend = existing;
      if (backend == nullptr) return;
      backend->uses_gpus_ = false;
      backend->quarantine_.clear();
      backend->quarantined_bytes_ = 0;
      backend->mutex_.unlock();
    },
});

MxnetBackend& MxnetBackend::Get() {
  static MxnetBackend* const backend = existing = new MxnetBackend;  // outlives MXNet's arrays
  return *backend;
}

bool MxnetBackend::Serves(Context context) { return kWithCuda || !context.is_gpu(); }

void MxnetBackend::NoteAttached() { attached_ = true; }

ClientStats MxnetBackend::stats() const {
  ClientStats stats = client_.stats();
  const std::lock_guard lock(mutex_);
  stats.num_stale_frees = num_stale_frees_;
  stats.in_use = in_use_;
  return stats;
}

std::optional<MxnetBackend::Record> MxnetBackend::Find(MxnetBlock block) const {
  const std::lock_guard lock(mutex_);
  const auto found = live_.find(block.data);
  if (found == live_.end() || found->second.ticket != block.ticket) return std::nullopt;
  return found->second;
}

void* MxnetBackend::Place(Context context, size_t bytes) {
  Stream& stream = ComputeStream(context);
  void* data = client_.TryPlace(context, bytes, stream);
  if (data == nullptr) {
    ReleaseQuarantine();
    data = client_.Place(context, bytes, stream);
  }
  try {
    stream.Synchronize();  // our own work may have been the last to use the block
  } catch (const Error&) {
    Release({data, bytes, context, -1, false});
    throw;
  }
  return data;
}

MxnetBlock MxnetBackend::Allocate(Context context, size_t bytes) {
  MxnetBlock outgrown = std::exchange(regrown, {});
  // Scratch regrows on its own device, and to a larger size.
  const std::optional<Record> old = outgrown.data != nullptr ? Find(outgrown) : std::nullopt;
  if (!old || old->context != context || old->bytes >= bytes) Free(std::exchange(outgrown, {}));
  MxnetBlock block;
  if (bytes > 0) {
    void* data = nullptr;
    try {
      data = Place(context, bytes);
    } catch (const Error& error) {
      NoteRefusalExplained();
      // MXNet goes on using the outgrown block.
      if (outgrown.data == nullptr || !context.is_gpu() || Pool::Get(context).Refill(outgrown.data))
        throw;
      throw Error(StrCat(error.what(), "\nSomething else has filled ", context,
                         ", so MXNet's earlier scratch is lost, and later work there may fail"));
    }
    Record record{data, bytes, context, -1, Client::IsSpilled(data)};
    const std::lock_guard lock(mutex_);
    record.ticket = static_cast<int32_t>(num_tickets_++ % INT32_MAX);
    live_[data] = record;
    in_use_ += record.spilled ? 0 : bytes;
    uses_gpus_ |= context.is_gpu();
    block = {data, record.ticket};
  }
  Free(outgrown);
  return block;
}

void MxnetBackend::Free(MxnetBlock block) {
  if (block.data == nullptr) return;
  std::unique_lock lock(mutex_);
  const auto found = live_.find(block.data);
  if (found == live_.end() || found->second.ticket != block.ticket) {
    ++num_stale_frees_;
    return;
  }
  const Record record = live_.extract(found).mapped();
  in_use_ -= record.spilled ? 0 : record.bytes;
  if (record.spilled || record.context.type == DeviceType::kCpu ||
      (!uses_gpus_ && !record.context.is_gpu())) {
    lock.unlock();
    return Release(record);
  }
  quarantine_.push_back(record);
  quarantined_bytes_ += record.bytes;
  const bool is_full =
      quarantine_.size() > kMostQuarantinedBlocks || quarantined_bytes_ > kMostQuarantinedBytes;
  lock.unlock();
  try {
    if (is_full) ReleaseQuarantine();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // MXNet frees from destructors, also while CUDA unloads. The next request reports a real fault.
  }
}

void MxnetBackend::FreeToRegrow(MxnetBlock block) {
  if (block.data == nullptr) return;
  Free(std::exchange(regrown, block));
  try {
    if (const std::optional<Record> record = Find(block); record && record->context.is_gpu()) {
      Device::Get(record->context).Synchronize();  // as cudaFree would
      Pool::Get(record->context).Vacate(block.data);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): as in Free
  }
}

void MxnetBackend::Release(const Record& record) {
  if (record.context.is_gpu()) {
    client_.FreeOnGpu(record.data, ComputeStream(record.context));
  } else {
    Client::Free(record.data);
  }
}

void MxnetBackend::ReleaseQuarantine() {
  std::unique_lock lock(mutex_);
  const std::vector<Record> records = std::exchange(quarantine_, {});
  const size_t bytes = std::exchange(quarantined_bytes_, 0);
  lock.unlock();
  if (records.empty()) return;
  try {
    for (const Context gpu : AdoptedGpus()) Device::Get(gpu).Synchronize();
  } catch (const Error&) {
    lock.lock();
    quarantine_.insert(quarantine_.end(), records.begin(), records.end());
    quarantined_bytes_ += bytes;
    throw;
  }
  for (const Record& record : records) Release(record);
}

void MxnetBackend::EmptyCache(Context context) {
  Free(std::exchange(regrown, {}));
  ReleaseQuarantine();
  Pool::Get(context).EmptyCache();
  if (!context.is_gpu()) SpillFiles::Get().EmptyCache();
}

}  // namespace mxpool
