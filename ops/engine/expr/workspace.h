#pragma once

#include <dmlc/logging.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "storage/base/arithmetic.h"
#include "storage/device/device.h"

namespace mxpool {

// Bytes of scratch: on the device that does the work and, for a GPU, pinned on the host.
struct Scratch {
  static constexpr size_t kAlignment = 64;

  size_t local = 0;
  size_t staging = 0;

  static Scratch Local(size_t bytes) { return {RoundUp(bytes, kAlignment), 0}; }
  static Scratch Staging(size_t bytes) { return {0, RoundUp(bytes, kAlignment)}; }

  Scratch operator+(Scratch other) const {
    return {SaturatingAdd(local, other.local), SaturatingAdd(staging, other.staging)};
  }
  Scratch& operator+=(Scratch other) { return *this = *this + other; }
  // The scratch for two steps that run one after the other.
  Scratch Max(Scratch other) const {
    return {std::max(local, other.local), std::max(staging, other.staging)};
  }
  Scratch AtMost(Scratch other) const {
    return {std::min(local, other.local), std::min(staging, other.staging)};
  }
  Scratch operator/(size_t parts) const {
    return {RoundDown(local / parts, kAlignment), RoundDown(staging / parts, kAlignment)};
  }
  bool FitsIn(Scratch room) const { return local <= room.local && staging <= room.staging; }
};

class Memo;
class Readers;
class Uploader;

// An operator walks a long axis in blocks, each a whole number of granules. That number is the
// block multiplier, which the planner chooses for a whole read.
class Blocks {
 public:
  static constexpr int64_t kMaxMultiplier = 1 << 20;

  explicit Blocks(int64_t block_multiplier) : block_multiplier_(block_multiplier) {}

  int64_t block_multiplier() const { return block_multiplier_; }
  void set_block_multiplier(int64_t block_multiplier) { block_multiplier_ = block_multiplier; }
  int64_t BlockLength(int64_t length, int64_t granule) const {
    return CeilDiv(length, granule) <= block_multiplier_ ? length : granule * block_multiplier_;
  }

 private:
  int64_t block_multiplier_;
};

// The stream to work on, and what is left of the lease. It is passed by value, so what a callee
// takes is free again when it returns.
class Workspace : public Blocks {
 public:
  Workspace(Stream& stream, std::byte* local, std::byte* staging, Scratch room,
            int64_t block_multiplier = 1, Memo* memo = nullptr, const Readers* readers = nullptr,
            Uploader* uploader = nullptr)
      : Blocks(block_multiplier),
        stream_(&stream),
        local_(local),
        staging_(staging),
        room_(room),
        memo_(memo),
        readers_(readers),
        uploader_(uploader) {}

  Stream& stream() const { return *stream_; }
  Scratch room() const { return room_; }
  Memo* memo() const { return memo_; }
  // Both are null outside a Plan.
  const Readers* readers() const { return readers_; }
  Uploader* uploader() const { return uploader_; }

  template <typename T = std::byte>
  T* Take(size_t count) {
    return reinterpret_cast<T*>(Advance(local_, room_.local, count * sizeof(T)));
  }
  template <typename T = std::byte>
  T* TakeStaging(size_t count) {
    return reinterpret_cast<T*>(Advance(staging_, room_.staging, count * sizeof(T)));
  }

  // Memory that the host can read, wherever the work is.
  template <typename T>
  T* TakeHost(size_t count) {
    return stream_->on_gpu() ? TakeStaging<T>(count) : Take<T>(count);
  }

  // A workspace for the host's part of a GPU's work. The staging memory is its local scratch.
  Workspace OnHost() const {
    return {ComputeStream(Context::Cpu()),
            staging_,
            nullptr,
            {room_.staging, 0},
            block_multiplier(),
            memo_,
            readers_};
  }

 private:
  static std::byte* Advance(std::byte*& next, size_t& room, size_t bytes) {
    bytes = RoundUp(bytes, Scratch::kAlignment);
    CHECK_LE(bytes, room) << "an operator took more scratch than it declared";
    room -= bytes;
    next += bytes;
    return next - bytes;
  }

  Stream* stream_;
  std::byte* local_;
  std::byte* staging_;
  Scratch room_;
  Memo* memo_;
  const Readers* readers_;
  Uploader* uploader_;
};

}  // namespace mxpool
