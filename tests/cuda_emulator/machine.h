// The emulated machine's settings and counters, and what all of its calls have in common.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <functional>

// Tests make one of their own where a program would call cuCtxCreate.
struct CUctx_st {
  int device;
};

namespace cuda_emulator {

constexpr int kMaxDevices = 8;
constexpr size_t kGranularity = size_t{2} << 20;

struct Machine {
  int64_t devices = 2;
  int64_t capacity = int64_t{8} << 30;  // of each device
  int64_t outside = 0;                  // bytes that another process holds on each
  int64_t integrated = 0;
  int64_t virtual_memory = 1;
  int64_t refuses_peers = 0;  // cuMemSetAccess fails for any device but the memory's own
  int64_t max_reservation = INT64_MAX;
  int64_t max_handle = INT64_MAX;  // as if the free memory were scattered
  int64_t driver_version = 13000;  // 0 for no driver
  int64_t compute_capability = 90;
  int64_t faulty_tensor_cores = 0;  // they lose a term of each sum
  int64_t marks_blocks = 1;         // poison and canaries, which are work on the block's stream
  int64_t checks_reads = 1;         // that what is read has been written (shadow.h)
  int64_t counts_sectors = 0;
  int64_t runs_kernels = 1;  // 0 only counts the launches, for work of any size
  int64_t seed = 1;          // of the order in which streams and threads run
  int64_t fail_in = 0;       // counts calls down; the one that reaches 0 fails
  int64_t fail_with = cudaErrorUnknown;
  int64_t sticky_error = 0;

  int64_t calls = 0;
  int64_t overlaps = 0;         // kernels that ran while another stream was ready to download
  int64_t upload_overlaps = 0;  // the same for an upload
  int64_t lazy_loads = 0;
  int64_t launches = 0;
  int64_t host_waits = 0;  // calls that had to wait for queued work
  int64_t matrix_instructions = 0;
  int64_t sectors = 0;  // of 32 bytes, that warps' loads and stores touched (traffic.cc)
  int64_t queued = 0;
  int64_t device_bytes = 0;
  int64_t peak_device_bytes = 0;
  int64_t pinned_bytes = 0;
  int64_t pinnings = 0;
  int64_t reserved_bytes = 0;
  int64_t pages_created = 0;
  int64_t streams = 0;
};

Machine& TheMachine();
uint64_t Random();

CUcontext PrimaryContext(int device);
// This thread's stack of contexts. The top of an empty one is null.
CUcontext TopContext();
void PushContext(CUcontext context);
CUcontext PopContext();

// The runtime's view: it gives a thread without a context the primary one of device 0.
CUcontext CurrentContext();
inline int CurrentDevice() { return CurrentContext()->device; }

// Runs the body of a call under the one lock, unless it is to fail.
cudaError_t RuntimeCall(const std::function<cudaError_t()>& body);
cudaError_t DriverCall(const std::function<cudaError_t()>& body);
void Locked(const std::function<void()>& body);

// Prints why a rule was broken, and returns `error`.
cudaError_t Violation(cudaError_t error, const char* why);

}  // namespace cuda_emulator
