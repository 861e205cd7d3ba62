// An operator's settings. They arrive as text, in any of the spellings that Python's str and old
// graphs give them, and are declared as a dmlc parameter:
//
//   struct ClipParams : Parameters<ClipParams> {
//     Number a_min;
//     DMLC_DECLARE_PARAMETER(ClipParams) { DMLC_DECLARE_FIELD(a_min).set_default("0"); }
//   };
#pragma once

#include <dmlc/parameter.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "storage/array/number.h"
#include "storage/array/sparse_arrays.h"
#include "storage/base/error.h"
#include "storage/base/text.h"

namespace mxpool {

using Attributes = std::map<std::string, std::string>;

// Each returns null on success, or else a description of what the text should have been.
const char* Parse(std::string_view text, bool& value);
const char* Parse(std::string_view text, int64_t& value);
const char* Parse(std::string_view text, Number& value);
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

// Replaces dmlc's own fields, which misround floats, cannot parse tuples, and give messages that
// name no setting.
template <typename T>
class Field final : public dmlc::parameter::FieldAccessEntry {
 public:
  Field(const std::string& key, ptrdiff_t offset) {
    key_ = key;
    offset_ = offset;
  }

  void set_default(const std::string& text) {
    CHECK(Parse(text, default_) == nullptr) << key_;
    has_default_ = true;
    description_ = text;
  }

  void SetDefault(void* head) const override {
    if (!has_default_) throw InvalidArgument(StrCat(key_, " must be given"));
    In(head) = default_;
  }

  void Set(void* head, const std::string& text) const override {
    RequireParsed(key_, text, Parse(text, In(head)));
  }

  // The description is the default's text, and empty for a setting that is required.
  dmlc::ParamFieldInfo GetFieldInfo() const override { return {key_, "", "", description_}; }
  std::string GetStringValue(void* /*head*/) const override { return description_; }

 private:
  void PrintDefaultValueString(std::ostream& out) const override { out << description_; }
  T& In(void* head) const { return *reinterpret_cast<T*>(GetRawPtr(head)); }

  T default_{};
};

template <typename Params>
struct Parameters : dmlc::Parameter<Params> {  // NOLINT(bugprone-crtp-*): stays an aggregate
  // Defaults. A parameter struct hides these if its settings decide the number of inputs or
  // outputs.
  int64_t NumInputs(int64_t declared) const { return declared; }
  int64_t NumOutputs() const { return 1; }

 protected:
  template <typename T>
  Field<T>& DECLARE(dmlc::parameter::ParamManagerSingleton<Params>* fields, const std::string& key,
                    T& member) {
    auto* field = new Field<T>(key, reinterpret_cast<char*>(&member) -
                                        reinterpret_cast<char*>(static_cast<Params*>(this)));
    fields->manager.AddEntry(key, field);  // takes ownership
    return *field;
  }
};

}  // namespace mxpool
