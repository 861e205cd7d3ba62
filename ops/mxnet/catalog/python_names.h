// Where MXNet's Python package has the operators, besides nd and sym themselves.
#pragma once

#include <map>

#include "ops/mxnet/registry/operator.h"

namespace mxpool {

// The operators behind one of Python's on symbols: with another symbol, with a number, and with a
// number first. The last is empty where Python mirrors the comparison.
struct ArithmeticForms {
  std::string summary;
  std::string elementwise;
  std::string scalar;
  std::string scalar_first;
};

// By the function's name. The catalog fills it.
MXPOOL_API std::map<std::string, ArithmeticForms>& Arithmetic();

// Methods of arrays and symbols.
inline constexpr std::string_view kMethods =
    "abs argmax argmin argsort broadcast_axes broadcast_like broadcast_to cbrt ceil clip exp "
    "expand_dims expm1 fix flatten flip floor log log10 log1p log2 log_softmax max mean min norm "
    "one_hot ones_like pick reciprocal relu repeat reshape_like rint round rsqrt sigmoid sign "
    "slice "
    "slice_axis slice_like softmax softmin sort split sqrt square squeeze sum swapaxes take tanh "
    "tile topk transpose trunc zeros_like";
// Those of the methods that also take `inplace`.
inline constexpr std::string_view kViewingMethods = "expand_dims flatten squeeze";

// Under nd.sparse and sym.sparse.
inline constexpr std::string_view kSparseFunctions =
    "ElementWiseSum Embedding FullyConnected LinearRegressionOutput LogisticRegressionOutput "
    "MAERegressionOutput abs add_n broadcast_add broadcast_div broadcast_minus broadcast_mul "
    "broadcast_plus broadcast_sub cast_storage cbrt ceil clip concat dot elemwise_add elemwise_div "
    "elemwise_mul "
    "elemwise_sub exp expm1 fix floor log log10 log1p log2 make_loss mean negative norm relu rint "
    "round rsqrt sigmoid sign slice sqrt square stop_gradient sum tanh trunc where zeros_like";

// Arguments that MXNet's function of this name lacks, and that therefore go only by keyword.
inline const std::map<std::string, Names> kBeyondMxnet = {
    {"argmax", {"dtype"}},
    {"argmin", {"dtype"}},
    {"batch_take", {"mode"}},
    {"Embedding", {"mode"}},
    {"_contrib_SparseEmbedding", {"mode"}},
    {"BatchNorm_v1",
     {"moving_mean", "moving_var", "axis", "cudnn_off", "min_calib_range", "max_calib_range"}},
};

}  // namespace mxpool
