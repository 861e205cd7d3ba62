// The commands' lists of ids, hashed in memory that the caller gives. A dictionary would take ten
// times as much, outside the budget.
#include <nanobind/ndarray.h>

#include <algorithm>
#include <string_view>

#include "python_bindings/module/bindings.h"

namespace mxpool::python {
namespace {

template <typename T>
using HostVector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// In Arrow's layout: text i lies between the offsets i and i + 1.
struct PackedTexts {
  HostVector<const int64_t> offsets;
  HostVector<const uint8_t> bytes;

  int64_t size() const { return static_cast<int64_t>(offsets.size()) - 1; }
  std::string_view operator[](int64_t i) const {
    const int64_t* span = offsets.data() + i;
    return {reinterpret_cast<const char*>(bytes.data()) + span[0],
            static_cast<size_t>(span[1] - span[0])};
  }
};

class TextList {
 public:
  TextList(const HostVector<const int64_t>& offsets, const HostVector<const uint8_t>& bytes,
           const HostVector<int64_t>& slots)
      : texts_{offsets, bytes}, slots_(slots) {
    CHECK_GE(slots.size(), offsets.size());
    std::fill_n(slots.data(), slots.size(), -1);
    for (int64_t place = 0; place < texts_.size() && !first_repeat_; ++place) {
      int64_t& slot = SlotOf(texts_[place]);
      if (slot >= 0) first_repeat_ = place;
      slot = place;
    }
  }

  std::optional<int64_t> first_repeat() const { return first_repeat_; }

  nb::bytes At(int64_t place) const {
    if (place < 0 || place >= texts_.size()) throw nb::index_error();
    return nb::bytes(texts_[place].data(), texts_[place].size());
  }

  // Each gives -1 for a text that is not listed.
  int64_t Find(const nb::bytes& text) const { return SlotOf({text.c_str(), text.size()}); }
  void FindAll(const HostVector<const int64_t>& offsets, const HostVector<const uint8_t>& bytes,
               const HostVector<int64_t>& places) const {
    CHECK_EQ(places.size() + 1, offsets.size());
    const PackedTexts asked{offsets, bytes};
    // A lookup waits for three loads in a row, so a group of them makes each load together.
    constexpr int64_t kGroup = 32;
    for (int64_t first = 0; first < asked.size(); first += kGroup) {
      const int64_t count = std::min(kGroup, asked.size() - first);
      size_t homes[kGroup];
      for (int64_t i = 0; i < count; ++i) {
        homes[i] = HomeOf(asked[first + i]);
        __builtin_prefetch(slots_.data() + homes[i]);
      }
      for (int64_t i = 0; i < count; ++i)
        __builtin_prefetch(texts_.offsets.data() + std::max<int64_t>(slots_.data()[homes[i]], 0));
      for (int64_t i = 0; i < count; ++i) {
        if (const int64_t slot = slots_.data()[homes[i]]; slot >= 0)
          __builtin_prefetch(texts_[slot].data());
      }
      for (int64_t i = 0; i < count; ++i)
        places.data()[first + i] = SlotFrom(homes[i], asked[first + i]);
    }
  }

 private:
  size_t HomeOf(std::string_view text) const {
    return (__uint128_t{std::hash<std::string_view>()(text)} * slots_.shape(0)) >> 64;
  }

  int64_t& SlotOf(std::string_view text) const { return SlotFrom(HomeOf(text), text); }

  int64_t& SlotFrom(size_t home, std::string_view text) const {
    const size_t count = slots_.shape(0);
    for (size_t at = home;; at = at + 1 < count ? at + 1 : 0) {
      int64_t& slot = slots_.data()[at];
      if (slot < 0 || texts_[slot] == text) return slot;
    }
  }

  PackedTexts texts_;
  HostVector<int64_t> slots_;
  std::optional<int64_t> first_repeat_;
};

}  // namespace

void BindTextList(nb::module_& module) {
  nb::class_<TextList>(module, "TextList")
      .def(nb::init<const HostVector<const int64_t>&, const HostVector<const uint8_t>&,
                    const HostVector<int64_t>&>())
      .def_prop_ro("first_repeat", &TextList::first_repeat)
      .def("__getitem__", &TextList::At)
      .def("find", &TextList::Find)
      .def("find_all", &TextList::FindAll);
}

}  // namespace mxpool::python
