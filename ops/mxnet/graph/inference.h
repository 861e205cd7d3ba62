// The shapes and dtypes of a graph's values, found without computing or allocating anything.
#pragma once

#include <map>

#include "ops/mxnet/graph/partial_shape.h"
#include "ops/mxnet/graph/symbol.h"

namespace mxpool {

template <typename T>
using ByName = std::map<std::string, T>;

// Empty where nothing is known.
template <typename T>
struct Inferred {
  ByName<std::optional<T>> variables;
  std::vector<std::optional<T>> outputs;
};

// In all three functions, what is given overrides a variable's annotation. They throw, naming the
// node, if the known facts contradict each other. Nothing is inferred through an unsupported
// operator.

MXPOOL_API Inferred<PartialShape> InferShapes(const Symbol& symbol,
                                              const ByName<PartialShape>& given, Reach reach);

// With `fills_in`, the variables that are left open become float32.
MXPOOL_API Inferred<DType> InferTypes(const Symbol& symbol, const ByName<DType>& given,
                                      bool fills_in);

// Infers the shapes and dtypes of a run on the given variables. Operators check the dtypes as well
// as the shapes.
MXPOOL_API std::pair<Inferred<PartialShape>, Inferred<DType>> InferRun(
    const Symbol& symbol, const ByName<PartialShape>& shapes, ByName<DType> dtypes);

}  // namespace mxpool
