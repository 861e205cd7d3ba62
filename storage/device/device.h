#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "mxpool/context.h"
#include "storage/base/api.h"
#include "storage/device/page_source.h"
#include "storage/device/stream.h"

namespace mxpool {

struct MemoryInfo {
  size_t free = 0;
  size_t total = 0;
};

// Bytes that have crossed between a GPU and the host.
struct Traffic {
  uint64_t to_device = 0;
  uint64_t to_host = 0;
};

// Kernels, allocations and frees all use the compute stream, so they need no waits between them.
constexpr int kComputeStream = 0;
constexpr int kDownloadStream = 1;
constexpr int kUploadStream = 2;
constexpr int kFirstRelayStream = 3;  // and all after it: see foreign_streams.h
constexpr int kStreamsPerDevice = 7;
constexpr int kMaxGpus = 64;

// The host or one GPU. Devices start at first use and live until the process ends.
class MXPOOL_API Device {
 public:
  static Device& Get(Context context);

  virtual ~Device() = default;

  virtual Context context() const = 0;
  virtual std::string name() const = 0;
  // The same in every process, whichever GPUs each can see. Only the host's is zero.
  virtual uint64_t identity() const { return 0; }
  virtual MemoryInfo memory() const = 0;
  // The bytes that are left free for the driver and the rest of the machine, whatever the budget.
  virtual size_t headroom() const = 0;
  // True for the host and for integrated GPUs.
  virtual bool uses_host_memory() const = 0;
  virtual Traffic traffic() const { return {}; }

  virtual PageSource& pages() = 0;
  virtual Stream& stream(int index) = 0;
  virtual std::unique_ptr<Event> NewEvent() = 0;
  // Waits for all work on the device, other libraries' included.
  virtual void Synchronize() = 0;
};

inline Stream& ComputeStream(Context context) {
  return Device::Get(context).stream(kComputeStream);
}

// Zero where there is no driver, and in a build without CUDA.
MXPOOL_API int NumGpus();

// Waits for the compute stream of every GPU that has started.
MXPOOL_API void WaitAll();

// Page-locked host memory, which GPUs copy to at full speed. Null in a build without CUDA.
PageSource* PinnedPages();

}  // namespace mxpool
