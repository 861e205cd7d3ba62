// The binary layout of MXNet 1.9's storage interface, so that the backend builds without MXNet.
// A test compares it with the headers in MXNet's wheel, under another MXPOOL_MXNET_NAMESPACE.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include "storage/base/api.h"

#ifndef MXPOOL_MXNET_NAMESPACE
#define MXPOOL_MXNET_NAMESPACE mxnet
#endif

namespace MXPOOL_MXNET_NAMESPACE {

struct Context {
  enum DeviceType { kCPU = 1, kGPU = 2, kCPUPinned = 3, kCPUShared = 5 };

  DeviceType dev_type = kCPU;
  int32_t dev_id = 0;
};

class Storage {
 public:
  struct Handle {
    void* dptr = nullptr;
    size_t size = 0;
    Context ctx;
    int shared_pid = -1;
    int shared_id = -1;
  };

  // In the order of MXNet's virtual table.
  virtual void Alloc(Handle* handle) = 0;
  virtual void SharedIncrementRefCount(Handle handle) = 0;
  virtual void Free(Handle handle) = 0;
  virtual void DirectFree(Handle handle) = 0;
  virtual void ReleaseAll(Context ctx) = 0;
  virtual ~Storage() = default;

  // libmxnet reaches its storage only through these two functions, so the first library to define
  // them provides the storage.
  MXPOOL_API static Storage* Get();
  MXPOOL_API static std::shared_ptr<Storage> _GetSharedRef();

  std::mutex cpu_mutex;
  std::mutex gpu_mutex;  // NCCL and cuDNN's tuning lock this to hold off allocations
};

}  // namespace MXPOOL_MXNET_NAMESPACE
