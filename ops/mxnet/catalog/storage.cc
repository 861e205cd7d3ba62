// MXNet's changes of dtype and storage type.
#include "ops/families/convert/convert_array.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool {
namespace {

struct CastParams : Parameters<CastParams> {
  DType dtype;
  DMLC_DECLARE_PARAMETER(CastParams) { DMLC_DECLARE_FIELD(dtype); }
};

struct StorageParams : Parameters<StorageParams> {
  std::string stype;
  DMLC_DECLARE_PARAMETER(StorageParams) { DMLC_DECLARE_FIELD(stype); }
};

DMLC_REGISTER_PARAMETER(CastParams);
DMLC_REGISTER_PARAMETER(StorageParams);

void CastTypes(const CastParams& params, DTypes& dtypes) { dtypes.out[0] = params.dtype; }

DType AmpType(const CastParams& params, DType dtype) {
  return IsFloat(dtype) ? params.dtype : dtype;
}

void AmpTypes(const CastParams& params, DTypes& dtypes) {
  dtypes.out[0] = AmpType(params, dtypes.in[0].value_or(DType::kFloat32));
}

void StorageShapes(const StorageParams& params, Shapes& shapes) {
  ChooseStorageType("stype", params.stype);
  shapes.out[0] = shapes.in[0];
}

const bool kStorageDefined = [] {
  Define<CastParams>(
      "Cast", {"data"}, "The values in another dtype.",
      [](const CastParams& params, const Arrays& in) { return AsType(in[0], params.dtype); })
      .Aliases({"cast"})
      .Roles({Role::kMoved})
      .KeepsShape()
      .InfersTypes(CastTypes);
  Define<CastParams>("amp_cast", {"data"}, "Floats in another dtype, and other values as they are.",
                     [](const CastParams& params, const Arrays& in) {
                       return AsType(in[0], AmpType(params, in[0].dtype()));
                     })
      .Roles({Role::kMoved})
      .KeepsShape()
      .InfersTypes(AmpTypes);
  Define<StorageParams>("cast_storage", {"data"}, "The values in another storage type.",
                        [](const StorageParams& params, const Arrays& in) {
                          return ToStorageType(in[0], ChooseStorageType("stype", params.stype));
                        })
      .KeepsShape()
      .InfersShapes(StorageShapes);
  return true;
}();

}  // namespace
}  // namespace mxpool
