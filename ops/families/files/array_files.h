// nd.load, nd.save and to_npy.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ops/engine/array/ndarray.h"
#include "storage/io/atomic_file.h"
#include "storage/io/params.h"

namespace mxpool {

struct NamedArrays {
  std::vector<NDArray> arrays;
  std::vector<std::string> names;  // none, or one for each array
};

struct Loading {
  bool maps = true;          // large arrays stay in the file
  bool keeps_dtype = false;  // as in RawValues
};

// Loads onto the host. An array whose name `wants`
// declines is left out, unread.
MXPOOL_API NamedArrays LoadParams(const std::string& path, Loading how,
                                  const std::function<bool(const std::string&)>& wants = {});
MXPOOL_API NDArray LoadRawArray(const RawArray& raw, Loading how);

// Lazy arrays are streamed. The file takes the place of `path` when the caller commits it.
MXPOOL_API std::unique_ptr<AtomicFile> WriteParams(const std::string& path,
                                                   const NamedArrays& contents);
MXPOOL_API void SaveNpy(const ExprPtr& expr, const std::string& path);

}  // namespace mxpool
