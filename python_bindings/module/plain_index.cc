#include "python_bindings/module/plain_index.h"

#include <cmath>
#include <cstring>
#include <memory>
#include <string_view>
#include <type_traits>
#include <vector>

namespace mxpool::python {
namespace {

// A longer list belongs inside the budget.
constexpr int64_t kMostPlainIndices = 1 << 16;

std::optional<int64_t> PlaceIn(int64_t size, std::optional<int64_t> index) {
  if (!index || *index < -size || *index >= size) return std::nullopt;
  return *index < 0 ? *index + size : *index;
}

std::optional<int64_t> IntegerOf(PyObject* key) {
  if (!PyLong_CheckExact(key)) return std::nullopt;
  int overflows = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(key, &overflows);
  return overflows == 0 ? std::optional(value) : std::nullopt;
}

std::optional<Axis> RangeIn(int64_t size, PyObject* key) {
  const auto* slice = reinterpret_cast<PySliceObject*>(key);
  for (PyObject* part : {slice->start, slice->stop, slice->step}) {
    if (part != Py_None && !IntegerOf(part)) return std::nullopt;
  }
  if (IntegerOf(slice->step) == 0) return std::nullopt;
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  PySlice_Unpack(key, &start, &stop, &step);
  const int64_t count = PySlice_AdjustIndices(size, &start, &stop, step);
  if (count == 0 && start != stop) return std::nullopt;
  return Axis{start, step, count};
}

// The indices are copied, since a recorded step reads them again later.
template <typename IndexAt>
std::optional<NDArray> CopiedList(int64_t size, int64_t count, const IndexAt& index_at) {
  if (count == 0 || count > kMostPlainIndices) return std::nullopt;
  const auto list = std::make_shared<std::vector<int64_t>>(count);
  for (int64_t i = 0; i < count; ++i) {
    const std::optional<int64_t> place = PlaceIn(size, index_at(i));
    if (!place) return std::nullopt;
    (*list)[i] = *place;
  }
  return NDArray(
      DenseArray::Borrow(Context::Cpu(), {count}, DType::kInt64, list->data(), list, false));
}

template <typename T>
std::optional<NDArray> CopiedVector(int64_t size, const Py_buffer& given) {
  return CopiedList(size, given.shape[0], [&](int64_t i) -> std::optional<int64_t> {
    T index = 0;
    std::memcpy(&index, static_cast<const char*>(given.buf) + i * given.strides[0], sizeof(T));
    // A larger float may be a rounded index.
    if (std::is_integral_v<T> || std::fabs(index) <= 0x1p24) return static_cast<int64_t>(index);
    return std::nullopt;
  });
}

std::optional<NDArray> ListIn(int64_t size, PyObject* key) {
  if (PyList_CheckExact(key)) {
    return CopiedList(size, PyList_GET_SIZE(key),
                      [key](int64_t i) { return IntegerOf(PyList_GET_ITEM(key, i)); });
  }
  if (std::string_view(Py_TYPE(key)->tp_name) != "numpy.ndarray") return std::nullopt;
  Py_buffer given;
  if (PyObject_GetBuffer(key, &given, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> held(&given, PyBuffer_Release);
  if (given.ndim != 1) return std::nullopt;
  const std::string_view format = given.format;
  if (format == "i") return CopiedVector<int32_t>(size, given);
  if (format == "f") return CopiedVector<float>(size, given);
  return format == "l" || format == "q" ? CopiedVector<int64_t>(size, given) : std::nullopt;
}

}  // namespace

std::optional<Selection> PlainSelection(const Shape& shape, PyObject* key) {
  const bool is_tuple = PyTuple_CheckExact(key);
  const int64_t given = is_tuple ? PyTuple_GET_SIZE(key) : 1;
  if (given > shape.rank()) return std::nullopt;
  std::vector<Selection::Choice> axes(shape.rank());
  Dims dims;
  int lists = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int64_t size = shape[axis];
    PyObject* part = axis >= given ? nullptr : is_tuple ? PyTuple_GET_ITEM(key, axis) : key;
    if (part == nullptr || PySlice_Check(part)) {
      const std::optional<Axis> range = part != nullptr ? RangeIn(size, part) : Axis::Whole(size);
      if (!range) return std::nullopt;
      axes[axis].range = *range;
      dims.push_back(range->count);
    } else if (const std::optional<int64_t> index = IntegerOf(part)) {
      const std::optional<int64_t> place = PlaceIn(size, index);
      if (!place) return std::nullopt;
      axes[axis].range = {*place, 1, 1};
    } else {
      const std::optional<NDArray> list = ++lists == 1 ? ListIn(size, part) : std::nullopt;
      if (!list) return std::nullopt;
      axes[axis].list = list;
      dims.push_back(list->shape()[0]);
    }
  }
  // Beside a list, an integer counts as one too, and may move the list's axis.
  if (lists > 0 && dims.size() < shape.rank()) return std::nullopt;
  if (dims.empty()) dims.push_back(1);
  return Selection{std::move(axes), Shape(dims)};
}

}  // namespace mxpool::python
