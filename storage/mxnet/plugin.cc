// libmxpool_mxnet: loaded ahead of libmxnet, it takes the place of MXNet's storage.
#include <dlfcn.h>

#include <cstdio>
#include <stdexcept>

#include "storage/base/fork.h"
#include "storage/mxnet/backend.h"
#include "storage/mxnet/storage_abi.h"

namespace mxpool {
namespace {

using mxnet::Storage;

// The library is linked to be initialised first, even when libmxnet comes later in the link order.
__attribute__((constructor)) void PrecedeMxnetsForkHandlers() { JoinForkHandlers(); }

// RTLD_NEXT would not see a libmxnet that Python has loaded locally.
template <typename Function>
Function* FindInMxnet(const char* symbol) {
  void* library = dlopen("libmxnet.so", RTLD_LAZY | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(dlsym(library != nullptr ? library : RTLD_NEXT, symbol));
}

// Returns MXNet's built-in storage. MXNet's Get() cannot be used, since it would call our
// _GetSharedRef.
std::shared_ptr<Storage> MxnetsOwnStorage() {
  static auto* const get =
      FindInMxnet<std::shared_ptr<Storage>()>("_ZN5mxnet7Storage13_GetSharedRefEv");
  if (get == nullptr) throw std::runtime_error("mxpool cannot find libmxnet's own storage");
  static const auto* const storage = new std::shared_ptr<Storage>(get());  // outlives every array
  return *storage;
}

class PooledStorage final : public Storage {
 public:
  void Alloc(Handle* handle) override {
    if (!IsOurs(handle->ctx)) return MxnetsOwnStorage()->Alloc(handle);
    const auto lock = LockIfGpu(handle->ctx);
    const MxnetBlock block = backend_.Allocate(ToContext(handle->ctx), handle->size);
    handle->dptr = block.data;
    handle->shared_id = block.ticket;  // MXNet hands it back, and reads it only for cpu_shared
  }

  void Free(Handle handle) override {
    if (!IsOurs(handle.ctx)) return MxnetsOwnStorage()->Free(handle);
    const auto lock = LockIfGpu(handle.ctx);
    backend_.Free({handle.dptr, handle.shared_id});
  }

  void DirectFree(Handle handle) override {
    if (!IsOurs(handle.ctx)) return MxnetsOwnStorage()->DirectFree(handle);
    const auto lock = LockIfGpu(handle.ctx);
    backend_.FreeToRegrow({handle.dptr, handle.shared_id});
  }

  void ReleaseAll(mxnet::Context ctx) override {
    if (!IsOurs(ctx)) return MxnetsOwnStorage()->ReleaseAll(ctx);
    const auto lock = LockIfGpu(ctx);
    backend_.EmptyCache(ToContext(ctx));
  }

  void SharedIncrementRefCount(Handle handle) override {
    MxnetsOwnStorage()->SharedIncrementRefCount(handle);
  }

 private:
  static Context ToContext(mxnet::Context ctx) {
    return {static_cast<DeviceType>(ctx.dev_type), ctx.dev_id};
  }

  // A build of mxpool without CUDA leaves GPUs to MXNet.
  static bool IsOurs(mxnet::Context ctx) {
    return ctx.dev_type == mxnet::Context::kCPU ||
           (ctx.dev_type != mxnet::Context::kCPUShared && MxnetBackend::Serves(ToContext(ctx)));
  }

  std::unique_lock<std::mutex> LockIfGpu(mxnet::Context ctx) {
    const bool calls_cuda = ctx.dev_type != mxnet::Context::kCPU && NumGpus() > 0;
    return calls_cuda ? std::unique_lock(gpu_mutex) : std::unique_lock<std::mutex>();
  }

  MxnetBackend& backend_ = MxnetBackend::Get();
};

std::shared_ptr<Storage> ChooseStorage() {
  int version = kMxnetVersions.first;
  if (auto* get_version = FindInMxnet<int(int*)>("MXGetVersion")) get_version(&version);
  if (version >= kMxnetVersions.first && version <= kMxnetVersions.second) {
    MxnetBackend::Get().NoteAttached();
    return std::make_shared<PooledStorage>();
  }
  std::fprintf(stderr,
               "mxpool: this is MXNet %d.%d.%d, and only the storage layout of 1.9 is known. "
               "MXNet keeps its own storage, with no budget.\n",
               version / 10000, version / 100 % 100, version % 100);
  return MxnetsOwnStorage();
}

const std::shared_ptr<Storage>& TheStorage() {
  static const auto* const storage = new std::shared_ptr<Storage>(ChooseStorage());
  return *storage;
}

}  // namespace
}  // namespace mxpool

mxnet::Storage* mxnet::Storage::Get() { return mxpool::TheStorage().get(); }

std::shared_ptr<mxnet::Storage> mxnet::Storage::_GetSharedRef() { return mxpool::TheStorage(); }
