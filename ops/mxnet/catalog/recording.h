// What the catalog's operators do while a thread records. See ops/families/autograd/tape.h.
#pragma once

#include <optional>

#include "ops/families/autograd/tape.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool {

// Parses a setting that matters only to gradients, and that the call therefore keeps as text.
// `value` is the default.
template <typename T>
T TrainingSetting(const Attributes& attributes, const char* key, T value) {
  const auto found = attributes.find(key);
  if (found != attributes.end()) RequireParsed(key, found->second, Parse(found->second, value));
  return value;
}

// Labels as a column of checked indices, and a float64 column that is 0 for each ignored label and
// 1 for the others.
struct Labels {
  Labels(const char* name, const NDArray& given, int64_t classes, std::optional<double> ignored,
         Context context);

  DenseArray ids;
  ExprPtr counts;
};

// The backward rule of an output layer, which makes its own gradient. Empty for any other operator.
BackwardRule RuleOfHead(const Operator& op);

// What SoftmaxOutput multiplies each row's gradient by, as a float64 column.
ExprPtr SoftmaxOutputScales(const Attributes& settings, const NDArray& label, const Labels& labels,
                            int64_t samples);
std::optional<double> IgnoredBySoftmaxOutput(const Attributes& settings);

// Records the call as a wide loss if it is the last step of one, and otherwise returns nullopt.
std::optional<NDArray> RecordAsWideLoss(const Operator& op, const Call& call, const Arrays& in,
                                        const Forward& forward);

}  // namespace mxpool
