// MXNet's Dropout. Its mask is lazy, and is never stored.
#include "ops/engine/array/mode.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"
#include "ops/families/random/random.h"
#include "ops/mxnet/catalog/shared_params.h"

namespace mxpool {

DMLC_REGISTER_PARAMETER(DropoutParams);

bool Drops(const DropoutParams& params) {
  if (!(params.p.real >= 0 && params.p.real <= 1))
    throw InvalidArgument(StrCat("p is ", params.p.real, ", but must lie from 0 to 1"));
  const bool always = Choose("mode", params.mode, {"training", "always"}) == 1;
  return params.p.real > 0 && (always || ThreadMode().is_training);
}

namespace {

NDArray RunDropout(const DropoutParams& params, const Arrays& in) {
  const ExprPtr data = Operand(in[0]);
  // Shape inference must draw no random numbers, since that would change the numbers of later
  // calls.
  if (!Drops(params) || (data->bulk().abstract && !ThreadMode().is_replaying))
    return NDArray::Result(data);
  RequireFloats(data->dtype());
  Shape shape = data->shape();
  for (const int64_t axis : params.axes) shape = shape.With(shape.CheckAxis(axis), 1);
  const Term is_kept =
      Term(Random(Distribution::kUniform, data->context(), shape, data->dtype())) >= params.p.real;
  const Term scaled = Term(Cast(data, ComputeType(data->dtype()))) *
                      (params.p.real < 1 ? 1 / (1 - params.p.real) : 0);
  return NDArray::Result(Cast(Where(is_kept, scaled).expr, data->dtype()));
}

const bool kDropoutDefined = [] {
  Define<DropoutParams>("Dropout", {"data"},
                        "While training, zeros a share p of the values and scales up the rest.",
                        RunDropout)
      .Ignores<bool>({"cudnn_off"})
      .KeepsShape();
  return true;
}();

}  // namespace
}  // namespace mxpool
