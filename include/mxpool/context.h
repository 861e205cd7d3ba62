#pragma once

#include <ostream>

namespace mxpool {

// The enumerators have the same values as in MXNet.
enum class DeviceType { kCpu = 1, kGpu = 2, kCpuPinned = 3 };

// Where an array lives. Every host context names the same device and pool.
struct Context {
  DeviceType type = DeviceType::kCpu;
  int id = 0;

  static Context Cpu(int id = 0) { return {DeviceType::kCpu, id}; }
  static Context Gpu(int id = 0) { return {DeviceType::kGpu, id}; }
  static Context Pinned(int id = 0) { return {DeviceType::kCpuPinned, id}; }

  bool is_gpu() const { return type == DeviceType::kGpu; }
  bool SameDevice(Context other) const { return is_gpu() ? *this == other : !other.is_gpu(); }
  bool operator==(Context other) const { return type == other.type && id == other.id; }
  bool operator!=(Context other) const { return !(*this == other); }
};

inline std::ostream& operator<<(std::ostream& out, Context context) {
  const char* host = context.type == DeviceType::kCpu ? "cpu" : "cpu_pinned";
  return out << (context.is_gpu() ? "gpu" : host) << '(' << context.id << ')';
}

}  // namespace mxpool
