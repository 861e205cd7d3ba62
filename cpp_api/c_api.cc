#include "mxpool/c_api.h"

#include <string>

#include "storage/frameworks/budget.h"
#include "storage/frameworks/client.h"
#include "storage/frameworks/environment.h"
#include "storage/frameworks/gpu_blocks.h"
#include "storage/frameworks/spill_files.h"
#include "storage/frameworks/summary.h"
#include "storage/job/refusals.h"

namespace mxpool {
namespace {

static_assert(MXPOOL_ALIGNMENT == kBlockAlignment);

// Plain data, because a free may fail after the thread's other objects are destroyed.
thread_local char last_error[4096];
thread_local bool was_out_of_memory = false;

void NoteFailure(const std::exception& error) {
  last_error[std::string_view(error.what()).copy(last_error, sizeof(last_error) - 1)] = 0;
  was_out_of_memory = dynamic_cast<const OutOfMemory*>(&error) != nullptr ||
                      dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
}

template <typename Result, typename Call>
Result Guarded(Result failure, const Call& call) {
  try {
    return call();
  } catch (const std::exception& error) {
    NoteFailure(error);
    return failure;
  }
}

template <typename Call>
int Status(const Call& call) {
  return Guarded(-1, [&] {
    call();
    return 0;
  });
}

template <typename T>
T* NotNull(T* pointer, const char* what) {
  if (pointer == nullptr) throw InvalidArgument(std::string(what) + " is NULL");
  return pointer;
}

Client& ClientOf(const mxpool_client* client) {
  return *reinterpret_cast<Client*>(const_cast<mxpool_client*>(NotNull(client, "the client")));
}

}  // namespace
}  // namespace mxpool

using namespace mxpool;

mxpool_client* mxpool_get_client(const char* name) {
  return Guarded<mxpool_client*>(nullptr, [&] {
    return reinterpret_cast<mxpool_client*>(&Client::Named(NotNull(name, "the name")));
  });
}

int mxpool_get_stats(const mxpool_client* client, mxpool_stats* stats) {
  return Status([&] {
    const ClientStats own = ClientOf(client).stats();
    *NotNull(stats, "stats") = {own.num_allocs, own.num_stale_frees, own.in_use, own.spilled,
                                own.peak_spilled};
  });
}

size_t mxpool_get_budget(int device) {
  return Guarded<size_t>(0, [&] {
    return Pool::Get(device == MXPOOL_HOST ? Context::Cpu() : Context::Gpu(device)).budget();
  });
}

void* mxpool_allocate(mxpool_client* client, int device, size_t bytes, void* stream) {
  return Guarded<void*>(nullptr, [&] {
    return device == MXPOOL_HOST ? ClientOf(client).Allocate(bytes)
                                 : GpuBlocks::Get(device).Allocate(ClientOf(client), bytes, stream);
  });
}

void* mxpool_allocate_zeroed(mxpool_client* client, size_t bytes) {
  return Guarded<void*>(nullptr, [&] {
    void* block = ClientOf(client).Allocate(bytes);
    Client::Zero(block, bytes);
    return block;
  });
}

void* mxpool_allocate_in_file(mxpool_client* client, size_t bytes) {
  return Guarded<void*>(nullptr, [&] { return ClientOf(client).AllocateInFile(bytes); });
}

int mxpool_free(mxpool_client* client, int device, void* block, void* stream) {
  if (device == MXPOOL_HOST) return Client::Free(block) ? 1 : 0;
  return Guarded(
      -1, [&] { return GpuBlocks::Get(device).Free(ClientOf(client), block, stream) ? 1 : 0; });
}

int mxpool_record_stream(int device, void* block, void* stream) {
  return Status([&] {
    if (device != MXPOOL_HOST) GpuBlocks::Get(device).RecordStream(block, stream);
  });
}

size_t mxpool_block_size(int device, const void* block) {
  return Guarded<size_t>(0, [&] {
    return device == MXPOOL_HOST ? Client::SizeOf(block)
                                 : Pool::Get(Context::Gpu(device)).SizeOf(block);
  });
}

int mxpool_set_budget(const char* size) {
  return Status([&] { SetClientBudget(NotNull(size, "the size")); });
}

int mxpool_spill_to(const char* folder) {
  return Status([&] { SpillTo(NotNull(folder, "the folder")); });
}

int mxpool_empty_cache() {
  return Status([] {
    Pool::Get(Context::Cpu()).EmptyCache();
    SpillFiles::Get().EmptyCache();
    for (const Context gpu : AdoptedGpus()) Pool::Get(gpu).EmptyCache();
  });
}

const char* mxpool_summary() {
  thread_local std::string text;
  return Guarded<const char*>(nullptr, [] { return (text = Summary()).c_str(); });
}

const char* mxpool_last_error() {
  if (was_out_of_memory) NoteRefusalExplained();
  return last_error;
}

int mxpool_was_out_of_memory() { return was_out_of_memory ? 1 : 0; }
