#include "storage/frameworks/client.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <memory>
#include <utility>

#include "storage/base/caller.h"
#include "storage/base/text.h"
#include "storage/frameworks/block_tags.h"
#include "storage/frameworks/budget.h"
#include "storage/frameworks/environment.h"
#include "storage/frameworks/placement.h"
#include "storage/frameworks/spill_files.h"
#include "storage/frameworks/thread_cache.h"
#include "storage/job/job.h"
#include "storage/job/refusals.h"
#include "storage/pool/allocation.h"
#include "storage/pool/registry.h"

namespace mxpool {
namespace {

constexpr size_t kLongestName = 32;

std::atomic<Client*> clients[ThreadCache::kMostClients];  // by number, from 1

PoolMutex<std::mutex> naming_lines;
const bool kLinesSurviveFork = OnForkInnermost(
    {[] { naming_lines.lock(); }, [] { naming_lines.unlock(); }, [] { naming_lines.unlock(); }});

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
  return tag != nullptr && tag->kind != BlockTag::kInterior ? *tag : BlockTag{};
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
    const InsidePools inside;
    const std::lock_guard lock(mutex_);
    std::vector<void*> blocks;
    for (ThreadCache* cache = ThreadCache::First(); cache != nullptr; cache = cache->next())
      cache->TakeAll(blocks);
    for (void* block : blocks) Release(block);
  }

 private:
  ResetByFork<std::mutex> mutex_;
};

// The owner of a client's large blocks that one line of the script has made.
class Client::AtLine final : public BlockOwner {
 public:
  AtLine(const Client& client, const char* line) : client_(client), line_(line) {}

  std::string Describe() const override { return client_.Describe() + MadeAt(line_); }
  const char* framework() const override { return client_.framework(); }

 private:
  const Client& client_;
  const char* line_;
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

std::string Client::Describe() const {
  return name_ == "malloc" ? "a block from malloc" : "an array or scratch of " + name_ + "'s";
}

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
  if (!refusal_.empty()) NoteRefusalExplained();
  return std::exchange(refusal_, {});
}

const BlockOwner& Client::OwnerAt(const char* line) {
  if (line == nullptr) return *this;
  const std::lock_guard lock(naming_lines);
  static auto* const owners = new std::map<std::pair<int, const char*>, AtLine>;
  return owners->try_emplace({number_, line}, *this, line).first->second;
}

Client::Request Client::Prepare(Context context, size_t bytes, Stream& stream, bool is_padded) {
  if (context.is_gpu()) AdoptGpu(context);
  if (bytes <= kLargeRequest) return {context, bytes, stream, *this, is_padded};
  const Caller caller = FindCaller();
  if (Job* job = Job::Get(); job != nullptr && !context.is_gpu()) {
    if (caller.line != nullptr && !caller.is_import) job->NoteUsersCode();
    job->BeforeLargeRequest();
  }
  return {context, bytes, stream, OwnerAt(caller.line), is_padded};
}

void Client::Count(size_t bytes, uint8_t kind) {
  if (kind != BlockTag::kSpilled) {
    pooled_.fetch_add(bytes, std::memory_order_relaxed);
  } else {
    RaiseTo(peak_spilled_, spilled_ += bytes);
  }
}

void* Client::Adopt(void* block, const Request& request, uint8_t kind) {
  if (block == nullptr) return nullptr;
  const size_t size = RoundUp(request.bytes, kBlockAlignment);
  if (!request.context.is_gpu()) {
    BlockTags::Make(block) = {static_cast<uint8_t>(number_), request.is_padded, kind};
    NoteBirth(size);
  }
  num_allocs_.fetch_add(1, std::memory_order_relaxed);
  Count(size - (request.is_padded ? kBlockAlignment : 0), kind);
  return block;
}

void* Client::TryPlace(const Request& request) {
  const auto& [context, bytes, stream, owner, is_padded] = request;
  if (!context.is_gpu() && !BelongsInMemory(bytes)) return nullptr;
  return Adopt(Pool::Get(context).TryAllocate(bytes, stream, &owner, KindOf(context)), request,
               BlockTag::kExact);
}

void* Client::Place(const Request& request) {
  const auto& [context, bytes, stream, owner, is_padded] = request;
  try {
    if (context.is_gpu() || !SpillFiles::Get().has_folder()) {
      return Adopt(Pool::Get(context).Allocate(bytes, stream, &owner, KindOf(context)), request,
                   BlockTag::kExact);
    }
    if (void* block = TryPlace(request)) return block;
    return Adopt(SpillFiles::Get().Allocate(bytes, owner), request, BlockTag::kSpilled);
  } catch (const Error& error) {
    const InsidePools inside;
    NoteRefusal(error.what());
    const std::lock_guard lock(refusal_mutex_);
    refusal_ = error.what();
    throw;
  }
}

void* Client::TryPlace(Context context, size_t bytes, Stream& stream) {
  return TryPlace(Prepare(context, bytes, stream));
}

void* Client::Place(Context context, size_t bytes, Stream& stream) {
  return Place(Prepare(context, bytes, stream));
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
  if (bytes <= SizeClass::kLargest && BelongsInMemory(bytes)) {
    const int size_class = SizeClass::Of(bytes);
    const size_t size = SizeClass::Bytes(size_class);
    if (void* block = host.pool.TryAllocate(size, host.stream, this))
      return Adopt(block, {Context::Cpu(), size, host.stream, *this, false}, size_class);
  }
  return Place(Context::Cpu(), bytes, host.stream);
}

void* Client::AllocatePadded(size_t bytes) {
  if (bytes <= SizeClass::kLargest - kPadding) return Allocate(bytes + kPadding);
  const size_t size = RoundUp(SaturatingAdd(bytes, kBlockAlignment), kBlockAlignment);
  return Place(Prepare(Context::Cpu(), size, TheHost().stream, true));
}

void* Client::AllocateInFile(size_t bytes) {
  const Request request = Prepare(Context::Cpu(), std::max<size_t>(bytes, 1), TheHost().stream);
  return Adopt(SpillFiles::Get().Allocate(request.bytes, request.owner), request,
               BlockTag::kSpilled);
}

void Client::Zero(void* block, size_t bytes) {
  if (IsSpilled(block)) {
    SpillFiles::Get().Zero(block, bytes);
  } else {
    ZeroAnonymousMemory(block, bytes);
  }
}

bool Client::Grow(void* block, size_t bytes) {
  const BlockTag tag = TagOf(block);
  const size_t held = SizeOf(block);
  if (held <= kLargeRequest || bytes <= held || bytes > BlockMap::kMaxBlockSize) return false;
  const size_t size = RoundUp(bytes, kBlockAlignment);
  if (Job* job = Job::Get()) job->BeforeLargeRequest();
  const bool has_grown = tag.kind == BlockTag::kSpilled
                             ? SpillFiles::Get().Grow(block, size)
                             : BelongsInMemory(std::max(size - held, kLargeRequest + 1)) &&
                                   TheHost().pool.Grow(block, size, TheHost().stream);
  if (!has_grown) return false;
  clients[tag.client].load()->Count(size - held, tag.kind);
  NoteDeath(held);
  NoteBirth(size);
  return true;
}

bool Client::Free(void* block) noexcept {
  BlockTag* tag = BlockTags::Find(block);
  if (tag == nullptr || tag->client == 0 || tag->kind == BlockTag::kInterior) return false;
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
  const size_t held = HeldBytes(block, tag);
  const size_t size = held - (tag.is_padded != 0 ? kBlockAlignment : 0);
  NoteDeath(held);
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
