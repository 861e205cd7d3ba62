#include "storage/frameworks/file_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "storage/base/file_descriptor.h"
#include "storage/device/host/host_memory.h"

namespace mxpool {
namespace {

constexpr size_t kEvictionWindow = 8 * kMiB;

int OpenNamelessFile(const std::string& folder) {
  std::string path = folder + "/mxpool-spill-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) throw FileFailure("spill to", folder, errno);
  unlink(path.c_str());
  return descriptor;
}

}  // namespace

FilePages::FilePages(std::string folder) : folder_(std::move(folder)) {
  close(OpenNamelessFile(folder_));
}

MemoryInfo FilePages::memory() const {
  struct statvfs disk{};
  if (statvfs(folder_.c_str(), &disk) != 0) throw FileFailure("spill to", folder_, errno);
  return {disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize};
}

bool FilePages::Holds(const void* block) const {
  const auto after = files_.upper_bound(AddressOf(block));
  return after != files_.begin() &&
         AddressOf(block) - std::prev(after)->first < std::prev(after)->second.bytes;
}

void FilePages::Zero(void* memory, size_t bytes) {
  const auto [file, offset] = PlaceOf(AddressOf(memory));
  if (bytes < page_size() || is_private_ ||
      fallocate(file.descriptor, FALLOC_FL_ZERO_RANGE, offset, static_cast<off_t>(bytes)) != 0) {
    std::memset(memory, 0, bytes);
  }
}

size_t FilePages::ResidentBytes() const {
  size_t bytes = 0;
  for (const auto& [base, file] : files_)
    bytes += is_private_ ? 0 : ResidentBytesIn(base, file.used);
  return bytes;
}

// The system calls here are only advice: pages that they fail to evict stay in memory, intact.
void FilePages::Evict(size_t bytes) {
  if (is_private_) return;
  std::vector<uintptr_t> windows;
  for (const auto& [base, file] : files_) {
    for (size_t at = 0; at < file.used; at += kEvictionWindow) windows.push_back(base + at);
  }
  std::rotate(windows.begin(), std::upper_bound(windows.begin(), windows.end(), hand_),
              windows.end());
  std::vector<uintptr_t> chosen;
  for (size_t i = 0; i < windows.size() && bytes > 0; ++i) {
    const auto [file, offset] = PlaceOf(windows[i]);
    const size_t length = std::min(kEvictionWindow, file.used - offset);
    const size_t resident = ResidentBytesIn(windows[i], length);
    if (resident == 0) continue;
    madvise(PointerTo(windows[i]), length, MADV_DONTNEED);
    sync_file_range(file.descriptor, offset, kEvictionWindow, SYNC_FILE_RANGE_WRITE);
    chosen.push_back(hand_ = windows[i]);
    bytes = SaturatingSub(bytes, resident);
  }
  for (const uintptr_t window : chosen) {
    const auto [file, offset] = PlaceOf(window);
    sync_file_range(file.descriptor, offset, kEvictionWindow, SYNC_FILE_RANGE_WAIT_BEFORE);
    posix_fadvise(file.descriptor, offset, kEvictionWindow, POSIX_FADV_DONTNEED);
  }
}

void FilePages::MakePrivate() noexcept {
  if (std::exchange(is_private_, true)) return;  // mapping it anew would lose the parent's writes
  for (const auto& [base, file] : files_) {
    if (mmap(PointerTo(base), file.bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file.descriptor, 0) == MAP_FAILED) {
      // Carrying on would write into the parent's arrays.
      std::perror("mxpool: a forked child cannot get its own view of the spill files");
      std::abort();
    }
  }
}

void* FilePages::Reserve(size_t bytes) {
  const int descriptor = OpenNamelessFile(folder_);
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (base == MAP_FAILED) {
    close(descriptor);
    return nullptr;
  }
  files_[AddressOf(base)] = {descriptor, bytes, 0};
  return base;
}

void FilePages::Unreserve(void* base, size_t bytes) {
  munmap(base, bytes);
  close(files_.extract(AddressOf(base)).mapped().descriptor);
}

std::pair<FilePages::File&, off_t> FilePages::PlaceOf(uintptr_t address) {
  auto& [base, file] = *std::prev(files_.upper_bound(address));
  return {file, static_cast<off_t>(address - base)};
}

bool FilePages::Back(void* pages, size_t bytes) {
  if (bytes > memory().free) return false;  // a failing fallocate would fill the disk first
  const auto [file, offset] = PlaceOf(AddressOf(pages));
  int error = EINTR;
  while (error == EINTR)
    error = posix_fallocate(file.descriptor, offset, static_cast<off_t>(bytes));
  if (error != 0) Unback(pages, bytes);
  if (error != 0 && error != ENOSPC) throw FileFailure("spill to", folder_, error);
  if (error == 0) file.used = std::max(file.used, offset + bytes);
  return error == 0;
}

// If the file system cannot punch holes, the disk space is freed only when the file is closed.
void FilePages::Unback(void* pages, size_t bytes) {
  if (is_private_) return;  // the file is the parent's
  const auto [file, offset] = PlaceOf(AddressOf(pages));
  fallocate(file.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
            static_cast<off_t>(bytes));
}

}  // namespace mxpool
