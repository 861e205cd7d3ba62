#include <nanobind/ndarray.h>

#include "ops/convert/convert_array.h"
#include "python_bindings/module/bindings.h"
#include "python_bindings/module/dlpack.h"
#include "storage/mxnet/backend.h"

namespace mxpool::python {
namespace {

// DLPack's DLManagedTensor. nanobind's own takes the GIL to let go, but MXNet lets go on its
// engine's threads, which a fork waits for while it holds the GIL.
struct ManagedTensor {
  nb::dlpack::dltensor tensor;
  void* context;
  void (*deleter)(ManagedTensor*);
};

struct Loan {
  ManagedTensor managed;
  std::shared_ptr<const DenseArray> values;
  Dims dims;
};

nb::capsule ExportForMxnet(NDArray& array) {
  constexpr uintptr_t kOneDnnAlignment = 64;
  auto loan = std::make_unique<Loan>();
  {
    const ReleaseGil release;
    loan->values = array.Export();
    // Giving borrowed memory back would take the GIL after all.
    if (loan->values->buffer()->is_borrowed() ||
        AddressOf(loan->values->data()) % kOneDnnAlignment != 0) {
      loan->values = CopyTo(array, array.context(), array.dtype(), "unwrap").Export();
    }
  }
  loan->dims.append(array.shape().begin(), array.shape().end());
  nb::dlpack::dltensor& tensor = loan->managed.tensor;
  tensor.data = loan->values->data();
  tensor.device = ToDlpack(array.context());
  tensor.ndim = loan->dims.size();
  tensor.dtype = ToDlpack(array.dtype());
  tensor.shape = loan->dims.begin();
  loan->managed.context = loan.get();
  loan->managed.deleter = [](ManagedTensor* self) { delete static_cast<Loan*>(self->context); };

  PyObject* capsule = PyCapsule_New(&loan->managed, "dltensor", [](PyObject* self) {
    if (PyCapsule_IsValid(self, "dltensor") == 0) return;  // it was renamed by whoever took it
    auto* unused = static_cast<ManagedTensor*>(PyCapsule_GetPointer(self, "dltensor"));
    unused->deleter(unused);
  });
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = loan.release();
  return nb::steal<nb::capsule>(capsule);
}

nb::dict BackendStats() {
  const MxnetStats stats = MxnetBackend::Get().stats();
  nb::dict fields;
  fields["num_allocs"] = stats.num_allocs;
  fields["num_stale_frees"] = stats.num_stale_frees;
  fields["in_use"] = stats.in_use;
  fields["spilled"] = stats.spilled;
  fields["peak_spilled"] = stats.peak_spilled;
  return fields;
}

}  // namespace

void BindMxnet(nb::module_& module) {
  module.attr("mxnet_versions") = kMxnetVersions;
  module.def("mxnet_is_attached", [] { return MxnetBackend::Get().is_attached(); });
  module.def("mxnet_set_budget",
             [](const std::string& size) { MxnetBackend::Get().SetBudget(size); });
  module.def("mxnet_spill_to",
             [](const std::filesystem::path& folder) { MxnetBackend::Get().SpillTo(folder); });
  module.def("mxnet_stats", BackendStats);
  module.def("mxnet_summary", [] { return MxnetBackend::Get().Summary(); }, WithoutGil());
  module.def("export_for_mxnet", ExportForMxnet);
}

}  // namespace mxpool::python
