#include "storage/frameworks/malloc_blocks.h"

#include <algorithm>
#include <cstring>

namespace mxpool {
namespace {

// Null for other memory.
std::byte* BlockOf(const void* memory) {
  if (!MallocBlocks::MayOwn(memory)) return nullptr;
  auto* block = static_cast<std::byte*>(PointerTo(RoundDown(AddressOf(memory), kBlockAlignment)));
  const BlockTag* tag = BlockTags::Find(block);
  if (tag == nullptr || tag->client == 0) return nullptr;
  return tag->kind == BlockTag::kInterior ? reinterpret_cast<std::byte**>(block)[-1] : block;
}

size_t OffsetOf(const void* memory, const void* block) {
  return AddressOf(memory) - AddressOf(block);
}

}  // namespace

void* MallocBlocks::Allocate(Client& client, size_t bytes, size_t alignment) {
  if (alignment <= Client::kPadding)
    return static_cast<std::byte*>(client.AllocatePadded(bytes)) + Client::kPadding;
  if (alignment <= kBlockAlignment) return client.Allocate(bytes);
  void* block = client.Allocate(SaturatingAdd(bytes, alignment));
  void* memory = PointerTo(RoundUp(AddressOf(block), alignment));
  if (memory == block) return block;
  static_cast<void**>(memory)[-1] = block;
  BlockTags::Make(memory) = {BlockTags::Find(block)->client, false, BlockTag::kInterior};
  return memory;
}

void* MallocBlocks::AllocateZeroed(Client& client, size_t bytes) {
  auto* block = static_cast<std::byte*>(client.AllocatePadded(bytes));
  Client::Zero(block, bytes + Client::kPadding);
  return block + Client::kPadding;
}

void* MallocBlocks::Reallocate(Client& client, void* memory, size_t bytes) {
  std::byte* block = BlockOf(memory);
  const size_t held = UsableSize(memory);
  if (bytes <= held && bytes >= held - held / 4) return memory;
  if (bytes > held && Client::Grow(block, SaturatingAdd(bytes, OffsetOf(memory, block))))
    return memory;
  void* moved = nullptr;
  try {
    // Leave room to grow, so that an array that gains a row at a time is not copied each time.
    const size_t roomy = held + held / 8;
    const bool has_room = roomy < Pool::Get(Context::Cpu()).room();
    moved = Allocate(client, bytes > held && has_room ? std::max(bytes, roomy) : bytes);
  } catch (const OutOfMemory&) {
    if (bytes > held) throw;
    client.TakeRefusal();
    return memory;
  }
  std::memcpy(moved, memory, std::min(held, bytes));
  Free(memory);
  return moved;
}

bool MallocBlocks::Owns(const void* memory) { return BlockOf(memory) != nullptr; }

size_t MallocBlocks::UsableSize(const void* memory) {
  const std::byte* block = BlockOf(memory);
  return block != nullptr ? SaturatingSub(Client::SizeOf(block), OffsetOf(memory, block)) : 0;
}

bool MallocBlocks::Free(void* memory) noexcept {
  std::byte* block = BlockOf(memory);
  if (block == nullptr) return false;
  if (OffsetOf(memory, block) >= kBlockAlignment) *BlockTags::Find(memory) = {};
  return Client::Free(block);
}

}  // namespace mxpool
