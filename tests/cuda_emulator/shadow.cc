#include "tests/cuda_emulator/shadow.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "tests/cuda_emulator/block.h"
#include "tests/cuda_emulator/machine.h"
#include "tests/cuda_emulator/streams.h"

namespace cuda_emulator {
namespace {

// A cell is 16 bytes of device memory, the widest access, and a mask has a bit for each.
using Mask = uint16_t;
constexpr size_t kCellBytes = 16;
constexpr size_t kCells = kGranularity / kCellBytes;

struct Touches {
  Mask by_kind[3];

  Mask& operator[](Access access) { return by_kind[static_cast<int>(access)]; }
};

struct Cell {
  uint32_t block;  // the last that touched it
  Touches own;
  Touches earlier;  // by the blocks before that one in its launch
};

// For kGranularity bytes. It starts as zeros, which take no memory until they are touched.
struct Shadow {
  bool is_touched;
  Mask written[kCells];
  Cell cells[kCells];
};

// A page table of two levels. Host threads look here too, without the emulator's lock.
constexpr int kTableBits = 13;
constexpr size_t kTableSize = size_t{1} << kTableBits;
using ShadowTable = std::atomic<Shadow*>[kTableSize];
std::atomic<std::atomic<Shadow*>*> shadow_tables[2 * kTableSize];

uint32_t first_block = 0;

auto& TableOf(uintptr_t address) {
  return shadow_tables[(address / kGranularity >> kTableBits) % std::size(shadow_tables)];
}

std::atomic<Shadow*>* EntryOf(uintptr_t address) {
  std::atomic<Shadow*>* table = TableOf(address).load(std::memory_order_acquire);
  return table != nullptr ? table + address / kGranularity % kTableSize : nullptr;
}

[[gnu::always_inline]] inline Shadow* ShadowOf(uintptr_t address) {
  const std::atomic<Shadow*>* entry = EntryOf(address);
  return entry != nullptr ? entry->load(std::memory_order_relaxed) : nullptr;
}

// The bytes of a cell from `first` up to `end`.
Mask MaskOf(size_t first, size_t end) { return static_cast<Mask>((1U << end) - (1U << first)); }

// Calls visit(written, mask) for each cell in the range. Shadows in which nothing is written are
// left out unless `visits_untouched`.
template <typename Visit>
void ForEachCell(const void* memory, size_t bytes, bool visits_untouched, const Visit& visit) {
  const auto begin = reinterpret_cast<uintptr_t>(memory);
  for (uintptr_t base = begin - begin % kGranularity; base < begin + bytes; base += kGranularity) {
    Shadow* shadow = ShadowOf(base);
    if (shadow == nullptr || !(visits_untouched || shadow->is_touched)) continue;
    shadow->is_touched = true;
    const size_t from = std::max(begin, base) - base;
    const size_t to = std::min(begin + bytes - base, kGranularity);
    size_t cell = from / kCellBytes;
    if (from % kCellBytes != 0) {
      visit(shadow->written[cell],
            MaskOf(from % kCellBytes, std::min(to - cell * kCellBytes, kCellBytes)));
      ++cell;
    }
    for (; cell < to / kCellBytes; ++cell) visit(shadow->written[cell], MaskOf(0, kCellBytes));
    if (cell * kCellBytes < to) visit(shadow->written[cell], MaskOf(0, to % kCellBytes));
  }
}

[[gnu::noinline]] void FaultAt(const void* instruction, const char* what) {
  Dl_info place{};
  dladdr(instruction, &place);
  char text[512];
  std::snprintf(text, sizeof(text), "a kernel %s (addr2line -Cfie %s %#tx)", what, place.dli_fname,
                static_cast<const char*>(instruction) - static_cast<char*>(place.dli_fbase) - 1);
  Fault(cudaErrorLaunchFailure, text);
}

[[gnu::always_inline]] inline void CheckCell(Shadow& shadow, size_t number, Mask mask,
                                             Access access, const void* instruction) {
  Cell& cell = shadow.cells[number];
  if (const auto block = static_cast<uint32_t>(BlockSerial()); cell.block != block) {
    Touches earlier{};
    for (int kind = 0; kind < 3 && cell.block >= first_block; ++kind)
      earlier.by_kind[kind] = cell.earlier.by_kind[kind] | cell.own.by_kind[kind];
    cell = {block, {}, earlier};
  }
  cell.own[access] |= mask;
  // Reads go with reads, and atomics with atomics.
  const int clashing = cell.earlier[Access::kWrite] |
                       (access != Access::kRead ? cell.earlier[Access::kRead] : 0) |
                       (access != Access::kAtomic ? cell.earlier[Access::kAtomic] : 0);
  if ((clashing & mask) != 0)
    FaultAt(instruction, "has two blocks that touch the same bytes, and one of them writes");
  if (access == Access::kWrite) {
    shadow.written[number] |= mask;
    shadow.is_touched = true;
  } else if ((shadow.written[number] & mask) != mask && TheMachine().checks_reads != 0) {
    FaultAt(instruction, "reads device memory that nothing wrote");
  }
}

[[gnu::noinline]] void CheckCells(uintptr_t address, size_t bytes, Access access,
                                  const void* instruction) {
  for (size_t part = 0; bytes > 0; address += part, bytes -= part) {
    const size_t first = address % kCellBytes;
    part = std::min(bytes, kCellBytes - first);
    if (Shadow* shadow = ShadowOf(address)) {
      CheckCell(*shadow, address % kGranularity / kCellBytes, MaskOf(first, first + part), access,
                instruction);
    }
  }
}

}  // namespace

void AddShadow(uintptr_t base, size_t bytes) {
#ifdef CUDA_EMULATOR_SEES_ACCESSES
  for (uintptr_t at = base; at < base + bytes; at += kGranularity) {
    if (TableOf(at) == nullptr) TableOf(at) = new ShadowTable{};
    void* zeros = mmap(nullptr, sizeof(Shadow), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (zeros == MAP_FAILED) std::abort();
    *EntryOf(at) = static_cast<Shadow*>(zeros);
  }
#else
  static_cast<void>(base + bytes);  // kernels' writes go unseen, so nothing can be checked
#endif
}

void DropShadow(uintptr_t base, size_t bytes) {
  for (uintptr_t at = base; at < base + bytes; at += kGranularity) {
    if (ShadowOf(at) != nullptr) munmap(EntryOf(at)->exchange(nullptr), sizeof(Shadow));
  }
}

void SetWritten(const void* memory, size_t bytes, bool written) {
  if (written) return ForEachCell(memory, bytes, true, [](Mask& bits, Mask mask) { bits |= mask; });
  ForEachCell(memory, bytes, false, [](Mask& bits, Mask mask) { bits &= ~mask; });
}

void RequireWritten(const void* memory, size_t bytes) {
  Mask unwritten = 0;
  ForEachCell(memory, bytes, true, [&](Mask bits, Mask mask) { unwritten |= mask & ~bits; });
  if (unwritten != 0 && TheMachine().checks_reads != 0)
    Fault(cudaErrorLaunchFailure, "a copy reads device memory that nothing wrote");
}

void BeginLaunch() { first_block = static_cast<uint32_t>(BlockSerial() + 1); }

void CheckAccess(uintptr_t address, size_t bytes, Access access, const void* instruction) {
  Shadow* shadow = ShadowOf(address);
  if (shadow == nullptr || RunningThread() < 0) return;
  const size_t first = address % kCellBytes;
  if (first + bytes > kCellBytes) return CheckCells(address, bytes, access, instruction);
  CheckCell(*shadow, address % kGranularity / kCellBytes, MaskOf(first, first + bytes), access,
            instruction);
}

}  // namespace cuda_emulator
