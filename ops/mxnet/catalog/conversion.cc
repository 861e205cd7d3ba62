// MXNet's changes of dtype and storage type, and its operators that pass values on.
#include "ops/families/convert/functions.h"
#include "ops/mxnet/registry/define.h"

namespace mxpool {
namespace {

NDArray Dropout(In data, double p, Text mode, const Integers& axes) {
  const bool is_on = Choose("mode", mode, {"training", "always"}) == 1 || ThreadMode().is_training;
  // Shape inference must draw no random numbers, since that would change those of later calls.
  const bool drops = !(p >= 0 && p <= 1) || (is_on && p > 0 && !data.is_abstract());
  return drops ? nd::Dropout(data, p, axes) : nd::Identity(data);
}

const bool kConversionDefined = [] {
  Define("Cast(data, dtype)", "The values in another dtype.", nd::AsType)
      .Aliases({"cast"})
      .Roles({Role::kMoved})
      .Elementwise()
      .KeepsShape()
      .TypedBy("dtype");
  Define("amp_cast(data, dtype)", "Floats in another dtype, and other values as they are.",
         [](In data, DType dtype) {
           return nd::AsType(data, IsFloat(data.dtype()) ? dtype : data.dtype());
         })
      .Roles({Role::kMoved})
      .Elementwise()
      .KeepsShape()
      .InfersTypes([](const Call& call, DTypes& dtypes) {
        dtypes.out[0] = IsFloat(dtypes.in[0].value_or(DType::kFloat32)) ? call.Get<DType>("dtype")
                                                                        : dtypes.in[0];
      });
  Define("cast_storage(data, stype)", "The values in another storage type.",
         [](In data, Text stype) { return nd::AsStorage(data, ChooseStorageType("stype", stype)); })
      .KeepsShape();
  Define("_copy(data)", "The input.", nd::Identity)
      .Aliases({"identity"})
      .Roles({Role::kMoved})
      .KeepsValues()
      .KeepsShape();
  Define("BlockGrad(data)", "The input, through which no gradient flows.", nd::StopGradient)
      .Aliases({"stop_gradient"})
      .Roles({Role::kMoved})
      .KeepsValues()
      .KeepsShape();
  Define("Dropout(data, p=0.5, mode=training, axes=())",
         "While training, zeros a share p of the values and scales up the rest.", Dropout)
      .Ignores<bool>({"cudnn_off"})
      .KeepsValues()
      .KeepsShape();
  return true;
}();

}  // namespace
}  // namespace mxpool
