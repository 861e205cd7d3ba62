// What a graph says about its variables: in their annotations, and by the roles that they play.
#pragma once

#include "ops/mxnet/graph/inference.h"

namespace mxpool {

// Annotations are only hints, so one that cannot be parsed counts as absent.
struct Annotations {
  std::optional<PartialShape> shape;
  std::optional<DType> dtype;
  std::optional<StorageType> stype;
};

Annotations AnnotationsOf(const Node& variable);

struct Usage {
  Annotations stated;
  bool holds_ids = false;
  bool holds_numbers = false;
  bool feeds_ids = false;           // perhaps after arithmetic
  bool is_parameter = false;        // a layer made it for itself
  bool has_dense_gradient = false;  // some use of it is not a lookup with sparse_grad
  int64_t id_limit = 0;  // the length of the longest axis that it indexes; 0 if not known
  int64_t width = 0;     // of its rows, from a weight that multiplies it; 0 if not known
};

// The usage of each variable. `shapes` holds the shapes of the parameters that are available.
MXPOOL_API ByName<Usage> UsagesIn(const Symbol& symbol, const ByName<PartialShape>& shapes);

// Whether anything in the graph asks for floats other than float32.
MXPOOL_API bool NamesOtherFloats(const Symbol& symbol);

}  // namespace mxpool
