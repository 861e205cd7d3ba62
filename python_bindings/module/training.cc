// Gradients, optimisers' updates and random numbers.
#include "ops/families/autograd/backward.h"
#include "ops/families/autograd/define.h"
#include "ops/families/convert/overwrite.h"
#include "ops/families/optimizer/update.h"
#include "ops/families/random/random.h"
#include "python_bindings/module/bindings.h"

namespace mxpool::python {
namespace {

// The method, whether it is lazy, the fields of Rates, the weight, the gradient, the states and the
// master copy.
using UpdateFields =
    std::tuple<Method, bool, std::vector<double>, NDArray, NDArray, Arrays, std::optional<NDArray>>;

void ApplyUpdateFields(const std::vector<UpdateFields>& given) {
  std::vector<Update> updates;
  for (const auto& [method, is_lazy, r, weight, gradient, states, master] : given) {
    CHECK_EQ(r.size(), sizeof(Rates<double>) / sizeof(double));
    updates.push_back({method,
                       {r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7]},
                       is_lazy,
                       weight,
                       gradient,
                       states,
                       master});
  }
  ApplyUpdates(std::move(updates));
}

// Records a step whose outputs Python has computed. `backward` takes the outputs' gradients and
// returns the inputs' gradients.
Arrays RecordFunction(const std::string& name, const Arrays& inputs, const Arrays& outputs,
                      nb::callable backward) {
  if (std::none_of(inputs.begin(), inputs.end(), IsRecorded)) return outputs;
  const auto held = std::make_shared<nb::callable>(std::move(backward));
  const auto rule = [function = held.get(), keeper = ReleasedWithGil(held)](const TapeEntry& entry,
                                                                            const Gradients& g) {
    Arrays sent;
    for (size_t i = 0; i < g.size(); ++i)
      sent.push_back(TapeInput{Dense(g[i], *entry.outputs[i]), StorageType::kDense, {}}.array());
    const HoldGil hold;
    const auto given = nb::cast<HeadGradients>((*function)(sent));
    Gradients gradients;
    for (size_t i = 0; i < std::min(given.size(), entry.inputs.size()); ++i) {
      if (given[i] && given[i]->shape() != entry.inputs[i].values->shape()) {
        throw InvalidArgument(StrCat(entry.name, ": input ", i, " has shape ",
                                     entry.inputs[i].values->shape(), ", but its gradient has ",
                                     given[i]->shape()));
      }
      gradients.emplace_back(given[i] ? given[i]->Snapshot() : nullptr);
    }
    return gradients;
  };
  const ReleaseGil release;
  return Record(name, inputs, [&](const Arrays&) { return outputs; }, rule);
}

}  // namespace

void BindTraining(nb::module_& module) {
  module.def("is_recorded", IsRecorded);
  module.def("is_recording", [] { return ThreadMode().is_recording; });
  module.def("is_training", [] { return ThreadMode().is_training; });
  module.def("set_recording", [](bool on) { return std::exchange(ThreadMode().is_recording, on); });
  module.def("set_training", [](bool on) { return std::exchange(ThreadMode().is_training, on); });
  module.def("mark_variable", MarkVariable, nb::arg(), nb::arg().none(), nb::arg());
  module.def("detached", Detached);
  module.def("grad_of", [](const NDArray& array) {
    return array.source().entry != nullptr ? array.source().entry->grad : std::nullopt;
  });
  module.def("row_facts", [](const NDArray& array) {
    return array.source().entry != nullptr ? array.source().entry->row_facts : Arrays{};
  });
  Bind(module, "backward", Backward);
  Bind(module, "differentiate", Differentiate);
  Bind(module, "overwrite_all", OverwriteAll);
  module.def("record_function", RecordFunction);
  module.def("states_of", StatesOf);
  Bind(module, "apply_updates", ApplyUpdateFields);

  module.def("random", [](int distribution, Context context, const std::vector<int64_t>& shape,
                          DType dtype) {
    return NDArray(Random(static_cast<Distribution>(distribution), context, Shape(shape), dtype));
  });
  module.def("random_state",
             [] { return std::pair(GetRandomState().seed, GetRandomState().calls); });
  module.def("set_random_state",
             [](uint64_t seed, uint64_t calls) { SetRandomState({seed, calls}); });
}

}  // namespace mxpool::python
