#include "ops/families/files/raw_values.h"

#include "ops/engine/expr/stored.h"
#include "ops/engine/plan/planner.h"
#include "ops/families/elementwise/cast.h"

namespace mxpool {
namespace {

template <typename From, typename To>
void WidenAll(const std::byte* in, std::byte* out, int64_t count, int shift = 0) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, in + i * sizeof(From), sizeof(From));
    const auto wide = static_cast<To>(static_cast<uint64_t>(value) << shift);
    std::memcpy(out + i * sizeof(To), &wide, sizeof(To));
  }
}

DType WidenedType(int64_t code) {
  return code <= RawArray::kUint16 ? DType::kInt32 : DType::kInt64;
}

// Files are on the host, so this needs no GPU kernel.
class WidenExpr final : public Primitive<WidenOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& region, Survey& survey) const override {
    return survey.ToRead(input(), region);
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const std::byte* in = Read(input(), region, workspace);
    const int64_t count = SizeOf(region);
    switch (op().code) {
      case RawArray::kInt16: return WidenAll<int16_t, int32_t>(in, out, count);
      case RawArray::kUint16: return WidenAll<uint16_t, int32_t>(in, out, count);
      case RawArray::kUint32: return WidenAll<uint32_t, int64_t>(in, out, count);
      case static_cast<int>(DType::kBfloat16):  // in pickles, over bits that are typed as float16
        return WidenAll<uint16_t, uint32_t>(in, out, count, 16);
      default: WidenAll<uint64_t, int64_t>(in, out, count);
    }
    const auto* values = reinterpret_cast<const int64_t*>(out);
    if (const int64_t lowest = *std::min_element(values, values + count); lowest < 0) {
      throw InvalidArgument(
          StrCat("the uint64 value ", static_cast<uint64_t>(lowest), " does not fit in int64"));
    }
  }
};

}  // namespace

const Kind WidenOp::kKind = Register<WidenExpr>("widen", "load");

ExprPtr RawValues(const RawArray& raw, bool keeps_dtype) {
  ExprPtr bits = Stored(raw.bits);
  if (const std::optional<DType> dtype = DTypeNumbered(raw.code))
    return keeps_dtype || *RowOf(*dtype).npy != '\0' ? bits : Cast(bits, ComputeType(*dtype));
  return MakeExpr<WidenExpr>({bits->context(), bits->shape(), WidenedType(raw.code), {bits}},
                             {raw.code});
}

}  // namespace mxpool
