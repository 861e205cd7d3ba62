#include "ops/mxnet/registry/attributes.h"

#include <algorithm>

namespace mxpool {
namespace {

template <typename T>
const char* ParseTuple(std::string_view text, std::vector<T>& items) {
  items.clear();
  text = Trim(text);
  if (text == "None") return nullptr;
  if (text.size() >= 2 &&
      ((text[0] == '(' && text.back() == ')') || (text[0] == '[' && text.back() == ']'))) {
    text = Trim(text.substr(1, text.size() - 2));
  }
  while (!text.empty()) {
    const size_t comma = std::min(text.find(','), text.size());
    if (Parse(text.substr(0, comma), items.emplace_back()) != nullptr) {
      return "an integer or a tuple of integers";
    }
    text = Trim(text.substr(std::min(comma + 1, text.size())));
  }
  return nullptr;
}

}  // namespace

const char* Parse(std::string_view text, bool& value) {
  const std::string word = Lowercase(Trim(text));
  value = word == "true" || word == "1";
  return value || word == "false" || word == "0" ? nullptr : "True or False";
}

const char* Parse(std::string_view text, int64_t& value) {
  text = Trim(text);
  if (!text.empty() && text.back() == 'L') text.remove_suffix(1);  // Python 2
  return ParseNumber(text, value) ? nullptr : "an integer of up to 64 bits";
}

const char* Parse(std::string_view text, double& value) {
  text = Trim(text);
  if (!text.empty() && text.back() == 'L') text.remove_suffix(1);
  return ParseNumber(text, value) ? nullptr : "a number";
}

const char* Parse(std::string_view text, nd::Operand& value) {
  if (Parse(text, value.integer.emplace()) != nullptr) value.integer.reset();
  return Parse(text, value.real);
}

const char* Parse(std::string_view text, DType& value) {
  for (const DTypeRow& row : kDTypeTable) {
    value = row.dtype;
    if (Trim(text) == row.name) return nullptr;
  }
  return "a dtype, such as float32 or int64";
}

const char* Parse(std::string_view text, std::string& value) {
  value = Trim(text);
  return nullptr;
}

const char* Parse(std::string_view text, std::vector<int64_t>& value) {
  return ParseTuple(text, value);
}

const char* Parse(std::string_view text, std::vector<std::optional<int64_t>>& value) {
  return ParseTuple(text, value);
}

void RequireParsed(std::string_view key, std::string_view text, const char* expected) {
  if (expected != nullptr)
    throw InvalidArgument(StrCat(key, " is '", Excerpt(text), "', but must be ", expected));
}

bool IsAnnotation(std::string_view key) {
  return key.size() > 4 && StartsWith(key, "__") && EndsWith(key, "__");
}

int Choose(const char* key, const std::string& value, const std::vector<std::string>& choices) {
  const auto found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  throw InvalidArgument(
      StrCat(key, " is '", Excerpt(value), "', but must be one of ", Join(choices)));
}

StorageType ChooseStorageType(const char* key, const std::string& value) {
  return static_cast<StorageType>(Choose(key, value, {"default", "row_sparse", "csr"}));
}

}  // namespace mxpool
