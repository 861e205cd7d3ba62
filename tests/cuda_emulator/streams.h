// Nothing runs until the host waits, and then streams take turns by the seed. So a missing wait or
// an early free gives a wrong answer, where on a GPU it would mostly go unnoticed.
#pragma once

#include <cuda_runtime.h>

#include <functional>

namespace cuda_emulator {

enum class Work { kKernel, kDownload, kUpload, kOther };

int DeviceOf(cudaStream_t stream);
bool IsOnCurrentDevice(cudaStream_t stream);
void Enqueue(cudaStream_t stream, Work kind, std::function<void()> run);
// Stands for the capture of a graph, which an event of another library's would join.
void SetCapturing(cudaStream_t stream, bool is_capturing);
void Finish(cudaStream_t stream);
void FinishDevice(int device);

// From inside queued work: abandons it, and makes the error sticky.
[[noreturn]] void Fault(cudaError_t error, const char* why);

}  // namespace cuda_emulator
