#include "tests/cuda_emulator/streams.h"

#include <algorithm>
#include <csetjmp>
#include <csignal>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tests/cuda_emulator/block.h"
#include "tests/cuda_emulator/control.h"
#include "tests/cuda_emulator/machine.h"
#include "tests/cuda_emulator/memory.h"

namespace cuda_emulator {

// Becomes true when a stream gets there.
using Marker = std::shared_ptr<bool>;

struct Item {
  Work kind;
  std::function<void()> run;
  Marker after;
};

}  // namespace cuda_emulator

using namespace cuda_emulator;

struct CUstream_st {
  CUcontext context;
  std::deque<Item> queue;
  bool is_capturing = false;

  bool IsReady() const { return !queue.empty() && (!queue.front().after || *queue.front().after); }
};

struct CUevent_st {
  CUcontext context;
  Marker reached = std::make_shared<bool>(true);
};

CUstream_st* const cudaStreamLegacy = static_cast<cudaStream_t>(At(1));
CUstream_st* const cudaStreamPerThread = static_cast<cudaStream_t>(At(2));

namespace cuda_emulator {
namespace {

auto& streams = *new std::vector<cudaStream_t>;
thread_local sigjmp_buf* on_fault = nullptr;

// Kernels are built to trap on a misaligned access.
void OnSignal(int number) {
  if (on_fault == nullptr) {
    std::signal(number, SIG_DFL);  // host code touched the memory: let it fault again, and die
    return;
  }
  if (number == SIGSEGV) Fault(cudaErrorIllegalAddress, "device code left its device's memory");
  Fault(cudaErrorMisalignedAddress, "a misaligned access, or other undefined behaviour");
}

class CatchFaults {
 public:
  CatchFaults() {
    struct sigaction action{};
    action.sa_handler = OnSignal;
    action.sa_flags = SA_NODEFER;
    for (auto& [number, previous] : saved_) sigaction(number, &action, &previous);
  }
  ~CatchFaults() {
    for (auto& [number, previous] : saved_) sigaction(number, &previous, nullptr);
  }

 private:
  std::pair<int, struct sigaction> saved_[3] = {{SIGSEGV, {}}, {SIGILL, {}}, {SIGTRAP, {}}};
};

__attribute__((noinline)) void RunUntilFault(const std::function<void()>& run) {
  sigjmp_buf landing;
  on_fault = &landing;
  if (sigsetjmp(landing, 0) == 0) run();
  on_fault = nullptr;
}

void RunUntil(const std::function<bool()>& done) {
  if (done()) return;
  ++TheMachine().host_waits;
  const CatchFaults catcher;
  while (!done()) {
    std::vector<cudaStream_t> ready;
    std::copy_if(streams.begin(), streams.end(), std::back_inserter(ready),
                 [](cudaStream_t stream) { return stream->IsReady(); });
    cudaStream_t stream = ready.at(Random() % ready.size());
    const Item item = std::move(stream->queue.front());
    stream->queue.pop_front();
    --TheMachine().queued;
    if (item.kind == Work::kKernel) {
      const auto is_beside = [&](Work copy) {
        return std::any_of(ready.begin(), ready.end(), [&](cudaStream_t other) {
          return other != stream && other->queue.front().kind == copy;
        });
      };
      TheMachine().overlaps += is_beside(Work::kDownload);
      TheMachine().upload_overlaps += is_beside(Work::kUpload);
    }
    if (item.run) {
      OpenMemoryOf(stream->context->device);
      RunUntilFault(item.run);
    }
  }
  OpenMemoryOf(-1);
}

cudaStream_t Resolve(cudaStream_t stream) {
  if (stream != cudaStreamLegacy) return stream;
  static auto& legacy = *new std::map<CUcontext, CUstream_st>;
  const auto [entry, is_new] =
      legacy.try_emplace(CurrentContext(), CUstream_st{CurrentContext(), {}});
  if (is_new) streams.push_back(&entry->second);
  return &entry->second;
}

bool Exists(cudaStream_t stream) {
  stream = Resolve(stream);
  return std::count(streams.begin(), streams.end(), stream) > 0;
}

}  // namespace

void Fault(cudaError_t error, const char* why) {
  TheMachine().sticky_error = Violation(error, why);
  AbandonBlock();
  siglongjmp(*on_fault, 1);
}

int DeviceOf(cudaStream_t stream) { return Resolve(stream)->context->device; }

bool IsOnCurrentDevice(cudaStream_t stream) {
  if (Exists(stream) && Resolve(stream)->context == CurrentContext()) return true;
  Violation(cudaErrorInvalidResourceHandle, "the stream is not one of the current context's");
  return false;
}

void Enqueue(cudaStream_t stream, Work kind, std::function<void()> run) {
  Resolve(stream)->queue.push_back({kind, std::move(run), nullptr});
  ++TheMachine().queued;
}

void SetCapturing(cudaStream_t stream, bool is_capturing) { stream->is_capturing = is_capturing; }

void Finish(cudaStream_t stream) {
  RunUntil([queue = &Resolve(stream)->queue] { return queue->empty(); });
}

void FinishDevice(int device) {
  for (cudaStream_t stream : streams) {
    if (stream->context->device == device) Finish(stream);
  }
}

}  // namespace cuda_emulator

cudaError_t cudaDeviceSynchronize() {
  return RuntimeCall([] {
    FinishDevice(CurrentDevice());
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return RuntimeCall([&] {
    streams.push_back(*stream = new CUstream_st{CurrentContext(), {}});
    ++TheMachine().streams;
    return cudaSuccess;
  });
}

void* cuda_emulator_new_stream() {
  cudaStream_t stream = nullptr;
  return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess ? stream
                                                                                  : nullptr;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return RuntimeCall([&] {
    if (!Exists(stream)) return cudaErrorInvalidResourceHandle;
    Finish(stream);
    streams.erase(std::find(streams.begin(), streams.end(), stream));
    delete stream;
    --TheMachine().streams;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return RuntimeCall([&] {
    if (!Exists(stream)) return cudaErrorInvalidResourceHandle;
    Finish(stream);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return RuntimeCall([&] {
    if (!Exists(stream)) return cudaErrorInvalidResourceHandle;
    Enqueue(stream, Work::kOther, nullptr);
    Resolve(stream)->queue.back().after = event->reached;
    return cudaSuccess;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return RuntimeCall([&] {
    *event = new CUevent_st{CurrentContext()};
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return RuntimeCall([&] {
    delete event;
    return cudaSuccess;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return RuntimeCall([&] {
    if (!Exists(stream) || Resolve(stream)->context != event->context) {
      return Violation(cudaErrorInvalidResourceHandle, "the event is not of the stream's context");
    }
    if (Resolve(stream)->is_capturing)
      return Violation(cudaErrorStreamCaptureUnsupported, "the stream is being captured");
    event->reached = std::make_shared<bool>(false);
    Enqueue(stream, Work::kOther, [reached = event->reached] { *reached = true; });
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return RuntimeCall([&] {
    RunUntil([&] { return *event->reached; });
    return cudaSuccess;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return RuntimeCall([&] { return *event->reached ? cudaSuccess : cudaErrorNotReady; });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return RuntimeCall([&] {
    if (!Exists(stream)) return cudaErrorInvalidResourceHandle;
    *status =
        Resolve(stream)->is_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
  });
}
