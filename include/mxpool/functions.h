// Array functions. Unless a comment says otherwise, results are lazy and have gradients, shapes
// follow NumPy's rules, and dtypes PyTorch's. An axis may count from the end.
#pragma once

#include <optional>
#include <vector>

#include "mxpool/array.h"
#include "mxpool/choices.h"
#include "mxpool/function_table.h"

namespace mxpool::nd {

using Integers = std::vector<int64_t>;
using MaybeArray = std::optional<Array>;

// Making and converting

MXPOOL_API Array Full(const Integers& shape, const Operand& number, DType dtype = DType::kFloat32,
                      Context context = {});
// float32 in [0, 1), and from the standard normal distribution.
MXPOOL_API Array Uniform(const Integers& shape, Context context = {});
MXPOOL_API Array Normal(const Integers& shape, Context context = {});
MXPOOL_API void Seed(uint64_t seed);

MXPOOL_API Array AsType(const Array& a, DType dtype);
MXPOOL_API Array AsStorage(const Array& a, StorageType stype);
// Stored, and perhaps sharing memory with `a` until one of the two is written to.
MXPOOL_API Array Computed(const Array& a);
MXPOOL_API Array StopGradient(const Array& a);

// Elementwise

// Tests give bools, as do the product, maximum and minimum of two bool arrays. In other arithmetic
// a bool is 0 or 1 in the other array's dtype, or else in float32.
// Where integers would lose a fraction, int32 and int64 give float64, and the others float32.
MXPOOL_API Array Apply(Function function, const Operand& a, const Operand& b = 0);
// As C would: the operands and the result are converted to `dtype`.
MXPOOL_API Array ApplyIn(DType dtype, Function function, const Operand& a, const Operand& b = 0);

// Exp(a), Maximum(a, b), and so on for each row of the function table.
// clang-format off
#define MXPOOL_OF_1(id) inline Array id(const Array& a) { return Apply(Function::k##id, a); }
#define MXPOOL_OF_2(id) \
  inline Array id(const Operand& a, const Operand& b) { return Apply(Function::k##id, a, b); }
#define MXPOOL_TYPED(id, number, name, ufunc, operands, ...) MXPOOL_OF_##operands(id)
// clang-format on
MXPOOL_FUNCTIONS(MXPOOL_TYPED)
#undef MXPOOL_TYPED
#undef MXPOOL_OF_2
#undef MXPOOL_OF_1

inline Array operator-(const Array& a) { return Negative(a); }
inline Array operator+(const Operand& a, const Operand& b) { return Add(a, b); }
inline Array operator-(const Operand& a, const Operand& b) { return Subtract(a, b); }
inline Array operator*(const Operand& a, const Operand& b) { return Multiply(a, b); }
inline Array operator/(const Operand& a, const Operand& b) { return Divide(a, b); }
inline Array operator<(const Operand& a, const Operand& b) { return Lesser(a, b); }
inline Array operator>(const Operand& a, const Operand& b) { return Greater(a, b); }
inline Array operator<=(const Operand& a, const Operand& b) { return LesserEqual(a, b); }
inline Array operator>=(const Operand& a, const Operand& b) { return GreaterEqual(a, b); }

MXPOOL_API Array Where(const Array& condition, const Operand& x, const Operand& y);
MXPOOL_API Array AddAll(const std::vector<Array>& terms);
// An id outside the depth gives zeros.
MXPOOL_API Array OneHot(const Array& ids, int64_t depth, DType dtype = DType::kFloat32);

// Shapes

// As a slice in Python.
struct Range {
  std::optional<int64_t> start = {};
  std::optional<int64_t> stop = {};
  int64_t step = 1;
};

MXPOOL_API Array Reshape(const Array& a, const Integers& shape);
// Without axes, they are reversed.
MXPOOL_API Array Transpose(const Array& a, const Integers& axes = {});
MXPOOL_API Array BroadcastTo(const Array& a, const Integers& shape);
// A range of each of the first axes.
MXPOOL_API Array Slice(const Array& a, const std::vector<Range>& ranges);
MXPOOL_API Array Concatenate(const std::vector<Array>& parts, int64_t axis = 0);
MXPOOL_API Array Stack(const std::vector<Array>& parts, int64_t axis = 0);
MXPOOL_API Array Tile(const Array& a, const Integers& times);
MXPOOL_API Array Repeat(const Array& a, int64_t times, int64_t axis);

// Lookups. Ids may have any dtype, and are checked at the call.

// `table` with one axis replaced by the axes of `ids`.
MXPOOL_API Array Take(const Array& table, const Array& ids, int64_t axis = 0,
                      IdMode mode = IdMode::kRaise);
// The same for rows. With `sparse_grad` or a row_sparse table, the gradient is row_sparse.
MXPOOL_API Array Embedding(const Array& ids, const Array& table, IdMode mode = IdMode::kRaise,
                           bool sparse_grad = false);
// One element of each line along `axis`, in the shape of `ids`.
MXPOOL_API Array Pick(const Array& a, const Array& ids, int64_t axis = -1,
                      IdMode mode = IdMode::kRaise);
// A row_sparse array that stores exactly these rows of one.
MXPOOL_API Array Retain(const Array& a, const Array& rows);

// Reductions. Without axes, over all of them.

MXPOOL_API Array Sum(const Array& a, const Integers& axes = {}, bool keepdims = false);
MXPOOL_API Array Mean(const Array& a, const Integers& axes = {}, bool keepdims = false);
MXPOOL_API Array Max(const Array& a, const Integers& axes = {}, bool keepdims = false);
MXPOOL_API Array Min(const Array& a, const Integers& axes = {}, bool keepdims = false);
// `order` is 1 or 2.
MXPOOL_API Array Norm(const Array& a, const Integers& axes = {}, bool keepdims = false,
                      int64_t order = 2, std::optional<DType> dtype = {});
MXPOOL_API Array Argmax(const Array& a, std::optional<int64_t> axis = {}, bool keepdims = false,
                        DType dtype = DType::kInt64);
MXPOOL_API Array Argmin(const Array& a, std::optional<int64_t> axis = {}, bool keepdims = false,
                        DType dtype = DType::kInt64);
MXPOOL_API Array Softmax(const Array& a, int64_t axis = -1, double temperature = 1,
                         std::optional<DType> dtype = {});
MXPOOL_API Array LogSoftmax(const Array& a, int64_t axis = -1, double temperature = 1,
                            std::optional<DType> dtype = {});

// Products

MXPOOL_API Array Matmul(const Array& a, const Array& b);
// Over the last axis of `a` and the first of `b`, or where transposed, the one at the other end.
// The transpose of a csr array gives a row_sparse result, unless `stype` asks for another.
MXPOOL_API Array Dot(const Array& a, const Array& b, bool transpose_a = false,
                     bool transpose_b = false, std::optional<StorageType> stype = {});
// `weight` is (outputs, inputs).
MXPOOL_API Array Linear(const Array& a, const Array& weight, const MaybeArray& bias = {});

// Order. These compute at the call, and never hold the scores. Of equal values the lowest index
// comes first, and NaN comes last. `exclude` is a csr array of the columns to leave out of each
// row.

struct Selected {
  Array values;
  Array indices;  // -1 in a slot that is left empty
};

// `exclude` and `include` are csr arrays, of the columns to leave out and of the only ones that may
// appear. Each has a row for each line, or one row for all.
struct Ordering {
  int64_t axis = -1;
  bool ascending = false;
  MaybeArray exclude = {};
  DType index_dtype = DType::kInt64;
  MaybeArray include = {};
};

MXPOOL_API Selected TopK(const Array& a, int64_t k, const Ordering& ordering = {});
// The place that each row's item has in that order, from 0.
MXPOOL_API Array Rank(const Array& scores, const Array& items, const MaybeArray& exclude = {},
                      Ties ties = Ties::kIndex, const MaybeArray& include = {});

// Layers

// Divides by the Euclidean length over `axes`, with `epsilon` under the root.
MXPOOL_API Array Normalize(const Array& a, const Integers& axes, double epsilon = 1e-10);
MXPOOL_API Array LayerNorm(const Array& a, const Array& gamma, const Array& beta, int64_t axis = -1,
                           double epsilon = 1e-5);
// With `momentum`, it uses the batch's statistics, and moves `mean` and `variance` towards them.
MXPOOL_API Array BatchNorm(const Array& a, const Array& gamma, const Array& beta, const Array& mean,
                           const Array& variance, std::optional<double> momentum, int64_t axis = 1,
                           double epsilon = 1e-3, bool uses_gamma = true);
// Zeros this share of the values, alike along `shared_axes`, and scales up the rest.
MXPOOL_API Array Dropout(const Array& a, double share, const Integers& shared_axes = {});
// For each row, minus its label's log-probability under Softmax(Linear(a, weight, bias)). Neither
// it nor its gradients hold the scores. `label_smoothing` is the share of each target that is
// spread over all classes. With a `softcap` c, a score s becomes c * tanh(s / c).
MXPOOL_API Array LinearCrossEntropy(const Array& a, const Array& weight, const Array& labels,
                                    const MaybeArray& bias = {},
                                    std::optional<double> ignored_label = {},
                                    double label_smoothing = 0, std::optional<double> softcap = {});

}  // namespace mxpool::nd
