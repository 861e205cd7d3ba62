#include "storage/frameworks/file_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstdlib>

#include "storage/base/file_descriptor.h"
#include "storage/frameworks/resident_files.h"

namespace mxpool {
namespace {

ino_t InodeOf(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

// File systems that can share extents do so. Returns 0, or the error.
int CopyRange(int from, uintptr_t mapping, int to, off_t begin, off_t end) {
  if (from < 0) {
    return lseek(to, begin, SEEK_SET) < 0 ? errno
                                          : WriteFully(to, PointerTo(mapping + begin), end - begin);
  }
  for (off_t source = begin, target = begin; source < end;) {
    const ssize_t bytes = copy_file_range(from, &source, to, &target, end - source, 0);
    if (bytes == 0 || (bytes < 0 && errno != EINTR)) return bytes == 0 ? EIO : errno;
  }
  return posix_fallocate(to, begin, end - begin);
}

}  // namespace

int OpenNamelessFile(const std::string& folder) {
  std::string path = folder + "/mxpool-spill-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) throw FileFailure("spill to", folder, errno);
  unlink(path.c_str());
  return descriptor;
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

// A program may close every descriptor, and open files of its own under their numbers.
int FilePages::DescriptorOf(const File& file) const {
  return InodeOf(file.descriptor) == file.inode ? file.descriptor : -1;
}

bool FilePages::is_intact() const {
  return std::all_of(files_.begin(), files_.end(),
                     [&](const auto& each) { return DescriptorOf(each.second) >= 0; });
}

void FilePages::Zero(void* memory, size_t bytes) {
  const auto [file, offset] = PlaceOf(AddressOf(memory));
  if (bytes < page_size() ||
      fallocate(DescriptorOf(file), FALLOC_FL_ZERO_RANGE, offset, static_cast<off_t>(bytes)) != 0) {
    std::memset(memory, 0, bytes);
  }
}

void FilePages::CopyForChild() {
  for (auto& [base, file] : files_) {
    file.copy = OpenNamelessFile(folder_);
    const auto first = file.is_backed.begin();
    const auto last = file.is_backed.end();
    for (auto run = first; (run = std::find(run, last, true)) != last;) {
      const off_t begin = (run - first) * static_cast<off_t>(page_size());
      run = std::find(run, last, false);
      const off_t end = (run - first) * static_cast<off_t>(page_size());
      const bool fits = static_cast<size_t>(end - begin) <= memory().free;
      if (const int error =
              fits ? CopyRange(DescriptorOf(file), base, file.copy, begin, end) : ENOSPC)
        throw FileFailure("copy the spill files in", folder_, error);
    }
  }
}

void FilePages::CloseCopies() {
  for (auto& [base, file] : files_) FileDescriptor(std::exchange(file.copy, -1)).Close();
}

void FilePages::MapCopies() {
  for (auto& [base, file] : files_) {
    if (mmap(PointerTo(base), file.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.copy,
             0) == MAP_FAILED) {
      throw FileFailure("map the spill files in", folder_, errno);
    }
    FileDescriptor(DescriptorOf(file)).Close();
    file.descriptor = std::exchange(file.copy, -1);
    file.inode = InodeOf(file.descriptor);
  }
}

void* FilePages::Reserve(size_t bytes) {
  const int descriptor = OpenNamelessFile(folder_);
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (base == MAP_FAILED) {
    close(descriptor);
    return nullptr;
  }
  files_[AddressOf(base)] = {descriptor, InodeOf(descriptor), bytes,
                             std::vector<bool>(bytes / page_size())};
  ResidentFiles::Get().Add(base, bytes);
  return base;
}

void FilePages::Unreserve(void* base, size_t bytes) {
  ResidentFiles::Get().Remove(base);
  munmap(base, bytes);
  FileDescriptor(DescriptorOf(files_.extract(AddressOf(base)).mapped())).Close();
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
    error = posix_fallocate(DescriptorOf(file), offset, static_cast<off_t>(bytes));
  if (error != 0) Unback(pages, bytes);
  if (error != 0 && error != ENOSPC) throw FileFailure("spill to", folder_, error);
  std::fill_n(file.is_backed.begin() + offset / page_size(), bytes / page_size(), error == 0);
  return error == 0;
}

// If the file system cannot punch holes, the disk space is freed only when the file is closed.
void FilePages::Unback(void* pages, size_t bytes) {
  const auto [file, offset] = PlaceOf(AddressOf(pages));
  fallocate(DescriptorOf(file), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
            static_cast<off_t>(bytes));
  std::fill_n(file.is_backed.begin() + offset / page_size(), bytes / page_size(), false);
}

}  // namespace mxpool
