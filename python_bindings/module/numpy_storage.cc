// The pool as NumPy's storage. A handler that is set through NumPy's API belongs to one thread's
// context, so this changes the default handler itself. The changed handler must also free arrays
// that were allocated before the change.
#include <algorithm>
#include <atomic>
#include <cstring>

#include "mxpool/c_api.h"
#include "mxpool/error.h"
#include "python_bindings/module/bindings.h"

namespace mxpool::python {
namespace {

// PyDataMem_Handler, version 1.
struct Handler {
  char name[127];
  uint8_t version;
  void* context;
  void* (*allocate)(void* context, size_t bytes);
  void* (*allocate_zeroed)(void* context, size_t count, size_t size);
  void* (*reallocate)(void* context, void* block, size_t bytes);
  void (*free)(void* context, void* block, size_t bytes);
};

// PyDataMem_DefaultHandler's place in the table of NumPy's C interface, in versions 1.22 to 2.
constexpr size_t kDefaultHandlerSlot = 306;

Handler stock{};
std::atomic<mxpool_client*> client{nullptr};  // null while NumPy allocates new arrays itself

void* Allocate(void* context, size_t bytes) {
  mxpool_client* ours = client;
  return ours != nullptr ? mxpool_allocate(ours, MXPOOL_HOST, bytes, nullptr)
                         : stock.allocate(context, bytes);
}

void* AllocateZeroed(void* context, size_t count, size_t size) {
  mxpool_client* ours = client;
  if (ours == nullptr) return stock.allocate_zeroed(context, count, size);
  size_t bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? nullptr
                                                     : mxpool_allocate_zeroed(ours, bytes);
}

void Free(void* context, void* block, size_t bytes) {
  if (mxpool_free(nullptr, MXPOOL_HOST, block, nullptr) == 0) stock.free(context, block, bytes);
}

// NumPy may call this without the GIL. NumPy's own malloc needs the GIL, so this uses its realloc,
// which does not.
void* Reallocate(void* context, void* block, size_t bytes) {
  const size_t held = mxpool_block_size(MXPOOL_HOST, block);
  mxpool_client* ours = client;
  if (held == 0 && (block != nullptr || ours == nullptr))
    return stock.reallocate(context, block, bytes);
  if (bytes <= held && bytes >= held - held / 4) return block;
  const auto fresh = [&](size_t size) {
    return ours != nullptr ? mxpool_allocate(ours, MXPOOL_HOST, size, nullptr)
                           : stock.reallocate(context, nullptr, std::max<size_t>(size, 1));
  };
  // Leave room to grow, so that an array that gains a row at a time is not copied each time.
  void* moved = bytes > held && bytes < held + held / 8 ? fresh(held + held / 8) : nullptr;
  if (moved == nullptr) moved = fresh(bytes);
  if (moved == nullptr) return bytes <= held ? block : nullptr;
  if (block != nullptr) std::memcpy(moved, block, std::min(held, bytes));
  mxpool_free(nullptr, MXPOOL_HOST, block, nullptr);
  return moved;
}

void Serve(const nb::capsule& table) {
  PyObject* capsule = **(static_cast<PyObject***>(table.data()) + kDefaultHandlerSlot);
  auto* handler = static_cast<Handler*>(PyCapsule_GetPointer(capsule, "mem_handler"));
  if (handler == nullptr) throw nb::python_error();
  client = mxpool_get_client("NumPy");
  if (client == nullptr) throw InvalidArgument(mxpool_last_error());
  if (stock.free != nullptr) return;
  stock = *handler;
  handler->free = Free;
  handler->reallocate = Reallocate;
  handler->allocate = Allocate;
  handler->allocate_zeroed = AllocateZeroed;
}

}  // namespace

void BindNumpyStorage(nb::module_& module) {
  module.def("serve_numpy", Serve);
  module.def("stop_serving_numpy", [] { client = nullptr; });
}

}  // namespace mxpool::python
