// The settings and shape rules that entries share with their sparse rules (sparse_rules.cc).
#pragma once

#include "ops/families/embedding/ids_kernel.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool {

struct ScalarParams : Parameters<ScalarParams> {
  Number scalar;
  DMLC_DECLARE_PARAMETER(ScalarParams) { DMLC_DECLARE_FIELD(scalar).set_default("1"); }
};

struct ClipParams : Parameters<ClipParams> {
  Number a_min, a_max;
  DMLC_DECLARE_PARAMETER(ClipParams) {
    DMLC_DECLARE_FIELD(a_min);
    DMLC_DECLARE_FIELD(a_max);
  }
};

struct LayerParams : Parameters<LayerParams> {
  int64_t num_hidden;
  bool no_bias, flatten;
  DMLC_DECLARE_PARAMETER(LayerParams) {
    DMLC_DECLARE_FIELD(num_hidden);
    DMLC_DECLARE_FIELD(no_bias).set_default("False");
    DMLC_DECLARE_FIELD(flatten).set_default("True");
  }
  int64_t NumInputs(int64_t /*declared*/) const { return no_bias ? 2 : 3; }
};

struct DotParams : Parameters<DotParams> {
  bool transpose_a, transpose_b;
  std::optional<std::string> forward_stype;
  DMLC_DECLARE_PARAMETER(DotParams) {
    DMLC_DECLARE_FIELD(transpose_a).set_default("False");
    DMLC_DECLARE_FIELD(transpose_b).set_default("False");
    DMLC_DECLARE_FIELD(forward_stype).set_default("None");
  }
};

struct TakeParams : Parameters<TakeParams> {
  int64_t axis;
  std::string mode;
  DMLC_DECLARE_PARAMETER(TakeParams) {
    DMLC_DECLARE_FIELD(axis).set_default("0");
    DMLC_DECLARE_FIELD(mode).set_default("clip");
  }
};

struct ReduceParams : Parameters<ReduceParams> {
  std::vector<int64_t> axis;
  bool keepdims, exclude;
  DMLC_DECLARE_PARAMETER(ReduceParams) {
    DMLC_DECLARE_FIELD(axis).set_default("None");
    DMLC_DECLARE_FIELD(keepdims).set_default("False");
    DMLC_DECLARE_FIELD(exclude).set_default("False");
  }
};

struct ConcatParams : Parameters<ConcatParams> {
  int64_t dim;
  DMLC_DECLARE_PARAMETER(ConcatParams) { DMLC_DECLARE_FIELD(dim).set_default("1"); }
};

struct SliceParams : Parameters<SliceParams> {
  std::vector<std::optional<int64_t>> begin, end, step;
  DMLC_DECLARE_PARAMETER(SliceParams) {
    DMLC_DECLARE_FIELD(begin);
    DMLC_DECLARE_FIELD(end);
    DMLC_DECLARE_FIELD(step).set_default("None");
  }
};

// A product's checked operands, in the dtype that it is accumulated in.
struct Factors {
  ExprPtr left;   // (..., depth)
  ExprPtr right;  // (depth, columns)
  ExprPtr bias;   // (columns), or null
  Shape result;
};
Factors FactorsOf(const LayerParams& params, const Arrays& in);
Factors FactorsOf(const DotParams& params, const Arrays& in);

Dims AxesOf(const Shape& shape, const std::vector<int64_t>& given, bool exclude);
Shape ReducedShape(Shape shape, const Dims& axes, bool keepdims);
Region RangesOf(const SliceParams& params, const Shape& shape);
IdMode ModeOf(const TakeParams& params);
// MXNet's `retain` drops an id's fraction before it checks the range. Its lookups check first.
NDArray Truncated(const NDArray& ids);

struct DropoutParams : Parameters<DropoutParams> {
  Number p;
  std::string mode;
  std::vector<int64_t> axes;
  DMLC_DECLARE_PARAMETER(DropoutParams) {
    DMLC_DECLARE_FIELD(p).set_default("0.5");
    DMLC_DECLARE_FIELD(mode).set_default("training");
    DMLC_DECLARE_FIELD(axes).set_default("()");
  }
};

// Whether a Dropout with these settings drops values in the thread's current mode.
bool Drops(const DropoutParams& params);

}  // namespace mxpool
