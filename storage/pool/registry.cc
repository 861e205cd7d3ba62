#include "storage/pool/registry.h"

#include <dmlc/logging.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "storage/base/byte_size.h"
#include "storage/base/fork.h"
#include "storage/base/text.h"
#include "storage/device/per_device.h"
#include "storage/pool/trace_writer.h"

namespace mxpool {
namespace {

// The rest of the host's memory is for NumPy arrays, the interpreter and the file cache.
constexpr size_t kDefaultHostPercent = 80;

PerDevice<Pool> pools;

// Guarded by the pools' creation mutex.
std::vector<PoolObserver*>& Observers() {
  static auto* const observers = new std::vector<PoolObserver*>;
  return *observers;
}

// "%p" stands for the process id, which keeps the traces of child processes apart.
std::unique_ptr<Recording> RecordingFromEnvironment(bool only_its_own) {
  std::optional<std::string> path = Environment("MXPOOL_TRACE");
  if (!path) return nullptr;
  if (const size_t at = path->find("%p"); at != std::string::npos) {
    path->replace(at, 2, std::to_string(getpid()));
  } else if (only_its_own) {
    return nullptr;
  }
  return std::make_unique<Recording>(*path);
}

}  // namespace

const bool PoolRegistry::kForkHandlers =
    OnFork({[] { pools.creation_mutex().lock(); }, [] { pools.creation_mutex().unlock(); },
            [] { pools.creation_mutex().unlock(); }}) &&
    OnForkInnermost({LockAll, UnlockAll, ResumeInChild});

Pool& PoolRegistry::Get(Context context) {
  static const std::unique_ptr<Recording> recording = RecordingFromEnvironment(yields_trace_);
  Device& device = Device::Get(context);
  return pools.Get(context, [&] {
    std::unique_ptr<Pool> pool = make_(device);
    for (PoolObserver* observer : Observers()) pool->Attach(*observer);
    return pool;
  });
}

std::unique_ptr<Pool> PoolRegistry::Create(Device& device) {
  const bool is_gpu = device.context().is_gpu();
  const char* variable = is_gpu ? "MXPOOL_GPU_BUDGET" : "MXPOOL_CPU_BUDGET";
  const MemoryInfo memory = device.memory();
  size_t budget = SaturatingSub(memory.free, device.headroom());
  std::string origin = StrCat("by default: the ", FormatBytes(memory.free),
                              " free at first use, less ", FormatBytes(device.headroom()));
  if (const std::optional<std::string> asked = Environment(variable)) {
    try {
      budget = ParseByteSize(*asked, memory.total);
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(StrCat(variable, ": ", error.what()));
    }
    origin = StrCat("from ", variable);
  } else if (device.uses_host_memory() && memory.free / 100 * kDefaultHostPercent < budget) {
    budget = memory.free / 100 * kDefaultHostPercent;
    origin = StrCat("by default: ", kDefaultHostPercent, "% of the ", FormatBytes(memory.free),
                    " available at first use");
  }
  return std::make_unique<Pool>(device, is_gpu ? nullptr : PinnedPages(), budget, origin);
}

void PoolRegistry::EmptyHostMemoryCaches() {
  pools.ForEachExisting([](Pool& pool) {
    const bool reachable = !pool.device().context().is_gpu() || NumGpus() > 0;
    if (reachable && pool.device().uses_host_memory()) pool.EmptyCache();
  });
}

void PoolRegistry::Attach(PoolObserver& observer) {
  pools.ForEachExisting([](Pool& pool) { pool.Reclaim(false); });
  const std::lock_guard lock(pools.creation_mutex());
  Observers().push_back(&observer);
  is_observed_ = true;
  pools.ForEachExisting([&](Pool& pool) { pool.Attach(observer); });
}

void PoolRegistry::Detach(PoolObserver& observer) {
  const std::lock_guard lock(pools.creation_mutex());
  std::vector<PoolObserver*>& all = Observers();
  all.erase(std::remove(all.begin(), all.end(), &observer), all.end());
  is_observed_ = !all.empty();
  pools.ForEachExisting([&](Pool& pool) { pool.Detach(observer); });
}

void PoolRegistry::LockAll() {
  pools.ForEachExisting([](Pool& pool) { pool.mutex_.lock(); });
}

void PoolRegistry::UnlockAll() {
  pools.ForEachExisting([](Pool& pool) { pool.mutex_.unlock(); });
}

// Drops the observers, so that the child does not write to the parent's traces.
void PoolRegistry::ResumeInChild() {
  Observers().clear();
  is_observed_ = false;
  pools.ForEachExisting([](Pool& pool) { pool.observers_.clear(); });
  UnlockAll();
}

Recording::Recording(const std::string& path)
    : trace_(std::make_unique<TraceWriter>(path)), process_(getpid()) {
  PoolRegistry::Attach(*trace_);
}

Recording::~Recording() {
  try {
    Finish();
  } catch (const std::exception& error) {
    LOG(WARNING) << "mxpool: " << error.what();
  }
}

void Recording::Finish() {
  const std::unique_ptr<TraceWriter> trace = std::move(trace_);
  if (trace == nullptr || getpid() != process_) return;
  PoolRegistry::Detach(*trace);
  trace->Finish();
}

}  // namespace mxpool
