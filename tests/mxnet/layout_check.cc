// Built against the headers in MXNet's wheel. Exits with 0 if our copy of the layout agrees.
#include <mxnet/storage.h>

#include <cstddef>
#include <string>

#define MXPOOL_MXNET_NAMESPACE mirror
#include "storage/mxnet/storage_abi.h"

#define SAME_FIELD(type, field)                                                  \
  static_assert(offsetof(mxnet::type, field) == offsetof(mirror::type, field) && \
                sizeof(mxnet::type::field) == sizeof(mirror::type::field))
SAME_FIELD(Context, dev_type);
SAME_FIELD(Context, dev_id);
SAME_FIELD(Storage::Handle, dptr);
SAME_FIELD(Storage::Handle, size);
SAME_FIELD(Storage::Handle, ctx);
SAME_FIELD(Storage::Handle, shared_pid);
SAME_FIELD(Storage::Handle, shared_id);
static_assert(sizeof(mxnet::Storage::Handle) == sizeof(mirror::Storage::Handle));
static_assert(sizeof(mxnet::Storage) == sizeof(mirror::Storage));
static_assert(+mxnet::Context::kCPU == +mirror::Context::kCPU &&
              +mxnet::Context::kGPU == +mirror::Context::kGPU &&
              +mxnet::Context::kCPUPinned == +mirror::Context::kCPUPinned &&
              +mxnet::Context::kCPUShared == +mirror::Context::kCPUShared);

struct Recorder final : mirror::Storage {
  void Alloc(Handle* handle) override { calls += "a" + std::to_string(handle->size); }
  void SharedIncrementRefCount(Handle handle) override {
    calls += "s" + std::to_string(handle.size);
  }
  void Free(Handle handle) override { calls += "f" + std::to_string(handle.size); }
  void DirectFree(Handle handle) override { calls += "d" + std::to_string(handle.size); }
  void ReleaseAll(mirror::Context ctx) override { calls += "r" + std::to_string(ctx.dev_id); }

  std::string calls;
};

int main() {
  Recorder ours;
  auto* volatile theirs = reinterpret_cast<mxnet::Storage*>(&ours);
  const mxnet::Storage::Handle handle = theirs->Alloc(7, mxnet::Context::CPU());
  theirs->SharedIncrementRefCount(handle);
  theirs->Free(handle);
  theirs->DirectFree(handle);
  theirs->ReleaseAll(mxnet::Context::CPU(3));
  const bool same_mutex = &theirs->GetMutex(mxnet::Context::kGPU) == &ours.gpu_mutex;
  return same_mutex && ours.calls == "a7s7f7d7r3" ? 0 : 1;
}
