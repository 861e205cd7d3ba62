#include "storage/base/caller.h"

#include <atomic>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "storage/base/fork.h"
#include "storage/base/reentry.h"

namespace mxpool {
namespace {

std::atomic<Caller (*)()> caller_finder{nullptr};
PoolMutex<std::mutex> interning;
const bool kInterningSurvivesFork = OnForkInnermost(
    {[] { interning.lock(); }, [] { interning.unlock(); }, [] { interning.unlock(); }});

}  // namespace

void SetCallerFinder(Caller (*find)()) { caller_finder = find; }

Caller FindCaller() {
  const auto find = caller_finder.load();
  const InsidePools inside;
  return find != nullptr ? find() : Caller{};
}

const char* Interned(std::string text) {
  const std::lock_guard lock(interning);
  static auto* const texts = new std::unordered_set<std::string>;
  return texts->insert(std::move(text)).first->c_str();
}

std::string MadeAt(const char* line) {
  return line != nullptr ? std::string(", made at ") + line : "";
}

}  // namespace mxpool
