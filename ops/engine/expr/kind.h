#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "storage/base/api.h"

namespace mxpool {

class Expr;
struct NodeSpec;
using ExprPtr = std::shared_ptr<const Expr>;

// A primitive's identity. There is one object for each, so kinds compare by address.
class MXPOOL_API Kind {
 public:
  // Makes a node from its settings as numbers.
  using Loader = ExprPtr (*)(const NodeSpec& node, const std::vector<int64_t>& numbers);

  // Registers itself. See Register in primitive.h.
  Kind(const char* name, const char* origin, Loader load);
  Kind(const Kind&) = delete;
  Kind& operator=(const Kind&) = delete;

  // For a name from a pickle. Throws InvalidArgument if there is no such kind.
  static const Kind& Find(const std::string& name);

  const char* name() const { return name_; }
  const char* origin() const { return origin_; }
  ExprPtr Load(const NodeSpec& node, const std::vector<int64_t>& numbers) const {
    return load_(node, numbers);
  }

 private:
  const char* name_;
  const char* origin_;
  Loader load_;
};

}  // namespace mxpool
