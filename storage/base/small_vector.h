#pragma once

#include <algorithm>
#include <initializer_list>
#include <type_traits>

#include "storage/base/error.h"

namespace mxpool {

// A vector with inline storage, for one plain value per axis. A copy costs only the elements in
// use. That keeps shapes and regions off the heap, and cheap on the path of a small read.
template <typename T, int kCapacity>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  SmallVector() {}  // leaves the items unset
  SmallVector(std::initializer_list<T> items) { append(items.begin(), items.end()); }
  SmallVector(const T* first, const T* last) { append(first, last); }
  SmallVector(const SmallVector& other) { *this = other; }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      size_ = other.size_;
      std::copy_n(other.items_, size_, items_);
    }
    return *this;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }
  T& operator[](int i) { return items_[i]; }
  const T& operator[](int i) const { return items_[i]; }
  T& back() { return items_[size_ - 1]; }
  const T& back() const { return items_[size_ - 1]; }

  void push_back(const T& item) {
    if (size_ == kCapacity) Overflow();
    items_[size_++] = item;
  }
  void pop_back() { --size_; }
  void append(const T* first, const T* last) {
    for (; first != last; ++first) push_back(*first);
  }

  bool operator==(const SmallVector& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }
  bool operator!=(const SmallVector& other) const { return !(*this == other); }

 private:
  __attribute__((noinline, cold)) static void Overflow() {
    throw InvalidArgument(StrCat("an array has at most ", kCapacity, " axes, and this needs more"));
  }

  int size_ = 0;
  union {
    T items_[kCapacity];
  };
};

}  // namespace mxpool
