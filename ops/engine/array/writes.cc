// The ways in which a dense array is written to without changing a result that reads it.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ops/engine/array/cell.h"
#include "ops/engine/array/ndarray.h"
#include "ops/engine/expr/dag.h"
#include "ops/engine/plan/interrupt.h"
#include "ops/engine/read/consumers.h"
#include "storage/base/text.h"

namespace mxpool {
namespace {

// Looking at one lazy result takes about as long as copying this much.
constexpr size_t kBytesPerLookup = kKiB;
constexpr size_t kNamedHolders = 3;
constexpr const char* kOwnValues =
    "the right side of an update, which reads its target (update fewer rows at a time)";

// Python's `a[::2] += 1` first writes to a lazy part of `a`, which its author never sees.
const char* ReasonToStore(const Expr& expr) {
  return expr.bytes() < expr.bulk().largest_held ? "a write to a lazy array, such as a strided or "
                                                   "listed part (update fewer rows at a time)"
                                                 : "a write to a lazy array";
}

bool HasRoomForCopy(const ArrayCell& cell) {
  const PoolStats stats = Pool::Get(cell.context).stats();
  return SaturatingAdd(stats.in_use, cell.bytes()) <= stats.budget;
}

bool IsOwnMemory(const ArrayCell::Contents& contents) {
  return contents.expr == nullptr && !contents.values.buffer()->read_only() &&
         !contents.values.buffer()->is_external();
}

// Whether `root` reads the buffer, nothing else holds the buffer but one cell, and only one cell
// holds `root`.
bool IsOnlyHolder(const ExprPtr& root, const std::shared_ptr<Buffer>& buffer) {
  const std::vector<ExprPtr> nodes = InputsFirst(root);
  std::unordered_map<const Expr*, int64_t> consumers;  // of the nodes that lead to the buffer
  int64_t leaves = 0;
  for (const ExprPtr& node : nodes) {
    const DenseArray* stored = StoredArray(*node);
    bool leads = stored != nullptr && stored->buffer() == buffer;
    leaves += leads ? 1 : 0;
    for (const ExprPtr& input : node->inputs()) {
      const auto found = consumers.find(input.get());
      if (found == consumers.end()) continue;
      ++found->second;
      leads = true;
    }
    if (leads) consumers[node.get()] = node == root ? 1 : 0;
  }
  return leaves > 0 && buffer.use_count() == leaves + 1 &&
         std::all_of(nodes.begin(), nodes.end(), [&](const ExprPtr& node) {
           const auto found = consumers.find(node.get());
           // `nodes` itself holds one more reference.
           return found == consumers.end() || node.use_count() == found->second + 1;
         });
}

std::string DescribeHolders(const Buffer& buffer) {
  std::vector<std::string> names;
  for (const std::shared_ptr<ArrayCell>& cell : ArrayCell::HoldersOf(buffer, SIZE_MAX)) {
    if (const ExprPtr expr = cell->Load().expr) {
      names.push_back(
          StrCat("the lazy ", cell->shape, ' ', cell->dtype, " result of ", expr->origin()));
    }
  }
  if (names.empty()) return "an array that shares them, or a read that is under way";
  const size_t more = SaturatingSub(names.size(), kNamedHolders);
  names.resize(names.size() - more);
  return more > 0 ? StrCat(Join(names), " and ", more, " more") : Join(names);
}

DenseArray CopyFor(const ArrayCell& cell, const Buffer& held) {
  try {
    DenseArray fresh(cell.context, cell.shape, cell.dtype,
                     "a write to one that a lazy result holds");
    Pool::Get(cell.context).CountCopyOnWrite(fresh.bytes());
    return fresh;
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(StrCat(error.what(), "\nThe old values are held by ", DescribeHolders(held),
                             ". Delete what holds them, and the write needs no copy."),
                      error.requested, error.budget, error.in_use);
  }
}

}  // namespace

void NDArray::Modify(bool sets_everything, const std::function<void(const DenseArray&)>& write) {
  CHECK(stype() == StorageType::kDense);
  const std::lock_guard lock(cell_->writer);
  const ArrayCell::Contents old = cell_->Load();
  const bool is_writable = old.expr == nullptr && !old.values.buffer()->read_only();
  if (is_writable) {
    const std::shared_ptr<Buffer>& buffer = old.values.buffer();
    const bool is_held = buffer.use_count() > 2;  // by more than the cell and `old`
    if (buffer->is_external() || !is_held) {
      const DeferInterrupts whole;
      buffer->ForgetLargestId();
      write(old.values.View(offset_, shape_));
      if (buffer->is_external()) ComputeStream(context()).Synchronize();
      return;
    }
  }
  const bool keeps_old_values = !sets_everything || shape_.size() < cell_->shape.size();
  const char* reason =
      old.expr != nullptr ? ReasonToStore(*old.expr) : "a write to a read-only one";
  DenseArray fresh = is_writable ? CopyFor(*cell_, *old.values.buffer())
                                 : DenseArray(context(), cell_->shape, dtype(), reason);
  if (keeps_old_values) WriteInto(old.expr != nullptr ? old.expr : Stored(old.values), fresh);
  write(fresh.View(offset_, shape_));
  cell_->Store({nullptr, std::move(fresh)});
}

bool NDArray::ModifyFrom(const NDArray& value, int64_t offset, const WriteFrom& write) {
  if (!value.is_lazy() || value.lazy_view_ != nullptr || SharesCellWith(value) ||
      value.dtype() != dtype() || value.context() != context()) {
    return false;
  }
  ExprPtr outdated;  // destroyed outside the locks, since that may run a lender's code
  const std::lock_guard writing(cell_->writer);
  const std::unique_lock value_writing(value.cell_->writer, std::try_to_lock);
  if (!value_writing) return false;
  // Neither array has its values while the write lasts, so readers and signal handlers must wait.
  const std::scoped_lock reading(cell_->access, value.cell_->access);
  const DeferInterrupts defer;
  ExprPtr& expr = value.cell_->contents.expr;
  const DenseArray& values = cell_->contents.values;
  const auto is_live = [](const std::weak_ptr<ExprPtr>& view) { return !view.expired(); };
  if (expr == nullptr || !IsOwnMemory(cell_->contents) || !IsOnlyHolder(expr, values.buffer()) ||
      std::any_of(value.cell_->lazy_views.begin(), value.cell_->lazy_views.end(), is_live)) {
    return false;
  }
  const DenseArray target = values.View(offset_ + offset, expr->shape());
  ExprPtr written = Stored(target);
  target.buffer()->ForgetLargestId();
  write(expr, target);
  const auto no_fork = ArrayCell::DelayForks();
  outdated = std::exchange(expr, std::move(written));
  return true;
}

bool NDArray::can_repoint() const { return !cell_->has_views && !is_external(); }

bool NDArray::Repoint(ExprPtr contents) {
  CHECK(contents->shape() == shape_ && contents->dtype() == dtype());
  const std::lock_guard lock(cell_->writer);
  if (!can_repoint()) return false;
  const DenseArray* stored = StoredArray(*contents);
  if (stored != nullptr && stored->is_aligned()) {
    cell_->Store({nullptr, *stored});
  } else {
    cell_->Store({std::move(contents), {}});
    ArrayCell::ListAsLazy(cell_);
  }
  return true;
}

bool NDArray::StoreHolders(const NDArray* value) {
  const ArrayCell::Contents contents = cell_->Load();
  if (!IsOwnMemory(contents) || contents.values.buffer().use_count() <= 2) return false;
  auto holders = ArrayCell::HoldersOf(*contents.values.buffer(), cell_->bytes() / kBytesPerLookup);
  const auto steps = value != nullptr ? InputsFirst(value->Snapshot()) : std::vector<ExprPtr>();
  const auto value_cell = value != nullptr ? value->cell_ : nullptr;
  // The write computes its own operands anyway, so storing them does not count as a copy.
  const auto is_operand = [&](const ExprPtr& expr) {
    return std::find(steps.begin(), steps.end(), expr) != steps.end();
  };
  const auto value_place = std::find(holders.begin(), holders.end(), value_cell);
  const bool value_holds = value_place != holders.end();
  if (value_holds) holders.erase(value_place);

  // The whole value is computed anyway, so storing it is cheaper than copying a larger target.
  if (value_holds && holders.empty() && value->stype() == StorageType::kDense &&
      value->context() == context() && !value->is_lazy_part() &&
      value_cell->bytes() < cell_->bytes()) {
    const std::unique_lock writing(value_cell->writer, std::try_to_lock);
    const ExprPtr expr = writing ? value_cell->Load().expr : nullptr;
    if (expr == nullptr) return false;
    value_cell->Store({nullptr, Materialize(expr, context(), kOwnValues)});
    return true;
  }

  const size_t most_bytes = cell_->bytes() / 2;
  size_t bytes = 0;
  double work = 0;
  for (const std::shared_ptr<ArrayCell>& holder : holders) {
    const ExprPtr expr = holder->Load().expr;
    if (holder->stype != StorageType::kDense) return false;
    bytes = SaturatingAdd(bytes, holder->bytes());
    if (value != nullptr && expr != nullptr && !is_operand(expr))
      work += expr->bulk().work * static_cast<double>(holder->shape.size());
  }
  // A copy costs a read and a write for each element. If no copy fits, any amount of work is better
  // than a refusal.
  const bool is_dear = bytes > most_bytes || work > 2 * static_cast<double>(cell_->shape.size());
  if (is_dear && (bytes >= cell_->bytes() || HasRoomForCopy(*cell_))) return false;
  if (value_holds && value_cell->stype == StorageType::kDense &&
      value_cell->bytes() <= SaturatingSub(most_bytes, bytes)) {
    holders.push_back(value_cell);
  }

  for (const std::shared_ptr<ArrayCell>& holder : holders) {
    const std::unique_lock writing(holder->writer, std::try_to_lock);
    const ExprPtr expr = writing ? holder->Load().expr : nullptr;
    if (expr == nullptr) continue;
    try {
      holder->Store({nullptr, Materialize(expr, holder->context)});
    } catch (const OutOfMemory&) {
      return false;
    }
    if (holder != value_cell && !is_operand(expr))
      Pool::Get(context()).CountCopyOnWrite(holder->bytes());
  }
  return !holders.empty();
}

}  // namespace mxpool
