// Graphs as MXNet's JSON: read in the forms of all three eras, and written in that of 1.x.
#pragma once

#include <string>
#include <string_view>

#include "ops/mxnet/graph/symbol.h"

namespace mxpool {

constexpr size_t kMaxGraphBytes = 64 * kMiB;
constexpr size_t kMaxGraphNodes = 100'000;

MXPOOL_API Symbol ParseSymbol(std::string_view json);
MXPOOL_API Symbol LoadSymbol(const std::string& path);

MXPOOL_API std::string SymbolToJson(const Symbol& symbol);

}  // namespace mxpool
