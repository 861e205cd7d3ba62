#include "storage/io/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <charconv>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <random>
#include <utility>

#include "storage/base/file_descriptor.h"

namespace mxpool {
namespace {

namespace fs = std::filesystem;

fs::path FolderOf(fs::path file) { return file.replace_filename("."); }

// The descriptor that a path such as /dev/stdout or /dev/fd/3, or a link to one, names. Reopening
// such a path would lose the descriptor's position.
std::optional<int> OwnDescriptor(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMostLinks && !error; ++links) {
    const std::string name = path.filename();
    int number = 0;
    if (std::from_chars(name.data(), name.data() + name.size(), number).ec == std::errc() &&
        fs::equivalent(FolderOf(path), "/proc/self/fd", error)) {
      return number;
    }
    path = FolderOf(path) / fs::read_symlink(path, error);
  }
  return std::nullopt;
}

// Returns 0, or an errno. A folder that cannot be read, or has no fsync, is left to the system.
int SyncFolderOf(const std::string& file) {
  const FileDescriptor folder(open(FolderOf(file).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return folder.is_open() && fsync(folder.get()) != 0 && errno != EINVAL ? errno : 0;
}

}  // namespace

AtomicFile::AtomicFile(std::string path, size_t bytes) : path_(std::move(path)), target_(path_) {
  struct stat old{};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (const std::optional<int> own = OwnDescriptor(path_);
      own || (exists && !S_ISREG(old.st_mode))) {
    descriptor_ = own ? fcntl(*own, F_DUPFD_CLOEXEC, 0) : open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) Fail(errno);
    return;
  }
  if (exists) {
    std::error_code error;
    target_ = fs::canonical(path_, error);
    if (error) Fail(error.value());
    if (access(target_.c_str(), W_OK) != 0) Fail(errno);
  }

  OpenReplacement();
  if (exists) fchmod(descriptor_, old.st_mode & 0777);  // not every file system has modes

  // Check the free space first, because a failing fallocate fills the disk before it gives up.
  struct statvfs disk{};
  if (fstatvfs(descriptor_, &disk) == 0 && disk.f_blocks > 0 &&
      bytes / disk.f_frsize > disk.f_bfree) {
    Fail(ENOSPC);
  }
  if (fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(bytes)) != 0 &&
      (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
    Fail(errno);
  }
}

std::string AtomicFile::FreshName() const {
  return fs::path(target_).replace_filename(
      StrCat(".mxpool-", getpid(), '-', std::random_device()(), ".part"));
}

// The file has no name if the file system allows that, so even a killed process leaves nothing.
void AtomicFile::OpenReplacement() {
  replaces_ = true;
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(FolderOf(target_).c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    if (descriptor_ >= 0) return;
  }
  const std::string name = FreshName();
  descriptor_ = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) Fail(errno);
  temporary_ = name;
}

void AtomicFile::Write(const void* data, size_t bytes) {
  if (const int error_number = WriteFully(descriptor_, data, bytes)) Fail(error_number);
}

// Does all that needs disk space, and leaves the old file alone.
void AtomicFile::Seal() {
  if (replaces_ && fsync(descriptor_) != 0) Fail(errno);
  if (replaces_ && temporary_.empty()) {
    const std::string name = FreshName();
    const std::string self = StrCat("/proc/self/fd/", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) Fail(errno);
    temporary_ = name;
  }
  if (close(std::exchange(descriptor_, -1)) != 0) Fail(errno);
}

void AtomicFile::Install(bool is_alone) {
  if (!replaces_) return;
  const bool exists = access(target_.c_str(), F_OK) == 0;
  // Without hard links the old file must step aside, which is worth it only to keep a set whole.
  if (const std::string name = FreshName(); exists && link(target_.c_str(), name.c_str()) == 0) {
    backup_ = name;
  } else if (exists && !is_alone) {
    if (std::rename(target_.c_str(), name.c_str()) != 0) Fail(errno);
    backup_ = name;
  }
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) Fail(errno);
  temporary_.clear();
  is_new_ = !exists;
}

void AtomicFile::Revert() noexcept {
  if (is_new_) unlink(target_.c_str());
  // Renaming a file onto another of its own names leaves both.
  if (!backup_.empty() && std::rename(backup_.c_str(), target_.c_str()) == 0)
    unlink(backup_.c_str());
}

void AtomicFile::CommitTogether(const std::vector<AtomicFile*>& files) {
  for (AtomicFile* file : files) file->Seal();
  try {
    for (AtomicFile* file : files) file->Install(files.size() == 1);
    for (AtomicFile* file : files) {
      if (const int error_number = file->replaces_ ? SyncFolderOf(file->target_) : 0)
        file->Fail(error_number);
    }
  } catch (...) {
    for (AtomicFile* file : files) file->Revert();
    throw;
  }
  for (const AtomicFile* file : files) {
    if (!file->backup_.empty()) unlink(file->backup_.c_str());
  }
}

void AtomicFile::Discard() noexcept {
  if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
  if (!temporary_.empty()) unlink(temporary_.c_str());
  temporary_.clear();
}

void AtomicFile::Fail(int error_number) {
  Discard();
  throw FileFailure("write", path_, error_number);
}

}  // namespace mxpool
