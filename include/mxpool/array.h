#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "mxpool/context.h"
#include "mxpool/dtype.h"
#include "mxpool/export.h"

namespace mxpool {

class NDArray;

namespace nd {

// A handle to values, or to an expression that can compute any part of them. Only an optimiser
// changes an array, and a result shows its inputs as they were at the call.
class MXPOOL_API Array {
 public:
  // Copies row-major values from the host. T is float, double, int32_t or int64_t.
  template <typename T>
  Array(const std::vector<T>& values, const std::vector<int64_t>& shape, Context context = {})
      : Array(values.data(), values.size(), DTypeOf<T>(), shape, context) {}

  // An array of this shape that stores the rows that `row_ids` name. The others are zeros.
  static Array RowSparse(const Array& rows, const Array& row_ids, const std::vector<int64_t>& shape,
                         Context context = {});

  std::vector<int64_t> shape() const;
  DType dtype() const;
  StorageType stype() const;
  Context context() const;

  // Returns a stored (not lazy) array with these values on `context`.
  Array CopyTo(Context context) const;

  // Computes every value, and converts it to T. The vector lies outside the budget.
  template <typename T>
  std::vector<T> ToVector() const {
    std::vector<T> values(CountIfTheyFit(sizeof(T)));
    ReadAs(DTypeOf<T>(), values.data());
    return values;
  }

  // To and from the library's own class.
  Array(const NDArray& array);
  operator const NDArray&() const { return *array_; }
  const NDArray* operator->() const { return array_.get(); }

 private:
  template <typename T>
  static constexpr DType DTypeOf() {
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, double> ||
                  std::is_same_v<T, int32_t> || std::is_same_v<T, int64_t>);
    if (std::is_integral_v<T>) return sizeof(T) == 4 ? DType::kInt32 : DType::kInt64;
    return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  }

  Array(const void* values, size_t count, DType dtype, const std::vector<int64_t>& shape,
        Context context);
  size_t CountIfTheyFit(size_t element_bytes) const;
  void ReadAs(DType dtype, void* out) const;

  std::shared_ptr<const NDArray> array_;
};

// An array or a number. Of a number's type, only whether it is an integer affects a result's dtype.
struct Operand {
  Operand(Array values) : array(std::move(values)) {}
  Operand(const NDArray& values) : array(values) {}
  Operand(double number = 0) : real(number) {}
  template <typename T, std::enable_if_t<std::is_integral_v<T>, bool> = true>
  Operand(T number) : real(static_cast<double>(number)), integer(number) {}

  std::optional<Array> array;
  double real = 0;
  std::optional<int64_t> integer;
};

}  // namespace nd
}  // namespace mxpool
