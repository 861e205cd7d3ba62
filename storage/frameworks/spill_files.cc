#include "storage/frameworks/spill_files.h"

#include <dmlc/logging.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <thread>

#include "storage/base/byte_size.h"
#include "storage/base/fork.h"
#include "storage/frameworks/file_pages.h"
#include "storage/pool/report.h"

namespace mxpool {
namespace {

// Beyond the budget, spilled blocks may keep this much resident: the larger of kLeastResident and
// the budget divided by kResidentPerBudget.
constexpr size_t kLeastResident = 64 * kMiB;
constexpr size_t kResidentPerBudget = 8;
constexpr std::chrono::milliseconds kTrimInterval(50);

}  // namespace

class SpillFiles::Store {
 public:
  explicit Store(const std::string& folder) : files(folder) {}

  FilePages files;
  Pool pool{files, nullptr, INT64_MAX, "the disk's"};
  Stream& stream = files.stream(kComputeStream);
};

const bool SpillFiles::kForkHandlers = OnFork({
    [] { Get().mutex_.lock(); },
    [] { Get().mutex_.unlock(); },
    [] {
      SpillFiles& spill = Get();
      for (const auto& store : spill.stores_) store->files.MakePrivate();
      spill.last_is_open_ = false;
      spill.is_trimming_ = false;
      spill.history_.clear();
      spill.mutex_.unlock();
    },
});

SpillFiles& SpillFiles::Get() {
  static auto* const files = new SpillFiles;  // clients free during the exit
  return *files;
}

void SpillFiles::SetFolder(const std::string& folder) {
  if (folder.empty()) throw InvalidArgument("the folder to spill to has an empty name");
  auto store = std::make_unique<Store>(std::filesystem::absolute(folder));
  const std::lock_guard lock(mutex_);
  if (last_is_open_ && folder_ == store->files.name()) return;
  folder_ = store->files.name();
  stores_.push_back(std::move(store));
  has_folder_ = last_is_open_ = true;
}

void* SpillFiles::Allocate(size_t bytes, const BlockOwner& owner) {
  const auto host = Pool::Get(Context::Cpu()).stats();
  const std::lock_guard lock(mutex_);
  most_resident_ = std::max(kLeastResident, host.budget / kResidentPerBudget);
  if (!last_is_open_) stores_.push_back(std::make_unique<Store>(folder_));
  last_is_open_ = true;
  // Trimming here makes the caller wait for the disk, so that allocations cannot outrun it.
  if (granted_since_trim_ > most_resident_ / 2) Trim();
  if (!is_trimming_) std::thread([this] { KeepTrimming(); }).detach();
  is_trimming_ = true;

  Store& store = *stores_.back();
  void* block = store.pool.TryAllocate(bytes, store.stream);
  if (block == nullptr) {
    throw OutOfMemory(
        StrCat("Out of memory on cpu(0): ", FrameworkOf(&owner), "'s request for ",
               FormatBytesExactly(bytes), " does not fit in the budget, nor on the disk of '",
               folder_, "', which has ", FormatBytes(store.files.memory().free), " free"),
        bytes, host.budget, host.in_use);
  }
  ++num_blocks_;
  granted_since_trim_ += bytes;
  AddToHistory();
  return block;
}

SpillFiles::Store& SpillFiles::StoreOf(const void* block) {
  return **std::find_if(stores_.begin(), stores_.end(),
                        [&](const auto& store) { return store->files.Holds(block); });
}

void SpillFiles::Zero(void* block, size_t bytes) {
  const std::lock_guard lock(mutex_);
  StoreOf(block).files.Zero(block, bytes);
}

size_t SpillFiles::SizeOf(const void* block) {
  const std::lock_guard lock(mutex_);
  return StoreOf(block).pool.SizeOf(block);
}

void SpillFiles::Free(void* block) noexcept {
  const std::lock_guard lock(mutex_);
  Store& store = StoreOf(block);
  const uintptr_t begin = RoundUp(AddressOf(block), kMiB);
  const size_t bytes =
      SaturatingSub(RoundDown(AddressOf(block) + store.pool.SizeOf(block), kMiB), begin);
  const bool is_on_disk = ResidentBytesIn(begin, bytes) < bytes;
  store.pool.Free(block, store.stream);
  --num_blocks_;
  AddToHistory();
  try {
    // Drop the freed pages, or the next write to them would first read dead values from disk.
    if (is_on_disk) store.pool.EmptyCache();
  } catch (const std::exception& error) {
    LOG(WARNING) << "mxpool: " << error.what();
  }
}

void SpillFiles::EmptyCache() {
  const std::lock_guard lock(mutex_);
  for (const auto& store : stores_) store->pool.EmptyCache();
}

void SpillFiles::StartHistory() {
  const std::lock_guard lock(mutex_);
  history_start_ = std::chrono::steady_clock::now();
  history_ = {{0, 0}};
  AddToHistory();
}

SpillFiles::History SpillFiles::TakeHistory() {
  const std::lock_guard lock(mutex_);
  AddToHistory();
  return std::exchange(history_, {});
}

void SpillFiles::AddToHistory() noexcept {
  if (history_.empty()) return;
  size_t bytes = 0;
  for (const auto& store : stores_) bytes += store->pool.stats().in_use;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - history_start_;
  try {
    history_.emplace_back(elapsed.count(), bytes);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // The history may miss a step, but a free must not fail.
  }
}

void SpillFiles::Trim() {
  granted_since_trim_ = 0;
  for (const auto& store : stores_) {
    if (store->files.ResidentBytes() <= most_resident_) continue;
    store->pool.EmptyCache();  // freed blocks need not be written
    const size_t resident = store->files.ResidentBytes();
    if (resident > most_resident_) store->files.Evict(resident - most_resident_ / 2);
  }
}

void SpillFiles::KeepTrimming() {
  sigset_t all{};
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  for (auto pause = std::chrono::steady_clock::duration(kTrimInterval);;) {
    std::this_thread::sleep_for(pause);
    const std::lock_guard lock(mutex_);
    const auto start = std::chrono::steady_clock::now();
    try {
      Trim();
    } catch (const std::exception& error) {
      LOG(WARNING) << "mxpool: " << error.what();
    }
    is_trimming_ = num_blocks_ > 0;
    if (!is_trimming_) return;
    pause = kTrimInterval + (std::chrono::steady_clock::now() - start) / 4;
  }
}

}  // namespace mxpool
