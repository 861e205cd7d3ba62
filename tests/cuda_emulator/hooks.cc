// What GCC calls at each load, store and atomic of the kernels' sources, under -fsanitize=thread.
// The sanitizer's own library is not linked. Host code in those sources comes here too.
#include "tests/cuda_emulator/block.h"
#include "tests/cuda_emulator/shadow.h"
#include "tests/cuda_emulator/traffic.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types
#define SEE(address, bytes, kind)                                        \
  const auto at = reinterpret_cast<uintptr_t>(address);                  \
  if (cuda_emulator::counts_sectors.load(std::memory_order_relaxed))     \
    cuda_emulator::CountSectors(at, bytes, __builtin_return_address(0)); \
  cuda_emulator::CheckAccess(at, bytes, cuda_emulator::Access::kind, __builtin_return_address(0))

#define HOOK(name, bytes, kind, ...) \
  [[gnu::flatten]] void __tsan_##name(void* address, ##__VA_ARGS__) { SEE(address, bytes, kind); }

#define HOOKS(name, kind) \
  HOOK(name##1, 1, kind)  \
  HOOK(name##2, 2, kind)  \
  HOOK(name##4, 4, kind)  \
  HOOK(name##8, 8, kind)  \
  HOOK(name##16, 16, kind) HOOK(name##_range, bytes, kind, size_t bytes)

// These stand in for the operation. The memory orders that follow their arguments are ignored.
#define ATOMIC(bits, Result, name, operation, ...)                              \
  Result __tsan_atomic##bits##_##name(uint##bits##_t* address, ##__VA_ARGS__) { \
    SEE(address, sizeof(*address), kAtomic);                                    \
    return operation;                                                           \
  }

#define UPDATE(bits, name) \
  ATOMIC(bits, uint##bits##_t, name, __atomic_##name(address, value, kOrder), uint##bits##_t value)

#define ATOMICS(bits)                                                                       \
  ATOMIC(bits, uint##bits##_t, load, __atomic_load_n(address, kOrder))                      \
  ATOMIC(bits, void, store, __atomic_store_n(address, value, kOrder), uint##bits##_t value) \
  ATOMIC(bits, bool, compare_exchange_strong,                                               \
         __atomic_compare_exchange_n(address, expected, value, false, kOrder, kOrder),      \
         uint##bits##_t* expected, uint##bits##_t value)                                    \
  UPDATE(bits, fetch_add) UPDATE(bits, fetch_sub)
// NOLINTEND(bugprone-macro-parentheses)

constexpr int kOrder = __ATOMIC_SEQ_CST;

extern "C" {

HOOKS(read, kRead)
HOOKS(write, kWrite)
ATOMICS(8)
ATOMICS(32)
ATOMICS(64)

void __tsan_init() {}
void __tsan_vptr_update(void* /*object*/, void* /*table*/) {}

}  // extern "C"
