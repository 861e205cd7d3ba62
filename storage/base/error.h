// Makes the messages of mxpool's errors. Broken invariants use dmlc's CHECK instead.
#pragma once

#include <initializer_list>
#include <ostream>
#include <string>

#include "mxpool/error.h"
#include "storage/base/api.h"

namespace mxpool {

namespace detail {

// A value and how to print it. With the type erased, the stream's code is compiled once, and not
// at each of the hundreds of places that make a message.
struct TextPart {
  const void* value;
  void (*print)(std::ostream& out, const void* value);
};

template <typename T>
TextPart PartOf(const T& value) {
  return {static_cast<const void*>(&value),
          [](std::ostream& out, const void* own) { out << *static_cast<const T*>(own); }};
}

inline TextPart PartOf(const char* text) {
  return {text, [](std::ostream& out, const void* own) { out << static_cast<const char*>(own); }};
}

MXPOOL_API std::string JoinParts(std::initializer_list<TextPart> parts);

}  // namespace detail

// Prints the parts one after another, in any locale. Pass a manipulator by address: &std::hex.
template <typename... Parts>
std::string StrCat(const Parts&... parts) {
  return detail::JoinParts({detail::PartOf(parts)...});
}

}  // namespace mxpool
