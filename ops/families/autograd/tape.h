// While a thread records, each call on an array that needs a gradient leaves an entry: its inputs
// as they were, and how to send a gradient back to them.
//
// Most entries send the gradient back by a replay. The call is run again over placeholders, which
// gives its primitives with nothing stored or rewritten, and each primitive has a gradient rule
// (rules.h).
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/engine/array/mode.h"
#include "ops/engine/array/ndarray.h"
#include "ops/families/autograd/gradient.h"
#include "ops/mxnet/registry/attributes.h"

namespace mxpool {

using Arrays = std::vector<NDArray>;
using Forward = std::function<Arrays(const Arrays&)>;
// Takes a gradient for each output, and returns one for each input. Only inputs that have a source
// need a gradient.
using BackwardRule = std::function<Gradients(const TapeEntry&, const Gradients&)>;

// An array as it was at a call.
struct MXPOOL_API TapeInput {
  ExprPtr values;
  StorageType stype;
  Source source;

  NDArray array() const;
};

struct MXPOOL_API TapeEntry {
  TapeEntry();
  TapeEntry(const TapeEntry&) = delete;
  TapeEntry& operator=(const TapeEntry&) = delete;
  ~TapeEntry();

  // Releases the entry's arrays, so that the weights among them can be updated in place.
  void Release();

  const uint64_t order;  // higher for later entries
  std::string name;
  Attributes settings;  // for an operator's call
  std::vector<TapeInput> inputs;
  std::vector<ExprPtr> outputs;
  BackwardRule backward;  // empty for a variable, and after Release
  Mode mode;
  bool is_variable = false;
  bool is_of_variables = false;  // an elementwise or small step of variables alone
  // For a variable: where its gradient goes, and whether the gradient is added or overwrites.
  std::optional<NDArray> grad;
  bool accumulates = false;
  // For a wide softmax: the facts about each row that metrics use. Release leaves them in place.
  Arrays row_facts;
};

inline bool IsRecorded(const NDArray& array) {
  return array.source().entry != nullptr && ThreadMode().is_recording;
}

// Without `grad`, the variable's gradient is available only from Differentiate.
MXPOOL_API void MarkVariable(NDArray& array, const std::optional<NDArray>& grad, bool accumulates);

// Runs `forward`, which is not itself recorded, and gives its results an entry.
MXPOOL_API Arrays Record(std::string name, const Arrays& inputs, const Forward& forward,
                         BackwardRule backward);

MXPOOL_API BackwardRule ByReplay(Forward derive);
// The backward rule for a call that returns its first input's values in another form or place.
MXPOOL_API Gradients PassOn(const TapeEntry& entry, const Gradients& g);

// For a call of one array that does not pass through the registry. Without a rule, it is replayed.
template <typename Call>
NDArray Recorded(const char* name, const NDArray& array, const Call& call,
                 const BackwardRule& backward = {}) {
  if (!IsRecorded(array)) return call(array);
  const Forward forward = [call](const Arrays& in) { return Arrays{call(in[0])}; };
  return Record(name, {array}, forward, backward ? backward : ByReplay(forward))[0];
}

}  // namespace mxpool
