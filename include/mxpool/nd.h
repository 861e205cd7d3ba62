// Lazy arrays and their operators, under MXNet's names:
//
//   Array out = Invoke("Embedding", {ids, weight}, {{"input_dim", "9"}, {"output_dim", "50"}})[0];
//   Array ten = Invoke("slice", {out}, {{"begin", "(1, 0)"}, {"end", "(2, 10)"}})[0];
//   std::vector<float> values = ten.ToVector<float>();  // computes ten values
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "mxpool/context.h"
#include "mxpool/dtype.h"
#include "mxpool/export.h"

namespace mxpool::nd {

// An immutable handle to values, or to an expression that can compute any part of them.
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

 private:
  struct State;
  friend struct Access;

  template <typename T>
  static constexpr DType DTypeOf() {
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, double> ||
                  std::is_same_v<T, int32_t> || std::is_same_v<T, int64_t>);
    if (std::is_integral_v<T>) return sizeof(T) == 4 ? DType::kInt32 : DType::kInt64;
    return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  }

  explicit Array(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  Array(const void* values, size_t count, DType dtype, const std::vector<int64_t>& shape,
        Context context);
  size_t CountIfTheyFit(size_t element_bytes) const;
  void ReadAs(DType dtype, void* out) const;

  std::shared_ptr<const State> state_;
};

// Runs an operator of mx.nd. Its settings are spelled as in Python: "3", "True", "(1, None)".
MXPOOL_API std::vector<Array> Invoke(const std::string& name, const std::vector<Array>& inputs,
                                     const std::map<std::string, std::string>& settings = {});

// Loads a .params file onto the host. The keys are the arrays' names, or "0", "1" and so on if the
// file has none. Large arrays are mapped from the file, not copied.
MXPOOL_API std::map<std::string, Array> Load(const std::string& path);

}  // namespace mxpool::nd
