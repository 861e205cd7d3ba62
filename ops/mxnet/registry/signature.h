// What an operator's catalog entry says about its inputs and outputs, for inference
// (ops/mxnet/graph/inference.h).
//
// Most entries say nothing: their outputs' shapes are those of the expressions that they build over
// placeholders, and their inputs and outputs share one dtype. An entry adds a rule to fill in its
// parameters' shapes, to give other dtypes, or because it reads values at the call.
#pragma once

#include <optional>
#include <vector>

#include "storage/array/dtype.h"
#include "storage/array/shape.h"

namespace mxpool {

// What an input is for.
enum class Role {
  kData,      // numbers to compute with
  kMoved,     // values that are only rearranged or converted, so that ids stay ids
  kIds,       // indices, in a dtype of their own
  kSelector,  // a condition or lengths, in a dtype of its own
  kTemplate,  // only its shape is used
  kWeight,
  kState,  // an auxiliary state
  kLabel,  // read only in training, and always the last input
};

inline bool HasOwnType(Role role) {
  return role == Role::kIds || role == Role::kSelector || role == Role::kTemplate;
}

// The shapes or dtypes of one call, as far as they are known. A rule fills in what it can.
template <typename T>
struct Signature {
  // Fills in an input, unless it is already known or the call does not take it. The operator itself
  // checks known inputs.
  void Suggest(size_t input, const T& value) {
    if (input < in.size() && !in[input]) in[input] = value;
  }

  std::vector<std::optional<T>> in;
  std::vector<std::optional<T>> out;
};

using Shapes = Signature<Shape>;
using DTypes = Signature<DType>;

}  // namespace mxpool
