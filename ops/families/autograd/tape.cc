#include "ops/families/autograd/tape.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "ops/engine/expr/dag.h"
#include "ops/engine/expr/placeholder.h"
#include "ops/families/autograd/find_loss.h"
#include "ops/families/autograd/rules.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/linear/product.h"

namespace mxpool {
namespace {

std::atomic<uint64_t> num_entries{0};

bool IsOfVariables(const NDArray& array) {
  const TapeEntry* entry = array.source().entry.get();
  return entry != nullptr && entry->is_of_variables;
}

// The backward pass reads each result again. A function of a table alone stays lazy, since the
// batch may need few of its rows.
void SettleResult(NDArray& result, const TapeEntry& entry) {
  if (!result.is_lazy() || entry.is_of_variables) return;
  size_t largest = 0;
  for (const TapeInput& input : entry.inputs) {
    const bool is_data = input.source.entry == nullptr || !input.source.entry->is_of_variables;
    if (is_data && input.values->AllInPlace() != nullptr)
      largest = std::max(largest, input.values->bytes());
  }
  const NDArray settled = NDArray::Result(result.Snapshot(), Use::kReadAgain, largest);
  if (!settled.is_lazy()) result = settled;
}

// The gradients of the placeholders under `roots`. `real` maps each placeholder to its real values.
std::unordered_map<const Expr*, Gradient> Propagate(const std::vector<ExprPtr>& roots,
                                                    const Gradients& g, const TapeEntry& entry,
                                                    Replacements& real) {
  std::unordered_map<const Expr*, Gradient> found;
  for (size_t i = 0; i < roots.size(); ++i) {
    if (!g[i]) continue;
    std::unordered_map<const Expr*, Gradient> pending{{roots[i].get(), g[i]}};
    const std::vector<ExprPtr> nodes = InputsFirst(roots[i]);
    for (auto each = nodes.rbegin(); each != nodes.rend(); ++each) {
      const Expr& node = **each;
      const Gradient own = std::move(pending[&node]);
      if (!own || !node.bulk().abstract || node.dtype() == DType::kBool) continue;
      if (node.Is<PlaceholderOp>()) {
        found[&node] = Sum(found[&node], own, node);
        continue;
      }
      const ExprPtr plain = Substitute(*each, real);
      const ExprPtr& output = *each == roots[i] ? entry.outputs[i] : plain;
      for (size_t number = 0; number < node.inputs().size(); ++number) {
        const Expr& input = node.input(number);
        if (!input.bulk().abstract || input.shape().size() == 0) continue;
        // Integers pass a gradient on where they are the values, and not ids or a row's sums.
        if (!IsFloat(input.dtype()) && input.dtype() != node.dtype() && !node.Is<CastOp>())
          continue;
        Gradient& sum = pending[&input];
        sum = Sum(sum, GradientOfInput(*plain, output, number, own), input);
      }
    }
  }
  return found;
}

}  // namespace

NDArray TapeInput::array() const {
  const DenseArray* stored = StoredArray(*values);
  NDArray made = stored != nullptr ? NDArray::Of(*stored) : NDArray(values, stype);
  made.set_source(source);
  return made;
}

TapeEntry::TapeEntry() : order(num_entries++) {}

TapeEntry::~TapeEntry() { Release(); }

// A loop, because recursion over a long chain of entries would overflow the stack.
void TapeEntry::Release() {
  std::vector<TapeInput> dropped = std::exchange(inputs, {});
  while (!dropped.empty()) {
    const std::shared_ptr<TapeEntry> entry = std::move(dropped.back().source.entry);
    dropped.pop_back();
    if (entry.use_count() != 1) continue;
    for (TapeInput& input : std::exchange(entry->inputs, {})) dropped.push_back(std::move(input));
  }
  outputs.clear();
  backward = nullptr;
  derive = nullptr;
}

void MarkVariable(NDArray& array, const std::optional<NDArray>& grad, bool accumulates) {
  if (grad && grad->shape() != array.shape()) {
    throw InvalidArgument(StrCat("a gradient has its array's shape ", array.shape(),
                                 ", but this one has ", grad->shape()));
  }
  auto entry = std::make_shared<TapeEntry>();
  entry->is_variable = entry->is_of_variables = true;
  entry->grad = grad;
  if (grad) entry->grad->set_source({});
  entry->accumulates = accumulates;
  array.set_source({std::move(entry), 0});
}

Arrays Record(std::string name, const Arrays& inputs, Forward forward, BackwardRule backward) {
  auto entry = std::make_shared<TapeEntry>();
  const ScopedMode paused({false, ThreadMode().is_training});
  Arrays results = forward(inputs);
  entry->name = std::move(name);
  if (!backward) {
    entry->derive = std::move(forward);
    backward = [](const TapeEntry& own, const Gradients& g) {
      return Replayed(own.derive, own, g);
    };
  }
  entry->backward = std::move(backward);
  entry->mode = ThreadMode();
  for (const NDArray& input : inputs) {
    // Another library may refill its ids or data before the backward pass.
    constexpr int64_t kMostCopiedElements = 1 << 24;
    const bool copies =
        input.source().entry == nullptr && input.shape().size() <= kMostCopiedElements;
    entry->inputs.push_back({copies ? input.Operand(input.context()) : input.Snapshot(),
                             input.stype(), input.source()});
  }
  if (std::optional<NDArray> loss = RecordAsWideLoss(*entry, results)) return {*loss};
  entry->is_of_variables = std::all_of(inputs.begin(), inputs.end(), IsOfVariables) &&
                           std::none_of(results.begin(), results.end(), [](const NDArray& result) {
                             return result.Snapshot()->Is<ProductOp>();
                           });
  for (NDArray& result : results) {
    SettleResult(result, *entry);
    result.set_source({entry, static_cast<int>(entry->outputs.size())});
    entry->outputs.push_back(result.Snapshot());
  }
  return results;
}

Gradients Replayed(const Forward& derive, const TapeEntry& entry, const Gradients& g) {
  const ScopedMode replaying(ModeOfReplay(entry));
  Arrays inputs;
  std::vector<ExprPtr> placeholders;
  Replacements real;
  for (const TapeInput& input : entry.inputs) {
    const bool is_wanted = input.source.entry != nullptr;
    placeholders.push_back(
        is_wanted ? PlaceholderFor(*input.values, "it reads its input at the call") : nullptr);
    inputs.push_back(is_wanted ? NDArray(placeholders.back()) : input.array());
    if (is_wanted) real[placeholders.back().get()] = input.values;
  }
  std::vector<ExprPtr> roots;
  for (const NDArray& output : derive(inputs)) roots.push_back(output.Snapshot());
  auto found = Propagate(roots, g, entry, real);
  Gradients gradients;
  for (const ExprPtr& placeholder : placeholders)
    gradients.push_back(std::move(found[placeholder.get()]));
  return gradients;
}

Gradients PassOn(const TapeEntry& /*entry*/, const Gradients& g) { return {g[0]}; }

}  // namespace mxpool
