#include "storage/device/host/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <thread>

namespace mxpool {
namespace {

// A descriptor this high or higher is closed, and its file is watched by path instead. That leaves
// the process descriptors for other uses.
constexpr int kMostDescriptors = 256;

int64_t Nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

// File times advance in ticks, so a second write within the tick of the first would not show.
void WaitForNextTick(const timespec& written) {
  timespec tick{};
  clock_getres(CLOCK_REALTIME_COARSE, &tick);
  for (timespec now{}; clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0;) {
    const int64_t ahead = Nanoseconds(written) - Nanoseconds(now);
    if (ahead < 0 || ahead > Nanoseconds(tick)) return;
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
}

}  // namespace

// Without O_NONBLOCK, opening a pipe would wait for a writer.
MappedFile::MappedFile(const std::string& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!descriptor_.is_open() || fstat(descriptor_.get(), &status_) != 0)
    throw FileFailure("read", path, errno);
  if (S_ISDIR(status_.st_mode)) throw FileFailure("read", path, EISDIR);
  if (!S_ISREG(status_.st_mode)) {
    throw FileError(StrCat("cannot read '", path, "': it is a pipe or a device"), ENODEV);
  }
  std::error_code unresolved;
  path_ = std::filesystem::canonical(path, unresolved);
  if (unresolved) path_ = path;
  size_ = status_.st_size;
  if (size_ == 0) return;
  WaitForNextTick(status_.st_mtim);
  // A write through another mapping updates the file's time only if its page was clean, so sync
  // first. A failure is ignored, so that file systems that cannot sync can still be read.
  fdatasync(descriptor_.get());
  void* mapping = mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor_.get(), 0);
  if (mapping == MAP_FAILED) throw FileFailure("map", path, errno);
  data_ = static_cast<const std::byte*>(mapping);
  guard_.emplace(mapping, size_);
  if (descriptor_.get() >= kMostDescriptors) descriptor_.Close();
}

MappedFile::~MappedFile() {
  guard_.reset();
  if (data_ != nullptr) munmap(const_cast<std::byte*>(data_), size_);
}

void MappedFile::CheckUnchanged() const {
  struct stat now{};
  const bool is_known =
      (descriptor_.is_open() ? fstat(descriptor_.get(), &now) : stat(path_.c_str(), &now)) == 0 &&
      now.st_dev == status_.st_dev && now.st_ino == status_.st_ino;
  if ((is_known && (now.st_size != status_.st_size ||
                    Nanoseconds(now.st_mtim) != Nanoseconds(status_.st_mtim))) ||
      (guard_ && guard_->has_faulted())) {
    throw FileError(StrCat("'", path_, "' was changed or cut short while it was mapped; load it ",
                           "again. To avoid this, load with mmap=False, or replace the file by a ",
                           "rename, as nd.save does"),
                    ESTALE);
  }
}

uint64_t MappedFile::Fingerprint() const {
  constexpr size_t kSamples = 16;
  constexpr size_t kSampleBytes = 256;
  uint64_t hash = 14695981039346656037U;  // FNV-1a
  const auto add = [&](uint64_t value) { hash = (hash ^ value) * 1099511628211U; };
  add(size_);
  add(Nanoseconds(status_.st_mtim));
  for (size_t sample = 0; sample < kSamples; ++sample) {
    const size_t first = size_ / kSamples * sample;
    for (size_t at = first; at < std::min(first + kSampleBytes, size_); ++at) {
      add(static_cast<uint64_t>(data_[at]));
    }
  }
  CheckUnchanged();
  return hash;
}

}  // namespace mxpool
