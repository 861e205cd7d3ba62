#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "ops/engine/expr/expr.h"

namespace mxpool {

struct Chunk {
  Region region;
  std::shared_ptr<std::byte> values;
};

// Hands out an expression's tiles in host memory that the caller may keep. That memory lies outside
// the budget, except for a few pinned blocks if the budget has room to spare. Memory that the
// caller releases is reused, so a plain loop works in cache.
class MXPOOL_API ChunkReader {
 public:
  explicit ChunkReader(const ExprPtr& expr);
  ChunkReader(const ChunkReader&) = delete;
  ChunkReader& operator=(const ChunkReader&) = delete;
  ~ChunkReader();

  // Returns nullopt after the last chunk. After an exception the reader yields no more chunks.
  std::optional<Chunk> Next();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace mxpool
