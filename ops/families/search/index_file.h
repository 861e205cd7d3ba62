// An index as a file. docs/internals/formats.md describes the format.
#pragma once

#include <optional>
#include <string>

#include "ops/families/search/table.h"

namespace mxpool {

// Writes only the live rows, and replaces the file whole.
void SaveIndex(const Table& table, const std::string& path);
// Without a choice, it maps any file but a small one.
Table LoadIndex(const std::string& path, std::optional<bool> maps);

}  // namespace mxpool
