#pragma once

#include <memory>

#include "storage/device/device.h"

namespace mxpool {

// A device whose work is done at the call, by the host. Subclasses say what memory it has.
class SynchronousDevice : public Device {
 public:
  SynchronousDevice();

  Context context() const final { return Context::Cpu(); }
  Stream& stream(int /*index*/) final { return *stream_; }
  std::unique_ptr<Event> NewEvent() final;
  void Synchronize() final {}

 private:
  std::unique_ptr<Stream> stream_;
};

std::unique_ptr<Device> StartHostDevice();

}  // namespace mxpool
