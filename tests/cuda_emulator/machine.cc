#include "tests/cuda_emulator/machine.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <sstream>
#include <string>
#include <utility>

#include "tests/cuda_emulator/control.h"

namespace cuda_emulator {
namespace {

// Plain data, because calls still come while the thread's other objects are being destroyed.
thread_local std::array<CUcontext, 16> context_stack;
thread_local size_t context_depth = 0;
thread_local cudaError_t last_error = cudaSuccess;

int64_t& Field(Machine& machine, std::string_view name) {
#define FIELD(field) \
  if (name == #field) return machine.field
  FIELD(devices);
  FIELD(capacity);
  FIELD(outside);
  FIELD(integrated);
  FIELD(virtual_memory);
  FIELD(refuses_peers);
  FIELD(max_reservation);
  FIELD(max_handle);
  FIELD(driver_version);
  FIELD(compute_capability);
  FIELD(faulty_tensor_cores);
  FIELD(marks_blocks);
  FIELD(checks_reads);
  FIELD(counts_sectors);
  FIELD(runs_kernels);
  FIELD(sectors);
  FIELD(seed);
  FIELD(fail_in);
  FIELD(fail_with);
  FIELD(sticky_error);
  FIELD(calls);
  FIELD(overlaps);
  FIELD(upload_overlaps);
  FIELD(lazy_loads);
  FIELD(launches);
  FIELD(host_waits);
  FIELD(matrix_instructions);
  FIELD(queued);
  FIELD(device_bytes);
  FIELD(peak_device_bytes);
  FIELD(pinned_bytes);
  FIELD(pinnings);
  FIELD(reserved_bytes);
  FIELD(pages_created);
  FIELD(streams);
#undef FIELD
  Violation(cudaErrorInvalidValue, ("no setting is named " + std::string(name)).c_str());
  std::abort();
}

Machine FromEnvironment() {
  Machine machine;
  const char* settings = std::getenv("CUDA_EMULATOR");
  std::istringstream text(settings != nullptr ? settings : "");
  for (std::string name, value; std::getline(text, name, '=') && std::getline(text, value, ',');) {
    Field(machine, name) = std::stoll(value);
  }
  return machine;
}

cudaError_t Call(const std::function<cudaError_t()>& body) {
  static std::atomic<pid_t> started_in{0};
  pid_t first = 0;
  if (!started_in.compare_exchange_strong(first, getpid()) && first != getpid()) {
    return Violation(cudaErrorInitializationError, "CUDA was called after fork");
  }
  cudaError_t status = cudaSuccess;
  Locked([&] {
    Machine& machine = TheMachine();
    ++machine.calls;
    const bool fails = machine.fail_in == 1;
    if (machine.fail_in > 0) --machine.fail_in;
    if (fails) {
      status = static_cast<cudaError_t>(machine.fail_with);
      if (status >= cudaErrorIllegalAddress && status <= cudaErrorLaunchFailure) {
        machine.sticky_error = status;
      }
    } else if (machine.sticky_error == 0) {
      status = body();
    }
    if (machine.sticky_error != 0) status = static_cast<cudaError_t>(machine.sticky_error);
  });
  return status;
}

}  // namespace

Machine& TheMachine() {
  static Machine machine = FromEnvironment();
  return machine;
}

uint64_t Random() {
  int64_t& state = TheMachine().seed;
  state = static_cast<int64_t>(static_cast<uint64_t>(state) * 6364136223846793005 + 1);
  return static_cast<uint64_t>(state) >> 33;
}

CUcontext PrimaryContext(int device) {
  static std::array<CUctx_st, kMaxDevices> contexts{{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}}};
  return &contexts.at(device);
}

CUcontext TopContext() { return context_depth > 0 ? context_stack[context_depth - 1] : nullptr; }
void PushContext(CUcontext context) { context_stack.at(context_depth++) = context; }
CUcontext PopContext() { return context_depth > 0 ? context_stack[--context_depth] : nullptr; }

CUcontext CurrentContext() {
  if (TopContext() == nullptr) PushContext(PrimaryContext(0));
  return TopContext();
}

void Locked(const std::function<void()>& body) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  body();
}

cudaError_t RuntimeCall(const std::function<cudaError_t()>& body) {
  const cudaError_t status = Call(body);
  if (status != cudaSuccess) last_error = status;
  return status;
}

cudaError_t DriverCall(const std::function<cudaError_t()>& body) { return Call(body); }

cudaError_t Violation(cudaError_t error, const char* why) {
  std::fprintf(stderr, "CUDA emulator: %s\n", why);
  return error;
}

}  // namespace cuda_emulator

using namespace cuda_emulator;

void cuda_emulator_set(const char* name, int64_t value) {
  Locked([&] { Field(TheMachine(), name) = value; });
}

int64_t cuda_emulator_get(const char* name) {
  int64_t value = 0;
  Locked([&] { value = Field(TheMachine(), name); });
  return value;
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "from the emulator";
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = static_cast<int>(cuda_emulator_get("driver_version"));
  return cudaSuccess;
}

// As in CUDA, a failure leaves the count unwritten.
cudaError_t cudaGetDeviceCount(int* count) {
  if (cuda_emulator_get("driver_version") < CUDART_VERSION) return cudaErrorInsufficientDriver;
  if (cuda_emulator_get("devices") == 0) return cudaErrorNoDevice;
  return RuntimeCall([&] {
    *count = static_cast<int>(TheMachine().devices);
    return cudaSuccess;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return RuntimeCall([&] {
    *device = TopContext() != nullptr ? TopContext()->device : 0;
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return RuntimeCall([&] {
    if (device < 0 || device >= TheMachine().devices) return cudaErrorInvalidDevice;
    PopContext();
    PushContext(PrimaryContext(device));
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return RuntimeCall([&] {
    *properties = {"CUDA emulator (not a GPU)",
                   {{static_cast<char>(device)}},
                   static_cast<int>(TheMachine().integrated)};
    return cudaSuccess;
  });
}
