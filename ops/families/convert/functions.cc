#include "ops/families/convert/functions.h"

#include "ops/families/autograd/define.h"
#include "ops/families/convert/convert_array.h"

namespace mxpool::nd {
namespace {

// Only floats pass a gradient on.
NDArray For(DType dtype, const Array& a) { return IsFloat(dtype) ? NDArray(a) : Detached(a); }

NDArray Unchanged(const Arrays& in) {
  return IsSparse(in[0]) ? Converted(in[0], in[0].dtype()) : NDArray::Result(ValuesOf(in[0]));
}

}  // namespace

Array AsType(const Array& a, DType dtype) {
  return Recorded("astype", {For(dtype, a)},
                  [=](const Arrays& in) { return Converted(in[0], dtype); });
}

Array AsStorage(const Array& a, StorageType stype) {
  if (a->is_abstract()) return a;
  return Recorded(
      "tostype", {a}, [=](const Arrays& in) { return ToStorageType(in[0], stype); }, PassOn);
}

Array AsSparse(const Array& a, StorageType stype, Context context, DType dtype) {
  return Recorded(
      "tostype", {a}, [=](const Arrays& in) { return ToSparse(in[0], stype, dtype, context); },
      PassOn);
}

Array DenseForm(const Array& a) { return IsSparse(a) ? AsStorage(a, StorageType::kDense) : a; }

Array Copy(const Array& a, Context context, DType dtype) {
  const auto copy = [=](const Arrays& in) {
    return CopyTo(in[0], context, dtype, "array or copy");
  };
  return Recorded("copy", {For(dtype, a)}, copy, PassOn);
}

Array Computed(const Array& a) {
  return Recorded("materialize", {a}, [](const Arrays& in) { return Materialized(in[0]); }, PassOn);
}

Array Identity(const Array& a) { return Recorded("identity", {a}, Unchanged); }

Array StopGradient(const Array& a) {
  return Recorded("stop_gradient", {a}, Unchanged, NoGradients);
}

Array SparsePart(const Array& a, size_t number) {
  const auto part = [=](const Arrays& in) {
    const ExprPtr values = SparseParts(in[0]).at(number);
    const DenseArray* stored = StoredArray(*values);
    return Materialized(stored != nullptr ? NDArray::Of(*stored) : NDArray(values));
  };
  return Recorded("the data of a sparse array", {number == 0 ? NDArray(a) : Detached(a)}, part,
                  [](const TapeEntry&, const Gradients&) -> Gradients {
                    throw Unsupported("use the sparse array itself");
                  });
}

void CheckWrite(const NDArray& target, const NDArray& value, bool is_whole) {
  if (!IsRecorded(target) && (is_whole || !IsRecorded(value))) return;
  throw Unsupported(
      "a write in place has no gradient, so it cannot be recorded. Write x = x + y or use where, "
      "or put the write under autograd.pause()");
}

void Overwrite(NDArray& target, const Array& values) {
  CheckWrite(target, values, true);
  const auto write = [&](const Arrays& in) {
    CopyInto(in[0], target);
    return target;
  };
  const Source source = Recorded("out", {values}, write, PassOn).source();
  if (IsRecorded(values)) target.set_source(source);
}

}  // namespace mxpool::nd
