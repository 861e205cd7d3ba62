#include "storage/device/host/host_device.h"

#include <cstring>

#include "storage/device/host/host_memory.h"

namespace mxpool {
namespace {

class HostStream final : public Stream {
 public:
  HostStream() : Stream(Context::Cpu(), kComputeStream) {}

  void StartUpload(void* device, const void* host, size_t bytes) override {
    if (bytes > 0) std::memcpy(device, host, bytes);
  }
  void StartDownload(void* host, const void* device, size_t bytes) override {
    if (bytes > 0) std::memcpy(host, device, bytes);
  }
  void WaitFor(Stream& /*other*/) override {}
  void Synchronize() override {}
};

class HostEvent final : public Event {
 public:
  void Record(Stream& /*stream*/) override {}
  void MakeWait(Stream& /*stream*/) override {}
  void Synchronize() override {}
};

class HostDevice final : public SynchronousDevice {
 public:
  std::string name() const override { return "host"; }
  MemoryInfo memory() const override { return HostMemory(); }
  size_t headroom() const override { return kHostHeadroom; }
  bool uses_host_memory() const override { return true; }
  PageSource& pages() override { return pages_; }

 private:
  HostPages pages_;
};

}  // namespace

SynchronousDevice::SynchronousDevice() : stream_(std::make_unique<HostStream>()) {}

std::unique_ptr<Event> SynchronousDevice::NewEvent() { return std::make_unique<HostEvent>(); }

std::unique_ptr<Device> StartHostDevice() { return std::make_unique<HostDevice>(); }

}  // namespace mxpool
