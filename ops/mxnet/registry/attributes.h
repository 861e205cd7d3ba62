// An operator's settings as text, in any of the spellings that Python's str and old graphs give
// them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "mxpool/array.h"
#include "storage/array/sparse_arrays.h"
#include "storage/base/error.h"
#include "storage/base/text.h"

namespace mxpool {

using Attributes = std::map<std::string, std::string>;

// Each returns null on success, or else a description of what the text should have been.
const char* Parse(std::string_view text, bool& value);
const char* Parse(std::string_view text, int64_t& value);
const char* Parse(std::string_view text, double& value);
const char* Parse(std::string_view text, nd::Operand& value);
const char* Parse(std::string_view text, DType& value);
const char* Parse(std::string_view text, std::string& value);
const char* Parse(std::string_view text, std::vector<int64_t>& value);
const char* Parse(std::string_view text, std::vector<std::optional<int64_t>>& value);

template <typename T>
const char* Parse(std::string_view text, std::optional<T>& value) {
  value.reset();
  return Trim(text) == "None" ? nullptr : Parse(text, value.emplace());
}

// Throws unless `expected`, which Parse returned for a setting's text, is null.
void RequireParsed(std::string_view key, std::string_view text, const char* expected);

// Whether the key is such as __lr_mult__, which describes a node and is no setting of its operator.
bool IsAnnotation(std::string_view key);

// The index of `value` in `choices`. Throws if it is not there.
int Choose(const char* key, const std::string& value, const std::vector<std::string>& choices);
StorageType ChooseStorageType(const char* key, const std::string& value);

}  // namespace mxpool
