#include "storage/array/spare.h"

#include <mutex>
#include <utility>

#include "storage/base/fork.h"
#include "storage/pool/pool.h"

namespace mxpool {
namespace {

// Nothing is allocated or freed under the lock, since a refusal takes it.
struct Spares {
  static Spares& Get() {
    static auto* const spares = new Spares;  // arrays outlive static destructors
    return *spares;
  }

  ResetByFork<std::mutex> mutex;
  std::list<DenseArray> oldest_first;
};

bool DropOldestSpare(const Pool& pool) {
  DenseArray dropped;
  const std::lock_guard lock(Spares::Get().mutex);
  for (DenseArray& each : Spares::Get().oldest_first) {
    if (each.buffer() == nullptr || !each.context().SameDevice(pool.device().context())) continue;
    std::swap(dropped, each);
    return true;
  }
  return false;
}

}  // namespace

Spare::Spare(DenseArray values) {
  Pool::Get(values.context()).SetLastResort(DropOldestSpare);
  std::list<DenseArray> own{std::move(values)};
  place_ = own.begin();
  Spares& spares = Spares::Get();
  const std::lock_guard lock(spares.mutex);
  spares.oldest_first.splice(spares.oldest_first.end(), own);
}

Spare::~Spare() {
  std::list<DenseArray> own;
  const std::lock_guard lock(Spares::Get().mutex);
  own.splice(own.end(), Spares::Get().oldest_first, place_);
}

std::optional<DenseArray> Spare::Get() const {
  const std::lock_guard lock(Spares::Get().mutex);
  return place_->buffer() != nullptr ? std::optional(*place_) : std::nullopt;
}

}  // namespace mxpool
