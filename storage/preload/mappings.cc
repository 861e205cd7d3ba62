// Memory that is mapped, and never passes malloc: shared memory, and private mappings of files.
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <filesystem>

#include "storage/base/file_descriptor.h"
#include "storage/base/range_list.h"
#include "storage/base/text.h"
#include "storage/frameworks/file_pages.h"
#include "storage/frameworks/malloc_blocks.h"
#include "storage/frameworks/spill_files.h"
#include "storage/preload/preload.h"

namespace mxpool::preload {
namespace {

constexpr size_t kLeastMapping = kMiB;
// A process's private mappings of files are left alone up to this part of the budget.
constexpr size_t kBudgetPerMapped = 16;
constexpr std::string_view kSharedFolder = "/dev/shm/";
constexpr NamedOwner kSharedMemory("shared memory");

Next<void*(void*, size_t, int, int, int, off_t)> next_mmap("mmap");
Next<int(void*, size_t)> next_munmap("munmap");
Next<int(int, off_t)> next_ftruncate("ftruncate");
Next<int(const char*, int, mode_t)> next_shm_open("shm_open");
Next<int(const char*)> next_shm_unlink("shm_unlink");

std::atomic<size_t> privately_mapped{0};
RangeList copied_mappings;

bool Spills() { return MayServe() && SpillFiles::Get().has_folder(); }

// Where shared memory of that name lies if it was spilled.
std::string SpilledPathOf(std::string_view name) {
  return StrCat(SpillFiles::Get().folder(), "/mxpool-shared-", Trim(name, "/"));
}

// Returns a new file for shared memory beyond the budget, or throws.
int SpillSharedMemory(size_t bytes, const std::string& name, mode_t mode) {
  if (!Spills()) Refuse(bytes, kSharedMemory);
  const std::string path = SpilledPathOf(name);
  const int file = name.empty() ? OpenNamelessFile(SpillFiles::Get().folder())
                                : open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (file >= 0 && posix_fallocate(file, 0, static_cast<off_t>(bytes)) == 0) return file;
  if (file >= 0 && !name.empty()) unlink(path.c_str());
  FileDescriptor(file).Close();
  Refuse(bytes, kSharedMemory);
}

// Shared memory is made by lengthening a file of tmpfs.
void BeforeLengthening(int descriptor, off_t length) {
  struct stat file{};
  struct statfs system{};
  if (fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode) ||
      length - file.st_size < static_cast<off_t>(kLeastMapping) ||
      fstatfs(descriptor, &system) != 0 || system.f_type != TMPFS_MAGIC) {
    return;
  }
  const std::string path = std::filesystem::read_symlink(StrCat("/proc/self/fd/", descriptor));
  const bool is_named = file.st_nlink > 0;
  if ((is_named && !StartsWith(path, kSharedFolder)) ||
      job->MakeSharedMemory(length - file.st_size, [&] { next_ftruncate(descriptor, length); }))
    return;
  if (file.st_size > 0) Refuse(length - file.st_size, kSharedMemory);
  const FileDescriptor spilled(
      SpillSharedMemory(length, is_named ? path.substr(kSharedFolder.size()) : "", file.st_mode));
  if (is_named) unlink(path.c_str());
  dup3(spilled.get(), descriptor, (fcntl(descriptor, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0);
}

// Each page that is written becomes anonymous memory, which could never be spilled. So the mapping
// is a block that starts as a copy of the file.
void* CopyOfFile(size_t bytes, int descriptor, off_t offset) {
  struct stat file{};
  const size_t page = getpagesize();
  if (fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode) || offset % page != 0) return nullptr;
  const size_t budget = Pool::Get(Context::Cpu()).occupancy().budget;
  if (privately_mapped.fetch_add(bytes) + bytes <= budget / kBudgetPerMapped) return nullptr;
  const size_t size = RoundUp(SaturatingAdd(bytes, 0), page);
  std::unique_ptr<char, decltype(&MallocBlocks::Free)> copy(
      static_cast<char*>(MallocBlocks::Allocate(*client, size, page)), MallocBlocks::Free);
  size_t done = 0;
  for (ssize_t part = 1; done < size && part != 0; done += std::max<ssize_t>(part, 0)) {
    part = pread(descriptor, copy.get() + done, size - done, offset + static_cast<off_t>(done));
    if (part < 0 && errno != EINTR) return nullptr;
  }
  std::memset(copy.get() + done, 0, size - done);
  copied_mappings.Add(AddressOf(copy.get()), size);
  return copy.release();
}

// Returns null to leave the request to the system.
void* MapOurselves(size_t bytes, int access, int flags, int descriptor, off_t offset) {
  const bool is_private = (flags & MAP_TYPE) == MAP_PRIVATE;
  const bool is_anonymous = (flags & MAP_ANONYMOUS) != 0;
  if (is_private && !is_anonymous && Spills()) return CopyOfFile(bytes, descriptor, offset);
  if (is_private || !is_anonymous) return nullptr;
  void* memory = nullptr;
  const auto map = [&] { memory = next_mmap(nullptr, bytes, access, flags, descriptor, offset); };
  if (job->MakeSharedMemory(bytes, map)) return memory;
  const FileDescriptor spilled(SpillSharedMemory(bytes, "", 0));
  return next_mmap(nullptr, bytes, access, MAP_SHARED, spilled.get(), 0);
}

}  // namespace
}  // namespace mxpool::preload

using namespace mxpool;
using namespace mxpool::preload;

MXPOOL_INTERPOSE void* mmap(void* address, size_t bytes, int access, int flags, int descriptor,
                            off_t offset) noexcept {
  // An allocator that the user has preloaded may be starting up, inside dlsym.
  if (client == nullptr)
    return PointerTo(syscall(SYS_mmap, address, bytes, access, flags, descriptor, offset));
  try {
    const bool is_plain = address == nullptr && access == (PROT_READ | PROT_WRITE);
    if (is_plain && bytes >= kLeastMapping && MayServe()) {
      if (void* memory = MapOurselves(bytes, access, flags, descriptor, offset)) return memory;
    }
  } catch (const std::exception&) {
    return errno = ENOMEM, MAP_FAILED;
  }
  return next_mmap(address, bytes, access, flags, descriptor, offset);
}

MXPOOL_INTERPOSE int munmap(void* address, size_t bytes) noexcept {
  if (client == nullptr) return static_cast<int>(syscall(SYS_munmap, address, bytes));
  RangeList::Range* copy = copied_mappings.Find(AddressOf(address));
  if (copy == nullptr) return next_munmap(address, bytes);
  // A part cannot be given back, and stays.
  if (copy->begin == AddressOf(address) && bytes + getpagesize() > copy->bytes) {
    mprotect(address, bytes, PROT_READ | PROT_WRITE);
    RangeList::Remove(*copy);
    MallocBlocks::Free(address);
  }
  return 0;
}

MXPOOL_INTERPOSE int ftruncate(int descriptor, off_t length) noexcept {
  try {
    if (length >= static_cast<off_t>(kLeastMapping) && MayServe())
      BeforeLengthening(descriptor, length);
  } catch (const std::exception&) {
    return errno = ENOMEM, -1;
  }
  return next_ftruncate(descriptor, length);
}

MXPOOL_INTERPOSE int shm_open(const char* name, int flags, mode_t mode) {
  if (Spills() && access(SpilledPathOf(name).c_str(), F_OK) == 0)
    return open(SpilledPathOf(name).c_str(), flags | O_CLOEXEC | O_NOFOLLOW, mode);
  return next_shm_open.get() != nullptr ? next_shm_open(name, flags, mode) : (errno = ENOSYS, -1);
}

MXPOOL_INTERPOSE int shm_unlink(const char* name) {
  if (Spills() && unlink(SpilledPathOf(name).c_str()) == 0) return 0;
  return next_shm_unlink.get() != nullptr ? next_shm_unlink(name) : (errno = ENOSYS, -1);
}

MXPOOL_INTERPOSE void* mmap64(void*, size_t, int, int, int, off64_t) noexcept
    __attribute__((alias("mmap")));
MXPOOL_INTERPOSE int ftruncate64(int, off64_t) noexcept __attribute__((alias("ftruncate")));
