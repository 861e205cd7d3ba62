// Values that cross between mxpool and NumPy, or any library that speaks DLPack.
#include <nanobind/ndarray.h>

#include "ops/engine/array/ndarray.h"
#include "ops/engine/read/chunk_reader.h"
#include "ops/engine/read/consumers.h"
#include "python_bindings/module/bindings.h"
#include "python_bindings/module/dlpack_types.h"
#include "storage/device/host/host_memory.h"

namespace mxpool::python {
namespace {

nb::dlpack::dtype ForNanobind(DType dtype) {
  return {ToDlpack(dtype).code, ToDlpack(dtype).bits, 1};
}

DType FromDlpack(nb::dlpack::dtype dtype) {
  for (const DTypeRow& row : kDTypeTable) {
    if (ForNanobind(row.dtype) == dtype) return row.dtype;
  }
  throw InvalidArgument(StrCat("DLPack type code ", int{dtype.code}, " with ", int{dtype.bits},
                               " bits is not one of mxpool's dtypes"));
}

Context ContextOf(int device_type, int device_id) {
  if (device_type == kDLCUDA) return Context::Gpu(device_id);
  if (device_type == kDLCPU || device_type == kDLCUDAHost) return Context::Cpu();
  throw InvalidArgument(
      StrCat("DLPack device type ", device_type, " is neither the host nor a CUDA GPU"));
}

template <typename Tensor>
NDArray BorrowTensor(const Tensor& tensor, std::optional<DType> dtype) {
  const Shape shape(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim());
  const Dims strides = shape.Strides();
  for (int axis = 0; axis < shape.rank() && shape.size() > 0; ++axis) {
    if (shape[axis] > 1 && tensor.stride(axis) != strides[axis]) {
      throw InvalidArgument(StrCat(
          "only C-contiguous memory can be shared, and this array of shape ", shape,
          " has strides ", FormatTuple(tensor.stride_ptr(), tensor.stride_ptr() + tensor.ndim()),
          "; make it contiguous first"));
    }
  }
  const Context context = ContextOf(tensor.device_type(), tensor.device_id());
  if (context.is_gpu()) {
    const ReleaseGil release;
    Device::Get(context).Synchronize();  // some stream may still be writing the values
  }
  return NDArray(DenseArray::Borrow(context, shape, dtype ? *dtype : FromDlpack(tensor.dtype()),
                                    const_cast<void*>(static_cast<const void*>(tensor.data())),
                                    ReleasedWithGil(std::make_shared<Tensor>(tensor)),
                                    Tensor::ReadOnly));
}

// `dtype` reads the bits as another dtype of the same size, for one that NumPy cannot export.
NDArray Borrow(nb::handle source, std::optional<DType> dtype) {
  if (nb::ndarray<> tensor; nb::try_cast(source, tensor, false)) return BorrowTensor(tensor, dtype);
  if (nb::ndarray<nb::ro> tensor; nb::try_cast(source, tensor, false))
    return BorrowTensor(tensor, dtype);
  throw InvalidArgument(StrCat("cannot share the memory of this ", Py_TYPE(source.ptr())->tp_name,
                               ": it is no DLPack tensor, or a capsule that was used already"));
}

// Host memory as a NumPy array. It has the bits of a dtype that NumPy lacks as unsigned integers.
nb::object Lend(std::shared_ptr<const void> owner, void* data, const Shape& shape, DType dtype) {
  using Owner = std::shared_ptr<const void>;
  const nb::capsule keeper(new Owner(std::move(owner)),
                           [](void* kept) noexcept { delete static_cast<Owner*>(kept); });
  const std::vector<size_t> dims(shape.begin(), shape.end());
  nb::dlpack::dtype own = ForNanobind(dtype);
  if (*RowOf(dtype).npy == '\0') own.code = kDLUInt;
  return nb::ndarray<nb::numpy>(data, dims.size(), dims.data(), keeper, nullptr, own, kDLCPU, 0)
      .cast();
}

nb::object ToNumpy(const NDArray& array) {
  std::shared_ptr<std::byte> values;
  {
    const ReleaseGil release;
    const ExprPtr expr = array.Snapshot();
    const size_t bytes = array.shape().size() * SizeOf(array.dtype());
    Pool::AdmitOutsideBudget(bytes, ArrayLabel(array.shape(), array.dtype(), "asnumpy", true));
    values = AllocateHostBytes(std::max<size_t>(bytes, 1));
    ReadInto(expr, values.get());
  }
  return Lend(values, values.get(), array.shape(), array.dtype());
}

// NumPy's view of an array that is stored on the host.
nb::object View(NDArray& array) {
  CHECK(!array.context().is_gpu() && !array.is_read_only());
  const std::shared_ptr<const DenseArray> values = array.Export();
  return Lend(values, values->data(), values->shape(), values->dtype());
}

// The Python package wraps this in a generator, which keeps two threads from stepping it at once.
class Chunks {
 public:
  explicit Chunks(const NDArray& array) : reader_(array.Snapshot()), dtype_(array.dtype()) {}

  nb::object Next() {
    const std::optional<Chunk> chunk = [&] {
      const ReleaseGil release;
      return reader_.Next();
    }();
    if (!chunk) return nb::none();
    nb::list index;
    for (const Axis& axis : chunk->region) {
      index.append(nb::steal(PySlice_New(nb::int_(axis.start).ptr(),
                                         nb::int_(axis.start + axis.count).ptr(), nullptr)));
    }
    return nb::make_tuple(nb::tuple(index),
                          Lend(chunk->values, chunk->values.get(), ShapeOf(chunk->region), dtype_));
  }

 private:
  ChunkReader reader_;
  DType dtype_;
};

}  // namespace

void BindInterop(nb::module_& module) {
  module.def("borrow", Borrow, nb::arg(), nb::arg("dtype") = nb::none());
  module.def("numpy_view", View);
  Bind(module, "working_bytes", [](int64_t count) {
    return NDArray(DenseArray(Context::Cpu(), Shape{count}, DType::kUint8,
                              "converting a list, a NumPy array or a SciPy matrix"));
  });
  Bind(module, "host_room", [] { return Pool::Get(Context::Cpu()).room(); });
  module.def("to_numpy", ToNumpy);
  nb::class_<Chunks>(module, "Chunks").def(nb::init<const NDArray&>()).def("next", &Chunks::Next);
}

}  // namespace mxpool::python
