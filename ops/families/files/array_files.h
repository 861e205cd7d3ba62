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

// Loads onto the host. With `map`, large arrays stay in the file. An array whose name `wants`
// declines is left out, unread.
MXPOOL_API NamedArrays LoadParams(const std::string& path, bool map,
                                  const std::function<bool(const std::string&)>& wants = {});
MXPOOL_API NDArray LoadRawArray(const RawArray& raw, bool map);

// Lazy arrays are streamed. The file takes the place of `path` when the caller commits it.
MXPOOL_API std::unique_ptr<AtomicFile> WriteParams(const std::string& path,
                                                   const NamedArrays& contents);
MXPOOL_API void SaveNpy(const ExprPtr& expr, const std::string& path);

}  // namespace mxpool
