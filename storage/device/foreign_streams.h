// Other libraries' CUDA streams on one GPU, as void*. Null is the legacy default stream.
//
// A pool orders only its device's own streams, so each foreign stream has one of those, its relay,
// to stand in for it. Blocks are allocated and freed on the relay, and the pool orders two relays
// only when memory passes between them. The default stream has a relay to itself.
//
// A relay must wait for its stream's work before a freed block is used elsewhere. If the stream is
// sure to exist then, that is put off until then, and work that stays on one stream queues nothing.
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
  struct Releaser {
    ForeignStreams* streams;
    void operator()(void* stream) const { streams->Release(stream); }
  };
  // A stream that exists until this is destroyed.
  using HeldStream = std::unique_ptr<void, Releaser>;

  virtual ~ForeignStreams() = default;

  virtual Stream& RelayOf(void* stream) = 0;
  virtual bool IsCapturing(void* stream) = 0;
  // The default stream needs no holding.
  virtual HeldStream Hold(void* stream) = 0;
  // Whatever later waits for the relay also waits for the stream's work so far. For a stream that
  // is held, this makes no driver call. For another, it returns false during a capture.
  virtual bool LeadRelay(void* stream) = 0;
  // Orders the stream after all that its relay stands for.
  virtual void FollowRelay(void* stream) = 0;
  virtual std::unique_ptr<ForeignMark> Mark(void* stream) = 0;

 private:
  virtual void Release(void* stream) noexcept = 0;
};

}  // namespace mxpool
