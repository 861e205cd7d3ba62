// Python's small objects lie in arenas that it maps itself. They are measured like any other such
// memory, but with a folder to spill to, those that would pass the budget lie in files.
#include <exception>

#include "python_bindings/hooks/hooks.h"
#include "storage/frameworks/client.h"
#include "storage/frameworks/spill_files.h"
#include "storage/job/job.h"

namespace mxpool::hooks {
namespace {

PyObjectArenaAllocator stock_arenas{};

bool MustSpill(size_t bytes) {
  // Smaller requests are for the stack of frames, which cannot be read meanwhile.
  if (bytes < kLargeRequest || InsidePools::Now() || !SpillFiles::Get().has_folder()) return false;
  if (FindCaller().is_import) return false;
  Job::Get()->NoteUsersCode();
  return Job::Get()->IsFull();
}

void* AllocateArena(void* /*context*/, size_t bytes) {
  try {
    if (MustSpill(bytes)) return Client::Named("Python").AllocateInFile(bytes);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The disk is full. Python would only turn to malloc, so the next larger request reports it.
  }
  return stock_arenas.alloc(stock_arenas.ctx, bytes);
}

void FreeArena(void* /*context*/, void* arena, size_t bytes) {
  if (!Client::Free(arena)) stock_arenas.free(stock_arenas.ctx, arena, bytes);
}

}  // namespace

void SpillArenas() {
  if (stock_arenas.alloc != nullptr) return;
  PyObject_GetArenaAllocator(&stock_arenas);
  PyObjectArenaAllocator ours{nullptr, AllocateArena, FreeArena};
  PyObject_SetArenaAllocator(&ours);
}

}  // namespace mxpool::hooks
