#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include "mxpool/context.h"
#include "storage/base/api.h"

namespace mxpool {

class Stream;

// A point in a stream's work that the host, or another stream, can wait for.
class Event {
 public:
  virtual ~Event() = default;
  virtual void Record(Stream& stream) = 0;
  virtual void MakeWait(Stream& stream) = 0;
  virtual void Synchronize() = 0;
};

// An ordered queue of work on one device. The host's streams do their work at the call.
class MXPOOL_API Stream {
 public:
  Stream(Context context, int index) : context_(context), index_(index) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  Context context() const { return context_; }
  bool on_gpu() const { return context_.is_gpu(); }
  // The stream's place among its device's streams.
  int index() const { return index_; }

  // These queue a copy. The host memory must stay as it is until the copy is done.
  virtual void StartUpload(void* device, const void* host, size_t bytes) = 0;
  virtual void StartDownload(void* host, const void* device, size_t bytes) = 0;

  // Makes this stream's later work wait for all work queued on `other` so far. The host does not
  // wait.
  virtual void WaitFor(Stream& other) = 0;
  virtual void Synchronize() = 0;

  // These count the buffers that this stream works on and that other libraries can reach too.
  void BeginSharing() { ++shared_buffers_; }
  void EndSharing() { --shared_buffers_; }
  // While any buffer is shared, orders this stream's later work after what other libraries have
  // queued on the device's default stream. The host does not wait.
  void WaitForSharers() {
    if (shared_buffers_ > 0) WaitForDefaultStream();
  }

  // These return, or throw, only when the stream no longer uses the host memory.
  void Upload(void* device, const void* host, size_t bytes);
  void Download(void* host, const void* device, size_t bytes);

  // Like Synchronize, but never throws. For destructors and error paths.
  void Drain() noexcept;

 private:
  virtual void WaitForDefaultStream() {}
  void FinishCopy();

  Context context_;
  int index_;
  std::atomic<int64_t> shared_buffers_{0};
};

}  // namespace mxpool
