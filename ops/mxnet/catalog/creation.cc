// MXNet's operators that have no inputs, for graphs. Their results are on the host, from where an
// operator on a GPU takes them as it does any other operand.
#include <algorithm>

#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool {
namespace {

struct FillParams : Parameters<FillParams> {
  std::vector<int64_t> shape;
  DType dtype;
  std::optional<Number> value;
  DMLC_DECLARE_PARAMETER(FillParams) {
    DMLC_DECLARE_FIELD(shape);
    DMLC_DECLARE_FIELD(dtype).set_default("float32");
    DMLC_DECLARE_FIELD(value).set_default("None");
  }
  int64_t NumInputs(int64_t /*declared*/) const {
    if (std::all_of(shape.begin(), shape.end(), [](int64_t dim) { return dim > 0; })) return 0;
    throw InvalidArgument("each dimension of shape must be given, and positive");
  }
};

struct ArangeParams : Parameters<ArangeParams> {
  Number start, step;
  std::optional<Number> stop;
  int64_t repeat;
  bool infer_range;
  DType dtype;
  DMLC_DECLARE_PARAMETER(ArangeParams) {
    DMLC_DECLARE_FIELD(start);
    DMLC_DECLARE_FIELD(stop).set_default("None");
    DMLC_DECLARE_FIELD(step).set_default("1");
    DMLC_DECLARE_FIELD(repeat).set_default("1");
    DMLC_DECLARE_FIELD(infer_range).set_default("False");
    DMLC_DECLARE_FIELD(dtype).set_default("float32");
  }
  int64_t NumInputs(int64_t /*declared*/) const {
    if (infer_range) throw InvalidArgument("infer_range=True is not supported; give stop");
    return 0;
  }
};

DMLC_REGISTER_PARAMETER(FillParams);
DMLC_REGISTER_PARAMETER(ArangeParams);

template <typename Params>
void OwnType(const Params& params, DTypes& dtypes) {
  dtypes.out[0] = params.dtype;
}

void DefineFill(const char* name, const char* summary, double usual) {
  Define<FillParams>(name, {}, summary,
                     [usual](const FillParams& params, const Arrays&) {
                       return NDArray(Constant(Context::Cpu(), Shape(params.shape), params.dtype,
                                               params.value.value_or(Number::Of(usual))));
                     })
      .InfersTypes(OwnType<FillParams>)
      .Ignores<std::string>({"ctx"});
}

NDArray RunArange(const ArangeParams& params, const Arrays& /*in*/) {
  const double start = params.stop ? params.start.real : 0;
  const double stop = params.stop.value_or(params.start).real;
  const Term places =
      Iota(Context::Cpu(), ArangeSize(start, stop, params.step.real, params.repeat));
  const Term steps = Cast((places / static_cast<double>(params.repeat)).expr, DType::kFloat64);
  return NDArray(Cast((steps * params.step.real + start).expr, params.dtype));
}

const bool kCreationDefined = [] {
  DefineFill("_zeros", "An array of zeros.", 0);
  DefineFill("_ones", "An array of ones.", 1);
  DefineFill("_full", "An array of one value.", 0);
  Define<ArangeParams>("_arange", {}, "Evenly spaced values.", RunArange)
      .InfersTypes(OwnType<ArangeParams>)
      .Ignores<std::string>({"ctx"});
  return true;
}();

}  // namespace
}  // namespace mxpool
