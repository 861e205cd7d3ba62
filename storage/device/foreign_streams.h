// Other libraries' CUDA streams on one GPU, as void*. Null is the legacy default stream.
//
// A pool orders only its device's own streams, so one of those, the relay, stands in for all
// foreign streams. The relay waits for a foreign stream at each free, because that stream may be
// gone by the time the block is reused.
#pragma once

#include <memory>

#include "storage/device/stream.h"

namespace mxpool {

// A point in a foreign stream's work.
class ForeignMark {
 public:
  virtual ~ForeignMark() = default;
  virtual bool IsReached(bool wait) = 0;
};

class ForeignStreams {
 public:
  virtual ~ForeignStreams() = default;

  virtual Stream& relay() = 0;
  virtual bool IsCapturing(void* stream) = 0;
  // Orders the relay after the stream's work so far.
  virtual void LeadRelay(void* stream) = 0;
  // Orders the stream after the relay's work so far. No wait is needed if only this stream has led
  // the relay.
  virtual void FollowRelay(void* stream) = 0;
  virtual std::unique_ptr<ForeignMark> Mark(void* stream) = 0;
};

}  // namespace mxpool
