#include "ops/engine/array/cell.h"

#include <algorithm>
#include <utility>

#include "ops/engine/expr/dag.h"
#include "ops/engine/expr/stored.h"

namespace mxpool {
namespace {

template <typename T>
void DropExpired(std::vector<std::weak_ptr<T>>& list) {
  const auto is_gone = [](const std::weak_ptr<T>& each) { return each.expired(); };
  list.erase(std::remove_if(list.begin(), list.end(), is_gone), list.end());
}

template <typename T>
void Append(std::vector<std::weak_ptr<T>>& list, const std::shared_ptr<T>& item) {
  if (list.size() == list.capacity()) {
    DropExpired(list);
    list.reserve(2 * list.size());
  }
  list.push_back(item);
}

// Every cell that began as an expression over stored values. The list is searched only by a write
// that finds its buffer held, so making a result costs one entry however many inputs it has.
struct LazyCells {
  static LazyCells& Get() {
    static auto* const cells = new LazyCells;  // arrays outlive static destructors
    return *cells;
  }

  std::mutex mutex;
  std::vector<std::weak_ptr<ArrayCell>> all;
};

void LockCells() { LazyCells::Get().mutex.lock(); }
void UnlockCells() { LazyCells::Get().mutex.unlock(); }
const bool kForkHandlers = OnFork({LockCells, UnlockCells, UnlockCells});

bool Reads(const ExprPtr& root, const Buffer& buffer) {
  const std::vector<ExprPtr> nodes = InputsFirst(root);
  return std::any_of(nodes.begin(), nodes.end(), [&](const ExprPtr& node) {
    const DenseArray* stored = StoredArray(*node);
    return stored != nullptr && stored->buffer().get() == &buffer;
  });
}

}  // namespace

std::shared_ptr<ArrayCell> ArrayCell::Make(DenseArray values) {
  auto cell = std::make_shared<ArrayCell>(values.context(), values.shape(), values.dtype(),
                                          StorageType::kDense);
  cell->contents.values = std::move(values);
  return cell;
}

std::shared_ptr<ArrayCell> ArrayCell::Make(ExprPtr expr, StorageType stype) {
  auto cell = std::make_shared<ArrayCell>(expr->context(), expr->shape(), expr->dtype(), stype);
  cell->contents.expr = std::move(expr);
  if (cell->contents.expr->bulk().largest_held > 0) ListAsLazy(cell);
  return cell;
}

void ArrayCell::ListAsLazy(const std::shared_ptr<ArrayCell>& cell) {
  LazyCells& cells = LazyCells::Get();
  const std::lock_guard lock(cells.mutex);
  if (!std::exchange(cell->is_listed, true)) Append(cells.all, cell);
}

std::vector<std::shared_ptr<ArrayCell>> ArrayCell::HoldersOf(const Buffer& buffer,
                                                             size_t most_cells) {
  std::vector<std::weak_ptr<ArrayCell>> candidates;
  {
    LazyCells& cells = LazyCells::Get();
    const std::lock_guard lock(cells.mutex);
    if (cells.all.size() / 2 <= most_cells) DropExpired(cells.all);
    if (cells.all.size() <= most_cells) candidates = cells.all;
  }
  std::vector<std::shared_ptr<ArrayCell>> holders;
  for (const std::weak_ptr<ArrayCell>& candidate : candidates) {
    std::shared_ptr<ArrayCell> cell = candidate.lock();
    const ExprPtr expr = cell != nullptr ? cell->Load().expr : nullptr;
    if (expr != nullptr && Reads(expr, buffer)) holders.push_back(std::move(cell));
  }
  return holders;
}

std::unique_lock<std::mutex> ArrayCell::DelayForks() {
  return std::unique_lock(LazyCells::Get().mutex);
}

ArrayCell::Contents ArrayCell::Load() {
  const std::lock_guard lock(access);
  return contents;
}

// The old contents are destroyed outside the lock, since that may run a lender's code.
void ArrayCell::Store(Contents replacement) {
  std::vector<ExprPtr> outdated;
  const std::lock_guard lock(access);
  const auto no_fork = DelayForks();
  std::swap(contents, replacement);
  for (const std::weak_ptr<ExprPtr>& view : std::exchange(lazy_views, {})) {
    if (const std::shared_ptr<ExprPtr> live = view.lock()) outdated.push_back(std::move(*live));
  }
}

std::shared_ptr<ExprPtr> ArrayCell::AddLazyView(ExprPtr expr) {
  auto view = std::make_shared<ExprPtr>(std::move(expr));
  const std::lock_guard lock(access);
  const auto no_fork = DelayForks();
  Append(lazy_views, view);
  return view;
}

}  // namespace mxpool
