#include "storage/device/host/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <new>

#include "storage/base/error.h"
#include "storage/base/range_list.h"
#include "storage/device/host/machine.h"
#include "storage/device/host/process.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace mxpool {
namespace {

constexpr size_t kHugePage = 2 * kMiB;
constexpr size_t kMaxAllowance = 32 * kMiB;

std::atomic<size_t> backed_bytes{0};
std::atomic<size_t> given_back{0};
// The reserved address ranges. Each range's mark is the offset at which the highest page that it
// ever backed ends.
RangeList reservations;
// A lower bound on the backed bytes that are resident, from the last count.
std::atomic<size_t> touched_bytes{0};
// The bytes that may still be admitted without reading the machine's free memory again.
std::atomic<size_t> allowance{0};

#ifdef __SANITIZE_ADDRESS__
constexpr bool kChecked = true;
void Poison(void* memory, size_t bytes, bool poisoned) {
  (poisoned ? __asan_poison_memory_region : __asan_unpoison_memory_region)(memory, bytes);
}
#else
constexpr bool kChecked = false;
void Poison(void* /*memory*/, size_t /*bytes*/, bool /*poisoned*/) {}
#endif

// Only advice: a kernel without huge pages refuses it, and nothing is lost.
void AdviseHugePages(uintptr_t begin, uintptr_t end, bool huge) {
  if (begin < end) madvise(PointerTo(begin), end - begin, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

MemoryInfo MemoryByLastCount() {
  MemoryInfo memory = ReadMachineMemory();
  memory.free = SaturatingSub(memory.free, SaturatingSub(backed_bytes, touched_bytes));
  return memory;
}

}  // namespace

size_t CountResidentBytes() {
  size_t bytes = 0;
  for (const auto* range = reservations.first(); range != nullptr; range = range->next) {
    if (const uintptr_t begin = range->begin) bytes += ResidentBytesIn(begin, range->mark);
  }
  return std::min(bytes, ReadResidentMemory().anonymous);  // a sandbox may call every page resident
}

size_t BytesGivenBack() { return given_back; }

MemoryInfo HostMemory() {
  touched_bytes = CountResidentBytes();
  return MemoryByLastCount();
}

bool AdmitHostBytes(size_t bytes) {
  for (size_t left = allowance; bytes <= left;) {
    if (allowance.compare_exchange_weak(left, left - bytes)) return true;
  }
  // Counting resident pages is slow, so it is done only when it could change the answer.
  size_t room = SaturatingSub(MemoryByLastCount().free, kHostHeadroom);
  if (bytes > room) room = SaturatingSub(HostMemory().free, kHostHeadroom);
  allowance = std::min(SaturatingSub(room, bytes) / 2, kMaxAllowance);
  return bytes <= room;
}

void* AllocatePlain(size_t bytes) {
  void* memory = nullptr;
  // Aligned to a huge page, each block would be a fresh mapping, where malloc reuses freed ones.
  if (posix_memalign(&memory, 64, bytes) != 0) throw std::bad_alloc();
  AdviseHugePages(RoundUp(AddressOf(memory), kHugePage),
                  RoundDown(AddressOf(memory) + bytes, kHugePage), true);
  return memory;
}

size_t ResidentBytesIn(uintptr_t begin, size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  unsigned char flags[4096];
  size_t pages = 0;
  for (size_t done = 0; done < bytes; done += sizeof(flags) * page) {
    const size_t part = std::min(sizeof(flags) * page, bytes - done);
    if (mincore(PointerTo(begin + done), part, flags) != 0) return 0;
    for (size_t i = 0; i < part / page; ++i) pages += flags[i] & 1U;
  }
  return pages * page;
}

void ZeroAnonymousMemory(void* memory, size_t bytes) {
  const uintptr_t end = AddressOf(memory) + bytes;
  if (bytes < kHugePage / 2) {
    std::memset(memory, 0, bytes);
    return;
  }
  const size_t page = sysconf(_SC_PAGESIZE);
  for (uintptr_t at = AddressOf(memory); at < end;) {
    const bool is_whole = at % page == 0 && end - at >= page;
    const size_t part =
        std::min(is_whole ? RoundDown(at + kHugePage, kHugePage) : RoundDown(at + page, page),
                 is_whole ? RoundDown(end, page) : end) -
        at;
    // A page that is not resident may be in swap, so it must be dropped and not just skipped.
    if (!is_whole || ResidentBytesIn(at, part) == part ||
        madvise(PointerTo(at), part, MADV_DONTNEED) != 0) {
      std::memset(PointerTo(at), 0, part);
    }
    at += part;
  }
}

size_t HostPages::page_size() const { return sysconf(_SC_PAGESIZE); }

// The mapping is trimmed to whole huge pages, so that huge-page advice never affects a neighbouring
// mapping.
void* HostPages::Reserve(size_t bytes) {
  const size_t kept = RoundUp(bytes, kHugePage);
  void* mapping = mmap(nullptr, kept + kHugePage, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const uintptr_t base = RoundUp(AddressOf(mapping), kHugePage);
  const size_t before = base - AddressOf(mapping);
  if (before > 0) munmap(mapping, before);
  munmap(PointerTo(base + kept), kHugePage - before);
  AdviseHugePages(base, base + kept, false);
  reservations.Add(base, kept);
  return PointerTo(base);
}

void HostPages::Unreserve(void* base, size_t bytes) {
  RangeList::Remove(*reservations.Find(AddressOf(base)));
  if (munmap(base, RoundUp(bytes, kHugePage)) != 0) {
    throw Error(StrCat("munmap failed: ", std::strerror(errno)));
  }
}

bool HostPages::Back(void* pages, size_t bytes) {
  if (!AdmitHostBytes(bytes)) return false;
  const uintptr_t begin = AddressOf(pages);
  AdviseHugePages(RoundUp(begin, kHugePage), RoundDown(begin + bytes, kHugePage), true);
  Poison(pages, bytes, true);
  RangeList::Range& range = *reservations.Find(begin);
  range.mark = std::max<size_t>(range.mark, begin + bytes - range.begin);
  backed_bytes += bytes;
  return true;
}

void HostPages::Unback(void* pages, size_t bytes) {
  // Without this advice the kernel would refill the rest of a huge page, outside the budget.
  const uintptr_t begin = AddressOf(pages);
  AdviseHugePages(RoundDown(begin, kHugePage), RoundUp(begin + bytes, kHugePage), false);
  // Their last user may have left them locked, and the kernel drops no locked page.
  if (madvise(pages, bytes, MADV_DONTNEED) != 0 &&
      (munlock(pages, bytes) != 0 || madvise(pages, bytes, MADV_DONTNEED) != 0)) {
    throw Error(StrCat("cannot give memory back to the system: ", std::strerror(errno)));
  }
  Poison(pages, bytes, false);
  touched_bytes = SaturatingSub(touched_bytes, bytes);
  backed_bytes -= bytes;
  given_back += bytes;
}

bool HostPages::has_checker() const { return kChecked; }

void HostPages::MarkBlock(void* block, size_t bytes, bool live, Stream& /*stream*/) {
  Poison(block, bytes, !live);
}

}  // namespace mxpool
