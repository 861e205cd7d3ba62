#include "storage/frameworks/spill_files.h"

#include <dmlc/logging.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "storage/base/byte_size.h"
#include "storage/base/fork.h"
#include "storage/frameworks/file_pages.h"
#include "storage/frameworks/resident_files.h"
#include "storage/job/census.h"
#include "storage/job/job.h"
#include "storage/pool/report.h"

namespace mxpool {
namespace {

// Freed pages are kept for reuse up to the budget, or this if it is more.
constexpr size_t kLeastCached = 64 * kMiB;

}  // namespace

class SpillFiles::Store {
 public:
  explicit Store(const std::string& folder) : files(folder) {
    if (Census* census = Census::Get()) pool.Attach(census->of_spill_files());
  }

  FilePages files;
  Pool pool{files, nullptr, INT64_MAX, "the disk's"};
  Stream& stream = files.stream(kComputeStream);
};

const bool SpillFiles::kForkHandlers = OnForkInnermost(
    {[] { Get().BeforeFork(); }, [] { Get().AfterFork(false); }, [] { Get().AfterFork(true); }});

SpillFiles& SpillFiles::Get() {
  static auto* const files = new SpillFiles;  // clients free during the exit
  return *files;
}

void SpillFiles::BeforeFork() {
  mutex_.lock();
  try {
    for (const auto& store : stores_) {
      store->pool.EmptyCache();
      store->files.CopyForChild();
    }
  } catch (const std::exception& error) {
    failure_to_copy_ = error.what();
  }
  ResidentFiles::Get().BeforeFork();
}

void SpillFiles::AfterFork(bool is_child) {
  const std::lock_guard lock(mutex_, std::adopt_lock);
  ResidentFiles::Get().AfterFork(is_child);
  const std::string failure = std::exchange(failure_to_copy_, {});
  if (!is_child) {
    for (const auto& store : stores_) store->files.CloseCopies();
    return;
  }
  try {
    if (!failure.empty()) throw Error(failure);
    size_t bytes = 0;
    for (const auto& store : stores_) {
      store->files.MapCopies();
      store->pool.MarkInherited();
      bytes += store->pool.occupancy().in_use;
    }
    ResidentFiles::Get().SetSpilled(bytes);
  } catch (const std::exception& error) {
    // Carrying on would write into the parent's arrays.
    std::fprintf(stderr, "mxpool: a forked child must end: %s\n", error.what());
    _exit(1);
  }
}

std::string SpillFiles::CheckedFolder(const std::string& folder) {
  if (folder.empty()) throw InvalidArgument("the folder to spill to has an empty name");
  std::string path = std::filesystem::absolute(folder);
  close(OpenNamelessFile(path));
  return path;
}

void SpillFiles::SetFolder(const std::string& folder) {
  const std::lock_guard lock(mutex_);
  folder_ = folder;
  has_folder_ = !folder.empty();
}

std::string SpillFiles::folder() {
  const std::lock_guard lock(mutex_);
  return folder_.empty() ? std::filesystem::temp_directory_path().string() : folder_;
}

void* SpillFiles::Allocate(size_t bytes, const BlockOwner& owner) {
  const Occupancy host = Pool::Get(Context::Cpu()).occupancy();
  const std::string place = folder();
  const std::lock_guard lock(mutex_);
  most_cached_ = std::max(kLeastCached, host.budget);
  if (stores_.empty() || stores_.back()->files.name() != place)
    stores_.push_back(std::make_unique<Store>(place));
  const auto allocate = [&] {
    return stores_.back()->pool.TryAllocate(bytes, stores_.back()->stream, &owner);
  };
  void* block = nullptr;
  try {
    block = allocate();
  } catch (const FileError&) {
    if (stores_.back()->files.is_intact()) throw;
    stores_.push_back(std::make_unique<Store>(place));
    block = allocate();
  }
  if (block == nullptr) {
    throw OutOfMemory(
        StrCat("Out of memory on cpu(0): ", FrameworkOf(&owner), "'s request for ",
               FormatBytesExactly(bytes), " does not fit in the budget, nor on the disk of '",
               place, "', which has ", FormatBytes(stores_.back()->files.memory().free), " free"),
        bytes, host.budget, host.in_use);
  }
  Publish();
  return block;
}

void SpillFiles::Publish() {
  size_t bytes = 0;
  for (const auto& store : stores_) bytes += store->pool.occupancy().in_use;
  ResidentFiles::Get().SetSpilled(bytes);
  if (const Job* job = Job::Get()) job->member().spilled = bytes;
}

SpillFiles::Store& SpillFiles::StoreOf(const void* block) {
  return **std::find_if(stores_.begin(), stores_.end(),
                        [&](const auto& store) { return store->files.Holds(block); });
}

bool SpillFiles::Grow(void* block, size_t bytes) {
  const std::lock_guard lock(mutex_);
  Store& store = StoreOf(block);
  const bool has_grown = store.files.is_intact() && store.pool.Grow(block, bytes, store.stream);
  Publish();
  return has_grown;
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
  Publish();
  try {
    // Dead values are not worth writing out, nor reading back before the next write to them.
    const Occupancy now = store.pool.occupancy();
    if (is_on_disk || (bytes > 0 && now.committed - now.in_use > most_cached_))
      store.pool.EmptyCache();
  } catch (const std::exception& error) {
    LOG(WARNING) << "mxpool: " << error.what();
  }
}

void SpillFiles::EmptyCache() {
  const std::lock_guard lock(mutex_);
  for (const auto& store : stores_) store->pool.EmptyCache();
}

}  // namespace mxpool
