#include "tests/cuda_emulator/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "tests/cuda_emulator/machine.h"
#include "tests/cuda_emulator/poison.h"
#include "tests/cuda_emulator/shadow.h"
#include "tests/cuda_emulator/streams.h"

namespace cuda_emulator {
namespace {

constexpr int kCanaryByte = 0xEE;
constexpr size_t kAlignment = 256;
// Tests of huge arrays could not afford to touch all of them.
constexpr size_t kMostPoisoned = size_t{4} << 20;

int64_t used[kMaxDevices];
int open_device = -1;

size_t PageSize() { return sysconf(_SC_PAGESIZE); }
size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }
uintptr_t Address(const void* memory) { return reinterpret_cast<uintptr_t>(memory); }

int64_t FreeBytes(int device) {
  return std::max<int64_t>(TheMachine().capacity - TheMachine().outside - used[device], 0);
}

const std::pair<const uintptr_t, Range>* Find(uintptr_t address) {
  auto after = Ranges().upper_bound(address);
  if (after == Ranges().begin()) return nullptr;
  --after;
  return address < after->first + after->second.bytes ? &*after : nullptr;
}

void Protect(int device, int protection) {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  for (const auto& [base, range] : Ranges()) {
    if (!range.IsOpenTo(device)) continue;
    if (base != end) {
      if (end > begin) mprotect(At(begin), end - begin, protection);
      begin = base / PageSize() * PageSize();
    }
    end = RoundUp(base + range.bytes, PageSize());
  }
  if (end > begin) mprotect(At(begin), end - begin, protection);
}

// The memory ends where its pages do, so that an overrun faults.
cudaError_t Allocate(Kind kind, void** memory, size_t asked) {
  const size_t bytes = RoundUp(std::max<size_t>(asked, 1), kAlignment);
  const size_t pages = RoundUp(bytes, PageSize());
  const auto count = static_cast<int64_t>(bytes);
  if (kind == Kind::kMalloc && !Charge(CurrentDevice(), count)) return cudaErrorMemoryAllocation;
  const uintptr_t base = ReserveAddresses(pages);
  Refresh(base, pages, true);
  if (kind == Kind::kPinned) {
    DropShadow(base, pages);
    mprotect(At(base), pages, PROT_READ | PROT_WRITE);
    TheMachine().pinned_bytes += count;
    ++TheMachine().pinnings;
  }
  Ranges()[base + pages - bytes] = {kind, bytes, CurrentDevice(), 1U << CurrentDevice()};
  *memory = At(base + pages - bytes);
  return cudaSuccess;
}

cudaError_t Free(Kind kind, void* memory) {
  const auto found = Ranges().find(Address(memory));
  if (found == Ranges().end() || found->second.kind != kind) {
    return Violation(cudaErrorInvalidValue, "freed memory that was not allocated that way");
  }
  const Range range = found->second;
  FinishDevice(range.device);
  const auto count = static_cast<int64_t>(range.bytes);
  if (kind == Kind::kMalloc) Charge(range.device, -count);
  if (kind == Kind::kPinned) TheMachine().pinned_bytes -= count;
  Refresh(found->first / PageSize() * PageSize(), RoundUp(range.bytes, PageSize()), false);
  ReleaseAddresses(found->first / PageSize() * PageSize(), RoundUp(range.bytes, PageSize()));
  Ranges().erase(found);
  return cudaSuccess;
}

void CopyNow(void* to, const void* from, size_t bytes) {
  RequireWritten(from, bytes);
  std::memcpy(to, from, bytes);
  SetWritten(to, bytes, true);
}

cudaError_t Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                 cudaStream_t stream) {
  if (!IsOnCurrentDevice(stream)) return cudaErrorInvalidResourceHandle;
  const bool uploads = kind == cudaMemcpyHostToDevice;
  const bool downloads = kind == cudaMemcpyDeviceToHost;
  if ((!downloads && !IsDeviceMemory(to, bytes, CurrentDevice())) ||
      (!uploads && !IsDeviceMemory(from, bytes, CurrentDevice()))) {
    return Violation(cudaErrorInvalidValue, "a copy leaves its device's memory");
  }
  bool pageable = false;
  if (uploads || downloads) {
    const uintptr_t host = Address(uploads ? from : to);
    const auto* range = Find(host);
    if (range != Find(host + bytes - 1) || (range && range->second.kind != Kind::kPinned)) {
      return Violation(cudaErrorInvalidValue, "a copy's host side is not one kind of host memory");
    }
    pageable = range == nullptr;
  }
  // Pageable memory is done with when the call returns. Pinned memory is not.
  if (pageable && uploads && bytes <= kMostPoisoned) {
    const std::string staged(static_cast<const char*>(from), bytes);
    Enqueue(stream, Work::kOther, [=] { CopyNow(to, staged.data(), bytes); });
    return cudaSuccess;
  }
  const Work work = uploads ? Work::kUpload : Work::kOther;
  Enqueue(stream, downloads ? Work::kDownload : work, [=] { CopyNow(to, from, bytes); });
  if (pageable) Finish(stream);
  return cudaSuccess;
}

void MarkBlock(char* block, size_t bytes, bool live) {
  static auto& sizes = *new std::map<char*, size_t>;
  const size_t padded = RoundUp(bytes, kAlignment);
  ASAN_UNPOISON_MEMORY_REGION(block, padded);
  if (live) {
    sizes[block] = bytes;
    std::memset(block + bytes, kCanaryByte, padded - bytes);
  } else if (const auto size = sizes.extract(block)) {
    if (std::any_of(block + size.mapped(), block + padded,
                    [](char byte) { return byte != static_cast<char>(kCanaryByte); })) {
      Fault(cudaErrorIllegalAddress, "something wrote past the end of a block");
    }
  }
  std::memset(block, live ? kFreshByte : kFreedByte, std::min(bytes, kMostPoisoned));
  SetWritten(block, padded, false);
  ASAN_POISON_MEMORY_REGION(live ? block + bytes : block, live ? padded - bytes : padded);
}

}  // namespace

std::map<uintptr_t, Range>& Ranges() {
  static auto& ranges = *new std::map<uintptr_t, Range>;
  return ranges;
}

uintptr_t ReserveAddresses(size_t bytes) {
  const size_t padded = bytes + 3 * kGranularity;
  const uintptr_t mapping =
      Address(mmap(nullptr, padded, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  const uintptr_t base = RoundUp(mapping, kGranularity) + kGranularity;
  const uintptr_t end = base + bytes + kGranularity;
  if (base - kGranularity > mapping) munmap(At(mapping), base - kGranularity - mapping);
  munmap(At(end), mapping + padded - end);
  madvise(At(base), bytes, MADV_HUGEPAGE);  // opening and closing then visit few page table entries
  return base;
}

void ReleaseAddresses(uintptr_t base, size_t bytes) {
  munmap(At(base - kGranularity), bytes + 2 * kGranularity);
}

void Refresh(uintptr_t base, size_t bytes, bool exists) {
  ASAN_UNPOISON_MEMORY_REGION(At(base), bytes);
  madvise(At(base), bytes, MADV_DONTNEED);
  if (!exists) return DropShadow(base, bytes);
  AddShadow(base, bytes);
  mprotect(At(base), bytes, PROT_READ | PROT_WRITE);
  std::memset(At(base), kFreshByte, std::min(bytes, kMostPoisoned));
  mprotect(At(base), bytes, PROT_NONE);
}

bool Charge(int device, int64_t bytes) {
  if (bytes > FreeBytes(device)) return false;
  used[device] += bytes;
  Machine& machine = TheMachine();
  machine.device_bytes += bytes;
  machine.peak_device_bytes = std::max(machine.peak_device_bytes, machine.device_bytes);
  return true;
}

bool IsDeviceMemory(const void* memory, size_t bytes, int device) {
  for (uintptr_t at = Address(memory); at < Address(memory) + bytes;) {
    const auto* found = Find(at);
    if (found == nullptr) return false;
    const auto& [base, range] = *found;
    if (!range.IsOpenTo(device)) return false;
    at = base + range.bytes;
  }
  return true;
}

bool IsPageableHostMemory(uintptr_t address) {
  constexpr uintptr_t kLowestLikelyPointer = uintptr_t{1} << 46;
  if (address < kLowestLikelyPointer || Find(address) != nullptr) return false;
  // The kernel reads the byte for us, so memory that is closed gives an error and not a fault.
  const uintptr_t page = address / PageSize() * PageSize();
  return madvise(At(page), PageSize(), MADV_POPULATE_READ) == 0;
}

void OpenMemoryOf(int device) {
  if (device == open_device) return;
  if (open_device >= 0) Protect(open_device, PROT_NONE);
  if (device >= 0) Protect(device, PROT_READ | PROT_WRITE);
  open_device = device;
}

}  // namespace cuda_emulator

using namespace cuda_emulator;

// The pool's hook for memory checkers. It gives the emulator the bounds of blocks within pages.
extern "C" void MxpoolMarkGpuBlock(void* block, size_t bytes, bool live, cudaStream_t stream) {
  Locked([&] {
    if (TheMachine().marks_blocks == 0) return;
    if (!live && !IsDeviceMemory(block, bytes, DeviceOf(stream))) return;  // the pool vacated it
    Enqueue(stream, Work::kOther, [=] { MarkBlock(static_cast<char*>(block), bytes, live); });
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return RuntimeCall([&] {
    *free = FreeBytes(CurrentDevice());
    *total = TheMachine().capacity;
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return RuntimeCall([&] { return Allocate(Kind::kMalloc, memory, bytes); });
}

cudaError_t cudaFree(void* memory) {
  return RuntimeCall([&] { return Free(Kind::kMalloc, memory); });
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return RuntimeCall([&] { return Allocate(Kind::kPinned, memory, bytes); });
}

cudaError_t cudaFreeHost(void* memory) {
  return RuntimeCall([&] { return Free(Kind::kPinned, memory); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return RuntimeCall([&] { return Copy(to, from, bytes, kind, stream); });
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  return RuntimeCall([&] {
    if (!IsOnCurrentDevice(stream)) return cudaErrorInvalidResourceHandle;
    if (!IsDeviceMemory(memory, bytes, CurrentDevice())) {
      return Violation(cudaErrorInvalidValue, "a memset leaves its device's memory");
    }
    Enqueue(stream, Work::kOther, [=] {
      std::memset(memory, value, bytes);
      SetWritten(memory, bytes, true);
    });
    return cudaSuccess;
  });
}
