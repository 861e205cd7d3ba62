#pragma once

#include <list>
#include <optional>

#include "storage/array/dense_array.h"

namespace mxpool {

// Values that are worth having, but not worth a refusal: their pool drops them before it refuses a
// request.
class MXPOOL_API Spare {
 public:
  explicit Spare(DenseArray values);
  Spare(const Spare&) = delete;
  Spare& operator=(const Spare&) = delete;
  ~Spare();

  // Nothing if they have been dropped.
  std::optional<DenseArray> Get() const;

 private:
  std::list<DenseArray>::iterator place_;
};

}  // namespace mxpool
