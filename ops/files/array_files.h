// nd.load, nd.save and to_npy.
#pragma once

#include <string>
#include <vector>

#include "ops/array/ndarray.h"
#include "storage/io/params.h"

namespace mxpool {

struct NamedArrays {
  std::vector<NDArray> arrays;
  std::vector<std::string> names;  // none, or one for each array
};

// Loads onto the host. With `map`, large arrays stay in the file.
MXPOOL_API NamedArrays LoadParams(const std::string& path, bool map);
MXPOOL_API NDArray LoadRawArray(const RawArray& raw, bool map);

// Lazy arrays are streamed. The old file stays whole until the new one is complete.
MXPOOL_API void SaveParams(const std::string& path, const NamedArrays& contents);
MXPOOL_API void SaveNpy(const ExprPtr& expr, const std::string& path);

}  // namespace mxpool
