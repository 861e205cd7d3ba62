// The pool as NumPy's storage. A handler that is set through NumPy's API belongs to one thread's
// context, so this changes the default handler itself. The changed handler must also free arrays
// that were allocated before the change.
#include <exception>

#include "python_bindings/hooks/hooks.h"
#include "storage/frameworks/malloc_blocks.h"

namespace mxpool::hooks {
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
Client* numpy = nullptr;

// The client keeps the explanation, for the error that NumPy makes of a null.
template <typename Allocate>
void* OrNull(const Allocate& allocate) {
  try {
    return allocate();
  } catch (const std::exception&) {
    return nullptr;
  }
}

void* Allocate(void* /*context*/, size_t bytes) {
  return OrNull([&] { return MallocBlocks::Allocate(*numpy, bytes); });
}

void* AllocateZeroed(void* /*context*/, size_t count, size_t size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) return nullptr;
  return OrNull([&] { return MallocBlocks::AllocateZeroed(*numpy, bytes); });
}

void Free(void* context, void* block, size_t bytes) {
  if (!MallocBlocks::Free(block)) stock.free(context, block, bytes);
}

void* Reallocate(void* context, void* block, size_t bytes) {
  if (block == nullptr) return Allocate(context, bytes);
  if (!MallocBlocks::Owns(block)) return stock.reallocate(context, block, bytes);
  return OrNull([&] { return MallocBlocks::Reallocate(*numpy, block, bytes); });
}

}  // namespace

PyObject* ServeNumpy(PyObject* /*module*/, PyObject* table) {
  auto* slots = static_cast<PyObject***>(PyCapsule_GetPointer(table, nullptr));
  if (slots == nullptr) return nullptr;
  auto* handler =
      static_cast<Handler*>(PyCapsule_GetPointer(*slots[kDefaultHandlerSlot], "mem_handler"));
  if (handler == nullptr) return nullptr;
  if (numpy == nullptr) {
    numpy = &Client::Named("NumPy");
    stock = *handler;
    handler->free = Free;
    handler->reallocate = Reallocate;
    handler->allocate = Allocate;
    handler->allocate_zeroed = AllocateZeroed;
  }
  Py_RETURN_NONE;
}

}  // namespace mxpool::hooks
