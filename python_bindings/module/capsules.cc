// DLPack capsules of our arrays. nanobind's own capsules take the GIL when they are released. That
// could deadlock: MXNet releases them on its engine's threads, and a fork waits for those threads
// while it holds the GIL.
#include <cstdlib>

#include "ops/engine/read/consumers.h"
#include "ops/families/convert/convert_array.h"
#include "python_bindings/module/bindings.h"
#include "python_bindings/module/dlpack_types.h"
#include "storage/device/host/host_memory.h"

namespace mxpool::python {
namespace {

using Values = std::shared_ptr<const DenseArray>;

template <typename Managed>
constexpr const char* kCapsuleName =
    std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";

template <typename Managed>
nb::object MakeCapsule(Managed managed, const Values& values) {
  struct Loan {
    Managed managed;
    Values values;
    Dims dims;
    Dims strides;
  };
  const Shape& shape = values->shape();
  auto loan = std::make_unique<Loan>(Loan{managed, values, {}, shape.Strides()});
  loan->dims.append(shape.begin(), shape.end());
  DLTensor& tensor = loan->managed.dl_tensor;
  tensor.data = values->data();
  tensor.device = ToDlpack(values->context());
  tensor.ndim = shape.rank();
  tensor.dtype = ToDlpack(values->dtype());
  tensor.shape = loan->dims.begin();
  tensor.strides = loan->strides.begin();
  loan->managed.manager_ctx = loan.get();
  loan->managed.deleter = [](Managed* self) { delete static_cast<Loan*>(self->manager_ctx); };

  PyObject* capsule = PyCapsule_New(&loan->managed, kCapsuleName<Managed>, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kCapsuleName<Managed>) == 0)
      return;  // a consumer took it and renamed it
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, kCapsuleName<Managed>));
    unused->deleter(unused);
  });
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = loan.release();
  return nb::steal(capsule);
}

// Read-only host memory lies outside the budget, and so does its copy.
Values CopyOf(const NDArray& array, const char* origin) {
  if (!array.is_read_only() || array.context().is_gpu())
    return CopyTo(array, array.context(), array.dtype(), origin).Export();
  const ArrayLabel label(array.shape(), array.dtype(), origin, false);
  const size_t bytes = array.shape().size() * SizeOf(array.dtype());
  Pool::AdmitOutsideBudget(bytes, label);
  const std::shared_ptr<std::byte> memory = AllocateHostBytes(std::max<size_t>(bytes, 1));
  ReadInto(array.Snapshot(), memory.get());
  return std::make_shared<DenseArray>(DenseArray::Borrow(
      array.context(), array.shape(), array.dtype(), memory.get(), memory, false));
}

// Some consumers ignore the read-only flag, so read-only memory is lent only if the consumer
// forbids a copy. `is_copy` says that the caller made the array for this export.
nb::object Export(NDArray& array, bool versioned, std::optional<bool> copy, bool is_copy) {
  const bool read_only = array.is_read_only();
  if (copy == false && array.is_lazy_part())
    throw nb::buffer_error("a part of a lazy array has no memory to share; materialize() it");
  if (copy == false && read_only && !versioned)
    throw nb::buffer_error("the array is read-only, which DLPack before version 1 cannot say");
  const bool copies = !is_copy && copy.value_or(read_only || array.is_lazy_part());
  const Values values = [&] {
    const ReleaseGil release;
    return copies ? CopyOf(array, "a DLPack export") : array.Export();
  }();
  if (!versioned) return MakeCapsule(DLManagedTensor{}, values);
  DLManagedTensorVersioned managed{};
  managed.version = {1, 0};
  if (read_only && copy != true) managed.flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
  if (copies || is_copy) managed.flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  return MakeCapsule(managed, values);
}

nb::object ExportForMxnet(NDArray& array) {
  constexpr uintptr_t kOneDnnAlignment = 64;
  Values values;
  {
    const ReleaseGil release;
    if (!array.is_read_only() && !array.is_lazy_part()) values = array.Export();
    if (values == nullptr || AddressOf(values->data()) % kOneDnnAlignment != 0)
      values = CopyOf(array, "unwrap");
  }
  return MakeCapsule(DLManagedTensor{}, values);
}

}  // namespace

nb::object CapsuleOf(const DenseArray& values) {
  return MakeCapsule(DLManagedTensor{}, std::make_shared<DenseArray>(values));
}

void BindCapsules(nb::module_& module) {
  module.def("export", Export, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("export_for_mxnet", ExportForMxnet);
  Bind(module, "make_writable", [](NDArray& array) {
    if (array.is_read_only()) array.Modify(false, [](const DenseArray&) {});
  });
}

}  // namespace mxpool::python
