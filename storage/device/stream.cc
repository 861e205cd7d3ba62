#include "storage/device/stream.h"

#include <exception>

namespace mxpool {

void Stream::Upload(void* device, const void* host, size_t bytes) {
  StartUpload(device, host, bytes);
  FinishCopy();
}

void Stream::Download(void* host, const void* device, size_t bytes) {
  StartDownload(host, device, bytes);
  FinishCopy();
}

void Stream::FinishCopy() {
  try {
    Synchronize();
  } catch (...) {
    Drain();
    throw;
  }
}

void Stream::Drain() noexcept {
  // A wait that fails twice means a lost device, which touches no memory any more. The next call
  // that can throw reports it.
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      Synchronize();
      return;
    } catch (const std::exception&) {
      continue;
    }
  }
}

}  // namespace mxpool
