#pragma once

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

  // Orders this stream's later work after all that `other` holds now. The host does not wait.
  virtual void WaitFor(Stream& other) = 0;
  virtual void Synchronize() = 0;

  // These return, or throw, only when the stream no longer uses the host memory.
  void Upload(void* device, const void* host, size_t bytes);
  void Download(void* host, const void* device, size_t bytes);

  // Synchronize for destructors and error paths.
  void Drain() noexcept;

 private:
  void FinishCopy();

  Context context_;
  int index_;
};

}  // namespace mxpool
