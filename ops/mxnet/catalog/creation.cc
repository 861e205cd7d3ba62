// MXNet's operators that read no values. Those without inputs are for graphs, and their results are
// on the host, from where an operator on a GPU takes them as it does any other operand.
#include <algorithm>

#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"
#include "ops/mxnet/registry/define.h"

namespace mxpool {
namespace {

void DefineFill(const std::string& name, const char* summary, int usual) {
  Define(name + "(shape, dtype=float32, value=None)", summary,
         [usual](const Integers& shape, DType dtype, const std::optional<nd::Operand>& value) {
           return nd::Full(shape, value.value_or(usual), dtype);
         })
      .Counts([](Call& call) {
        const auto& shape = call.Get<Integers>("shape");
        if (std::any_of(shape.begin(), shape.end(), [](int64_t dim) { return dim < 1; }))
          throw InvalidArgument("each dimension of shape must be given, and positive");
      })
      .TypedBy("dtype")
      .Ignores<std::string>({"ctx"});
}

NDArray LazyArange(double first, std::optional<double> stop, double step, int64_t repeat,
                   bool /*infer_range*/, DType dtype) {
  const double start = stop ? first : 0;
  const Term places = Iota(Context::Cpu(), ArangeSize(start, stop.value_or(first), step, repeat));
  const Term steps = Cast((places / static_cast<double>(repeat)).expr, DType::kFloat64);
  return NDArray(Cast((steps * step + start).expr, dtype));
}

const bool kCreationDefined = [] {
  DefineFill("_zeros", "An array of zeros.", 0);
  DefineFill("_ones", "An array of ones.", 1);
  DefineFill("_full", "An array of one value.", 0);
  Define("_arange(start, stop=None, step=1, repeat=1, infer_range=False, dtype=float32)",
         "Evenly spaced values.", LazyArange)
      .Counts([](Call& call) {
        if (call.Get<bool>("infer_range"))
          throw InvalidArgument("infer_range=True is not supported; give stop");
      })
      .TypedBy("dtype")
      .Ignores<std::string>({"ctx"});
  for (const auto& [schema, value] :
       {std::pair("zeros_like(data)", 0), std::pair("ones_like(data)", 1)}) {
    Define(schema, StrCat("An array like the data that holds only ", value, '.'),
           [number = Number::Of(value)](In data) {
             return Derived("a constant", {data}, [=](const Arrays& in) {
               return Constant(in[0].context(), in[0].shape(), in[0].dtype(), number);
             });
           })
        .KeepsShape();
  }
  return true;
}();

}  // namespace
}  // namespace mxpool
