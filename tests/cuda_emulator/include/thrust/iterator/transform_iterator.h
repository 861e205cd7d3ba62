#pragma once

#include <cstdint>

namespace thrust {

template <typename Base, typename Function>
struct transform_iterator {
  auto operator[](int64_t i) const { return function(base[i]); }

  Base base;
  Function function;
};

template <typename Base, typename Function>
transform_iterator<Base, Function> make_transform_iterator(Base base, Function function) {
  return {base, function};
}

}  // namespace thrust
