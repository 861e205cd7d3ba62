#include "ops/families/autograd/define.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"
#include "ops/families/random/random.h"

namespace mxpool::nd {

Array Uniform(const Integers& shape, Context context) {
  return NDArray(Random(Distribution::kUniform, context, Shape(shape), DType::kFloat32));
}

Array Normal(const Integers& shape, Context context) {
  return NDArray(Random(Distribution::kNormal, context, Shape(shape), DType::kFloat32));
}

void Seed(uint64_t seed) { SetRandomState({seed, 0}); }

// The mask is lazy, and is never stored.
Array Dropout(const Array& a, double share, const Integers& shared_axes) {
  if (!(share >= 0 && share <= 1))
    throw InvalidArgument(StrCat("p is ", share, ", but must lie from 0 to 1"));
  return Derived("Dropout", {a}, [=](const Arrays& in) {
    const DType dtype = FloatFor(in[0].dtype());
    Shape shape = in[0].shape();
    for (const int64_t axis : shared_axes) shape = shape.With(shape.CheckAxis(axis), 1);
    const Term is_kept =
        Term(Random(Distribution::kUniform, in[0].context(), shape, dtype)) >= share;
    const Term scaled =
        Term(Cast(ValuesOf(in[0]), ComputeType(dtype))) * (share < 1 ? 1 / (1 - share) : 0);
    return Cast(Where(is_kept, scaled).expr, dtype);
  });
}

}  // namespace mxpool::nd
