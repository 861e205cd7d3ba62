#pragma once

#include <cstdint>

namespace thrust {

template <typename T>
struct counting_iterator {
  explicit counting_iterator(T first) : first(first) {}
  T operator[](int64_t i) const { return first + i; }

  T first;
};

}  // namespace thrust
