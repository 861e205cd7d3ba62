#pragma once

#include <cstddef>
#include <cstdint>

#include "storage/device/cuda/launch.cuh"

namespace mxpool {

// A CUB algorithm that yields one int64. `Call` is (scratch, scratch bytes, result, stream).
template <typename Call>
class CubCall {
 public:
  CubCall(Stream& stream, const char* name, const Call& call)
      : stream_(stream), name_(name), call_(call) {
    Invoke(nullptr, nullptr);
  }

  size_t scratch_bytes() const { return kResultBytes + cub_bytes_; }

  // Waits for the result.
  int64_t Run(void* scratch) {
    Invoke(static_cast<std::byte*>(scratch) + kResultBytes, static_cast<int64_t*>(scratch));
    int64_t result = 0;
    stream_.Download(&result, scratch, sizeof(result));
    return result;
  }

 private:
  static constexpr size_t kResultBytes = 256;

  void Invoke(void* scratch, int64_t* result) {
    const CurrentDevice current(stream_.context().id);
    CheckCuda(call_(scratch, cub_bytes_, result, CudaStream::Native(stream_)), name_);
  }

  Stream& stream_;
  const char* name_;
  Call call_;
  size_t cub_bytes_ = 0;
};

}  // namespace mxpool
