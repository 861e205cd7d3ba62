#include "ops/families/autograd/backward.h"

#include <map>

#include "ops/engine/plan/planner.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/convert/overwrite.h"
#include "ops/families/convert/sparse_arithmetic.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/loss/class_gradient.h"
#include "ops/families/sparse/row_sparse.h"

namespace mxpool {
namespace {

// The gradient that has reached one output of an entry.
struct Arrival {
  Gradient gradient;
  ExprPtr like;  // has the output's device, shape and dtype, and none of its values
};

struct Visit {
  std::shared_ptr<TapeEntry> entry;
  std::vector<Arrival> outputs;
};

// By the entries' order, the latest first.
using Visits = std::map<uint64_t, Visit, std::greater<>>;

void Deliver(Visits& visits, const Source& source, const Expr& values, const Gradient& gradient) {
  Visit& visit = visits[source.entry->order];
  visit.entry = source.entry;
  visit.outputs.resize(std::max<size_t>(source.entry->outputs.size(), source.output + 1));
  Arrival& arrival = visit.outputs[source.output];
  if (arrival.like == nullptr)
    arrival.like = Constant(values.context(), values.shape(), values.dtype());
  arrival.gradient = Sum(arrival.gradient, Conformed(gradient, values), values);
  Gradient& sum = arrival.gradient;
  if (sum && sum.values->bulk().depth > Expr::kMaxDepth / 4)
    sum.values = Settled(sum.values, Use::kReadAgain, sum.values->bytes());
}

// A wide loss's gradients stay lazy together, so that one pass of an update gives them all.
void Settle(Gradient& gradient, size_t source_bytes = 0) {
  if (gradient && ClassGradientsIn(gradient.values).empty())
    gradient.values = Settled(gradient.values, Use::kReadAgain, source_bytes);
}

void SendBack(Visit& visit, Visits& visits) {
  const TapeEntry& entry = *visit.entry;
  if (!entry.backward) {
    throw InvalidArgument(StrCat("an earlier backward pass has freed the record of ", entry.name,
                                 "; pass retain_graph=True to that one, or record it again"));
  }
  Gradients g;
  bool has_any = false;
  for (size_t i = 0; i < visit.outputs.size(); ++i) {
    const Expr& output = *entry.outputs[i];
    Settle(visit.outputs[i].gradient, output.AllInPlace() != nullptr ? output.bytes() : 0);
    g.push_back(visit.outputs[i].gradient);
    has_any |= static_cast<bool>(g.back());
  }
  Gradients sent;
  try {
    if (has_any) sent = entry.backward(entry, g);
  } catch (const Unsupported& error) {
    throw Unsupported(StrCat(entry.name, " has no gradient: ", error.what()));
  }
  sent.resize(entry.inputs.size());
  for (size_t i = 0; i < sent.size(); ++i) {
    const TapeInput& input = entry.inputs[i];
    if (input.source.entry != nullptr) Deliver(visits, input.source, *input.values, sent[i]);
  }
}

// Runs the backward pass. The result holds the gradients of the variables, and of the entries that
// `is_wanted` accepts. It has `variables` even if no gradient reaches them.
template <typename IsWanted>
Visits Walk(const Arrays& heads, const HeadGradients& given, const Arrays& variables,
            const IsWanted& is_wanted) {
  const ScopedMode paused({});
  const RefuseToCrawl brisk;
  Visits visits;
  for (const NDArray& variable : variables)
    Deliver(visits, variable.source(), *variable.Snapshot(), {});
  for (size_t i = 0; i < heads.size(); ++i) {
    const NDArray& head = heads[i];
    const bool is_given = i < given.size() && given[i].has_value();
    if (is_given && given[i]->shape() != head.shape()) {
      throw InvalidArgument(StrCat("a head of shape ", head.shape(),
                                   " cannot take a gradient of shape ", given[i]->shape()));
    }
    if (head.source().entry == nullptr) continue;
    Deliver(visits, head.source(), *head.Snapshot(),
            is_given ? given[i]->Operand(given[i]->context())
                     : Constant(head.context(), head.shape(), head.dtype(), Number::Of(1)));
  }
  if (visits.empty()) {
    throw InvalidArgument(
        "no head was recorded: compute it inside autograd.record(), from an array that has "
        "attach_grad()");
  }
  for (auto& [order, visit] : visits) {  // SendBack adds only entries that come later in the map
    CheckInterrupt();
    if (visit.entry->is_variable) continue;
    SendBack(visit, visits);
    if (!is_wanted(*visit.entry)) visit.outputs.clear();
  }
  return visits;
}

NDArray ArrayOf(Arrival arrival, StorageType stype) {
  const RefuseToCrawl brisk;
  Gradient& gradient = arrival.gradient;
  const Expr& like = *arrival.like;
  if (stype == StorageType::kRowSparse && (gradient.rows || !gradient)) {
    const IndexList rows = gradient ? *gradient.rows : IndexList(0, kGradientOrigin);
    const ExprPtr values = gradient
                               ? gradient.values
                               : Constant(like.context(), like.shape().With(0, 0), like.dtype());
    return RowSparseOf({like.shape(), StoredNow(values, kGradientOrigin), rows.On(like.context())});
  }
  Settle(gradient);
  const ExprPtr dense = Dense(gradient, like);
  if (stype == StorageType::kRowSparse) return ToRowSparse(dense, like.context());
  const NDArray array = TapeInput{dense, StorageType::kDense, {}}.array();
  return stype == StorageType::kCsr ? ToStorageType(array, stype) : array;
}

NDArray Added(const NDArray& a, const NDArray& b) {
  if (a.stype() != StorageType::kDense) return SparseMap(Function::kAdd, a, b).value();
  Gradient sum = Map(Function::kAdd, a.Snapshot(), b.Snapshot());
  Settle(sum);
  return NDArray::Result(sum.values);
}

void Release(Visits& visits) {
  for (auto& [order, visit] : visits) visit.entry->Release();
}

}  // namespace

void Backward(const Arrays& heads, const HeadGradients& given, bool retains,
              const Arrays& variables) {
  Visits visits = Walk(heads, given, variables, [](const TapeEntry&) { return false; });
  Arrays grads;
  Arrays values;
  for (auto& [order, visit] : visits) {
    if (!visit.entry->grad) continue;
    const NDArray& grad = *visit.entry->grad;
    Arrival& arrival = visit.outputs[0];
    arrival.like = Constant(grad.context(), grad.shape(), grad.dtype());
    arrival.gradient = Conformed(arrival.gradient, *arrival.like);
    const NDArray fresh = ArrayOf(arrival, grad.stype());
    grads.push_back(grad);
    values.push_back(visit.entry->accumulates ? Added(grad, fresh) : fresh);
  }
  OverwriteAll(std::move(grads), std::move(values));
  if (!retains) Release(visits);
}

std::vector<std::optional<NDArray>> Differentiate(const Arrays& heads, const HeadGradients& given,
                                                  const Arrays& wanted, bool retains) {
  Visits visits = Walk(heads, given, {}, [&](const TapeEntry& entry) {
    return std::any_of(wanted.begin(), wanted.end(),
                       [&](const NDArray& array) { return array.source().entry.get() == &entry; });
  });
  std::vector<std::optional<NDArray>> gradients;
  for (const NDArray& array : wanted) {
    const Source& source = array.source();
    const auto found = source.entry != nullptr ? visits.find(source.entry->order) : visits.end();
    if (found == visits.end() || found->second.outputs[source.output].like == nullptr) {
      gradients.emplace_back();
      continue;
    }
    const Arrival& arrival = found->second.outputs[source.output];
    const Gradient& gradient = arrival.gradient;
    const bool is_sparse = gradient.is_sparse || (array.stype() == StorageType::kRowSparse &&
                                                  (gradient.rows || !gradient));
    gradients.emplace_back(
        ArrayOf(arrival, is_sparse ? StorageType::kRowSparse : StorageType::kDense));
  }
  if (!retains) Release(visits);
  return gradients;
}

}  // namespace mxpool
