#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "storage/pool/observer.h"

namespace mxpool {

// Writes the trace format of docs/internals/formats.md.
class TraceWriter final : public PoolObserver {
 public:
  explicit TraceWriter(std::string path);
  TraceWriter(const TraceWriter&) = delete;
  TraceWriter& operator=(const TraceWriter&) = delete;
  // Drops whatever Finish has not written. In a forked child, that text is the parent's to write.
  ~TraceWriter();

  // A write error is held back until Finish, because a full disk must not fail an allocation.
  void Observe(const PoolEvent& event) noexcept override;
  void Finish();

 private:
  void Flush();

  std::string path_;
  int descriptor_;
  int error_number_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  std::string pending_;
  std::map<uintptr_t, uint64_t> ids_;
  uint64_t next_id_ = 0;
};

}  // namespace mxpool
