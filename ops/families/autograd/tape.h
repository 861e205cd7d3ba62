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

namespace mxpool {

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
  std::vector<TapeInput> inputs;
  std::vector<ExprPtr> outputs;
  BackwardRule backward;  // empty for a variable, and after Release
  Forward derive;         // set if the gradient comes from a replay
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

// Runs `forward`, which is not itself recorded, and gives its results an entry. Without `backward`
// it is replayed, and so must own what it captures.
MXPOOL_API Arrays Record(std::string name, const Arrays& inputs, Forward forward,
                         BackwardRule backward = {});

// The mode in which an entry's call is run again.
inline Mode ModeOfReplay(const TapeEntry& entry) {
  return {false, entry.mode.is_training, true, entry.mode.random_key};
}
Gradients Replayed(const Forward& derive, const TapeEntry& entry, const Gradients& g);
// The backward rule for a call that returns its first input's values in another form or place.
Gradients PassOn(const TapeEntry& entry, const Gradients& g);

}  // namespace mxpool
