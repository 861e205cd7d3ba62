#include "storage/frameworks/client.h"

#include <algorithm>
#include <cctype>
#include <memory>
#include <utility>

#include "storage/base/text.h"
#include "storage/frameworks/block_tags.h"
#include "storage/frameworks/budget.h"
#include "storage/frameworks/environment.h"
#include "storage/frameworks/spill_files.h"
#include "storage/frameworks/thread_cache.h"
#include "storage/pool/allocation.h"
#include "storage/pool/registry.h"

namespace mxpool {
namespace {

constexpr size_t kLongestName = 32;

std::atomic<Client*> clients[ThreadCache::kMostClients];  // by number, from 1

struct Host {
  Pool& pool = Pool::Get(Context::Cpu());
  Stream& stream = ComputeStream(Context::Cpu());
};

const Host& TheHost() {
  static const Host host;
  return host;
}

// Names are restricted because they go into traces and reports unescaped.
bool IsPlainName(const std::string& name) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '-'; };
  return !name.empty() && name.size() <= kLongestName && name[0] != '-' &&
         std::all_of(name.begin(), name.end(), is_plain);
}

BlockTag TagOf(const void* block) {
  const BlockTag* tag = BlockTags::Find(block);
  return tag != nullptr ? *tag : BlockTag{};
}

// A block's size. Also works for a block that waits in a thread's cache.
size_t HeldBytes(const void* block, BlockTag tag) {
  if (tag.kind < SizeClass::kCount) return SizeClass::Bytes(tag.kind);
  return tag.kind == BlockTag::kSpilled ? SpillFiles::Get().SizeOf(block)
                                        : TheHost().pool.SizeOf(block);
}

}  // namespace

class Client::Keeper final : public BlockKeeper {
 public:
  void GiveBack(bool /*may_wait*/) override {
    // Hold the lock throughout, so that no request is refused while another thread has taken the
    // blocks but not yet freed them.
    const std::lock_guard lock(mutex_);
    std::vector<void*> blocks;
    for (ThreadCache* cache = ThreadCache::First(); cache != nullptr; cache = cache->next())
      cache->TakeAll(blocks);
    for (void* block : blocks) Release(block);
  }

 private:
  ResetByFork<std::mutex> mutex_;
};

Client& Client::Named(const std::string& name) {
  if (!IsPlainName(name)) {
    throw InvalidArgument(StrCat("a client's name has 1 to ", kLongestName,
                                 " letters, digits, '_' or '-', unlike '", Excerpt(name), "'"));
  }
  FollowClientEnvironment();
  static auto* const keeper = new Keeper;
  TheHost().pool.SetKeeper(*keeper);
  for (int number = 1; number < ThreadCache::kMostClients; ++number) {
    Client* client = clients[number];
    if (client == nullptr) {
      std::unique_ptr<Client> fresh(new Client(name, number));
      if (clients[number].compare_exchange_strong(client, fresh.get())) return *fresh.release();
    }
    if (client->name_ == name) return *client;
  }
  throw InvalidArgument(
      StrCat("a process has at most ", ThreadCache::kMostClients - 1, " clients of the pools"));
}

std::vector<Client*> Client::All() {
  std::vector<Client*> all;
  for (Client* client : clients) {
    if (client != nullptr) all.push_back(client);
  }
  return all;
}

std::string Client::Describe() const { return "an array or scratch of " + name_ + "'s"; }

ClientStats Client::stats() const {
  ClientStats stats{num_allocs_, num_stale_frees_, pooled_, spilled_, peak_spilled_};
  for (ThreadCache* cache = ThreadCache::First(); cache != nullptr; cache = cache->next()) {
    if (cache->client() != number_) continue;
    const ThreadCache::Counts counts = cache->counts();
    stats.num_allocs += counts.hits;
    stats.in_use = SaturatingSub(stats.in_use, counts.bytes);
  }
  return stats;
}

std::string Client::TakeRefusal() {
  const std::lock_guard lock(refusal_mutex_);
  return std::exchange(refusal_, {});
}

void* Client::Adopt(void* block, Context context, size_t bytes, uint8_t kind) {
  if (block == nullptr) return nullptr;
  if (!context.is_gpu()) BlockTags::Make(block) = {static_cast<uint8_t>(number_), kind};
  num_allocs_.fetch_add(1, std::memory_order_relaxed);
  const size_t size = RoundUp(bytes, kBlockAlignment);
  if (kind != BlockTag::kSpilled) {
    pooled_.fetch_add(size, std::memory_order_relaxed);
    return block;
  }
  const size_t spilled = spilled_ += size;
  for (size_t peak = peak_spilled_;
       peak < spilled && !peak_spilled_.compare_exchange_weak(peak, spilled);) {
  }
  return block;
}

void* Client::TryPlace(Context context, size_t bytes, Stream& stream) {
  if (context.is_gpu()) AdoptGpu(context);
  return Adopt(Pool::Get(context).TryAllocate(bytes, stream, this, KindOf(context)), context, bytes,
               BlockTag::kExact);
}

void* Client::Place(Context context, size_t bytes, Stream& stream) {
  if (void* block = TryPlace(context, bytes, stream)) return block;
  try {
    if (!context.is_gpu() && SpillFiles::Get().has_folder())
      return Adopt(SpillFiles::Get().Allocate(bytes, *this), context, bytes, BlockTag::kSpilled);
    return Adopt(Pool::Get(context).Allocate(bytes, stream, this, KindOf(context)), context, bytes,
                 BlockTag::kExact);
  } catch (const Error& error) {
    const std::lock_guard lock(refusal_mutex_);
    refusal_ = error.what();
    throw;
  }
}

void* Client::Allocate(size_t bytes) {
  if (bytes - 1 < SizeClass::kLargest) {
    const int size_class = SizeClass::Of(bytes);
    ThreadCache* cache = ThreadCache::OfThisThread(number_);
    if (void* block = cache != nullptr ? cache->Pop(size_class) : nullptr) {
      BlockTags::Find(block)->kind = size_class;
      return block;
    }
  }
  return AllocateUncached(std::max<size_t>(bytes, 1));
}

void* Client::AllocateUncached(size_t bytes) {
  const Host& host = TheHost();
  if (bytes <= SizeClass::kLargest) {
    const int size_class = SizeClass::Of(bytes);
    const size_t size = SizeClass::Bytes(size_class);
    if (void* block = host.pool.TryAllocate(size, host.stream, this))
      return Adopt(block, Context::Cpu(), size, size_class);
  }
  return Place(Context::Cpu(), bytes, host.stream);
}

void* Client::AllocateZeroed(size_t bytes) {
  void* block = Allocate(bytes);
  if (IsSpilled(block)) {
    SpillFiles::Get().Zero(block, bytes);
  } else {
    ZeroAnonymousMemory(block, bytes);
  }
  return block;
}

bool Client::Free(void* block) noexcept {
  BlockTag* tag = BlockTags::Find(block);
  if (tag == nullptr || tag->client == 0) return false;
  const uint8_t kind = tag->kind;
  if (kind == BlockTag::kCached) {
    ++clients[tag->client].load()->num_stale_frees_;
    return true;
  }
  if (kind < SizeClass::kCount && !PoolRegistry::IsObserved()) {
    ThreadCache* cache = ThreadCache::OfThisThread(tag->client);
    tag->kind = BlockTag::kCached;
    if (cache != nullptr && cache->Push(block, kind)) return true;
    tag->kind = kind;
  }
  Release(block);
  return true;
}

void Client::Release(void* block) noexcept {
  const BlockTag tag = std::exchange(*BlockTags::Find(block), {});
  const size_t size = HeldBytes(block, tag);
  Client& client = *clients[tag.client];
  if (tag.kind == BlockTag::kSpilled) {
    client.spilled_ -= size;
    SpillFiles::Get().Free(block);
  } else {
    client.pooled_.fetch_sub(size, std::memory_order_relaxed);
    TheHost().pool.Free(block, TheHost().stream);
  }
}

size_t Client::SizeOf(const void* block) {
  const BlockTag tag = TagOf(block);
  return tag.client == 0 || tag.kind == BlockTag::kCached ? 0 : HeldBytes(block, tag);
}

bool Client::IsSpilled(const void* block) { return TagOf(block).kind == BlockTag::kSpilled; }

bool Client::FreeOnGpu(void* block, Stream& stream) {
  Pool& pool = Pool::Get(stream.context());
  const size_t size = pool.SizeOf(block);
  pooled_ -= size;
  return size > 0 && pool.Free(block, stream);
}

}  // namespace mxpool
