// A primitive lists its settings once, in `Fields(visit)`. These visitors turn that list into
// numbers (for equality and pickles), back from numbers, and into text.
//
// A setting is an integer, a bool, an enum that can be streamed, a Number, or one entry for each
// axis of the output: Dims, or a Region without lists. Pickles hold the numbers, in the listed
// order.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

#include "ops/engine/region/region.h"
#include "storage/array/dense_array.h"
#include "storage/array/number.h"

namespace mxpool {

// The base of an Op that has no settings.
struct NoSettings {
  template <typename Visit>
  void Fields(Visit& /*visit*/) {}
};

class SettingsWriter {
 public:
  template <typename T>
  void operator()(const char* /*name*/, const T& value) {
    static_assert(std::is_integral_v<T> || std::is_enum_v<T>, "a real setting is a Number");
    numbers_.push_back(static_cast<int64_t>(value));
  }
  void operator()(const char* name, const Number& value);
  void operator()(const char* name, const Dims& value);
  // Leaves out the counts, which are the output's shape.
  void operator()(const char* name, const Region& value);
  // Writes the array's address, which identifies its values for as long as the node holds them.
  void operator()(const char* name, const DenseArray& value);

  const std::vector<int64_t>& numbers() const { return numbers_; }

 private:
  std::vector<int64_t> numbers_;
};

// Throws InvalidArgument if the numbers are too few or too many.
class SettingsReader {
 public:
  SettingsReader(const std::vector<int64_t>& numbers, const Shape& output)
      : numbers_(numbers), output_(output) {}

  template <typename T>
  void operator()(const char* name, T& value) {
    value = static_cast<T>(Next(name));
  }
  void operator()(const char* name, Number& value);
  void operator()(const char* name, Dims& value);
  void operator()(const char* name, Region& value);
  // Always throws: an address means nothing in another process.
  void operator()(const char* name, DenseArray& value);

  void Finish() const;

 private:
  int64_t Next(const char* name);

  const std::vector<int64_t>& numbers_;
  const Shape& output_;
  size_t next_ = 0;
};

class SettingsPrinter {
 public:
  template <typename T>
  void operator()(const char* name, const T& value) {
    items_.push_back(StrCat(name, '=', &std::boolalpha, value));
  }
  void operator()(const char* name, const Number& value);
  void operator()(const char* name, const Dims& value);
  void operator()(const char* name, const Region& value);
  void operator()(const char* /*name*/, const DenseArray& /*value*/) {}

  // Each is "name=value".
  const std::vector<std::string>& items() const { return items_; }

 private:
  std::vector<std::string> items_;
};

}  // namespace mxpool
