// libmxpool_torch: loaded ahead of PyTorch, it replaces the functions that allocate PyTorch's host
// tensors. It also has the callbacks of a CUDAPluggableAllocator.
#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <string>
#include <unordered_map>

#include "mxpool/c_api.h"

namespace {

mxpool_client* Client() {
  static mxpool_client* const client = mxpool_get_client("PyTorch");
  return client;
}

template <typename Symbol>
Symbol* FindInC10(const char* name) {
  void* library = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
  return reinterpret_cast<Symbol*>(library != nullptr ? dlsym(library, name) : nullptr);
}

// c10::OutOfMemoryError, which Python sees as torch.OutOfMemoryError, made without its header.
[[noreturn]] void ThrowOutOfMemory(const std::string& message) {
  struct SourceLocation {
    const char* function;
    const char* file;
    uint32_t line;
  };
  constexpr size_t kRoom = 1024;  // several times the size of the exception object
  auto* construct = FindInC10<void(void*, SourceLocation, std::string)>(
      "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");
  const auto* base = FindInC10<abi::__class_type_info>("_ZTIN3c105ErrorE");
  if (construct == nullptr || base == nullptr) throw std::runtime_error(message);
  // The class adds nothing to c10::Error but its name, and handlers match by name. Which library
  // holds PyTorch's own record of it depends on the version.
  static auto* const type = new abi::__si_class_type_info("N3c1016OutOfMemoryErrorE", base);
  void* error = abi::__cxa_allocate_exception(kRoom);
  construct(error, {"allocate", "mxpool", 0}, message);
  abi::__cxa_throw(error, type,
                   [](void* thrown) { static_cast<std::exception*>(thrown)->~exception(); });
}

// The device of each block, because PyTorch's record_stream does not name one.
struct Devices {
  static Devices& Get() {
    static auto* const devices = new Devices;  // tensors outlive static destructors
    return *devices;
  }

  std::mutex mutex;
  std::unordered_map<void*, int> of_block;
};

}  // namespace

namespace c10 {

// Handlers that retry with a smaller batch look for the words of PyTorch's own message.
MXPOOL_API void* alloc_cpu(size_t bytes) {  // NOLINT(readability-identifier-naming)
  if (bytes == 0) return nullptr;
  if (void* block = mxpool_allocate(Client(), MXPOOL_HOST, bytes, nullptr)) return block;
  ThrowOutOfMemory(std::string("DefaultCPUAllocator: can't allocate memory. ") +
                   mxpool_last_error());
}

MXPOOL_API void free_cpu(void* block) {  // NOLINT(readability-identifier-naming)
  if (mxpool_free(nullptr, MXPOOL_HOST, block, nullptr) == 0) std::free(block);
}

}  // namespace c10

extern "C" {

MXPOOL_API void* mxpool_torch_allocate(size_t bytes, int device, void* stream) {
  if (bytes == 0) return nullptr;
  void* block = mxpool_allocate(Client(), device, bytes, stream);
  if (block == nullptr && mxpool_was_out_of_memory() != 0)
    ThrowOutOfMemory(std::string("CUDA out of memory. ") + mxpool_last_error());
  if (block == nullptr) throw std::runtime_error(mxpool_last_error());
  // PyTorch names this stream again at the free, so it lasts that long. Saying so is only quicker.
  if (stream != nullptr) mxpool_record_stream(device, block, stream);
  const std::lock_guard lock(Devices::Get().mutex);
  Devices::Get().of_block[block] = device;
  return block;
}

// A failure is ignored. It means a lost device, which the next request reports, or an exiting
// process.
MXPOOL_API void mxpool_torch_free(void* block, size_t /*bytes*/, int device, void* stream) {
  if (std::lock_guard lock(Devices::Get().mutex); Devices::Get().of_block.erase(block) == 0) return;
  mxpool_free(Client(), device, block, stream);
}

MXPOOL_API void mxpool_torch_record_stream(void* block, void* stream) {
  const std::lock_guard lock(Devices::Get().mutex);
  const auto found = Devices::Get().of_block.find(block);
  if (found != Devices::Get().of_block.end() &&
      mxpool_record_stream(found->second, block, stream) != 0)
    throw std::runtime_error(mxpool_last_error());
}

MXPOOL_API void mxpool_torch_empty_cache() {
  if (mxpool_empty_cache() != 0) throw std::runtime_error(mxpool_last_error());
}
}
