#include "mxpool/nd.h"

#include "ops/engine/read/consumers.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/files/array_files.h"
#include "ops/families/sparse/row_sparse.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool::nd {

struct Array::State {
  NDArray array;
};

struct Access {
  static Array Wrap(const NDArray& array) {
    return Array(std::make_shared<const Array::State>(Array::State{array}));
  }
  static const NDArray& Unwrap(const Array& array) { return array.state_->array; }
};

Array::Array(const void* values, size_t count, DType dtype, const std::vector<int64_t>& shape,
             Context context) {
  const Shape checked(shape);
  if (count != static_cast<size_t>(checked.size())) {
    throw InvalidArgument(
        StrCat("there are ", count, " values, but shape ", checked, " has ", checked.size()));
  }
  const DenseArray stored(context, checked, dtype, "nd::Array");
  if (count > 0) ComputeStream(context).Upload(stored.data(), values, stored.bytes());
  *this = Access::Wrap(NDArray(stored));
}

Array Array::RowSparse(const Array& rows, const Array& row_ids, const std::vector<int64_t>& shape,
                       Context context) {
  const ExprPtr values = Access::Unwrap(rows).Snapshot();
  const NDArray& ids = Access::Unwrap(row_ids);
  return Access::Wrap(values->context() == context
                          ? ShareRowSparse(Shape(shape), values, ids)
                          : MakeRowSparse(Shape(shape), values, ids, context));
}

std::vector<int64_t> Array::shape() const {
  return {state_->array.shape().begin(), state_->array.shape().end()};
}

DType Array::dtype() const { return state_->array.dtype(); }
Context Array::context() const { return state_->array.context(); }

Array Array::CopyTo(Context context) const {
  return Access::Wrap(mxpool::CopyTo(state_->array, context, dtype(), "CopyTo"));
}

size_t Array::CountIfTheyFit(size_t element_bytes) const {
  static constexpr NamedOwner kOwner("the result of ToVector");
  const size_t count = state_->array.shape().size();
  Pool::AdmitOutsideBudget(count * element_bytes, kOwner);
  return count;
}

void Array::ReadAs(DType dtype, void* out) const {
  ReadInto(Cast(state_->array.Snapshot(), dtype), static_cast<std::byte*>(out));
}

std::vector<Array> Invoke(const std::string& name, const std::vector<Array>& inputs,
                          const std::map<std::string, std::string>& settings) {
  const Operator* op = Operator::Find(name);
  if (op == nullptr) throw Unsupported(StrCat("there is no operator '", Excerpt(name), "'"));
  Arrays arrays;
  for (const Array& input : inputs) arrays.push_back(Access::Unwrap(input));
  std::vector<Array> results;
  for (const NDArray& result : op->Run(op->Configure(settings), arrays)) {
    results.push_back(Access::Wrap(result));
  }
  return results;
}

std::map<std::string, Array> Load(const std::string& path) {
  const NamedArrays loaded = LoadParams(path, true);
  std::map<std::string, Array> arrays;
  for (size_t i = 0; i < loaded.arrays.size(); ++i) {
    arrays.insert_or_assign(loaded.names.empty() ? std::to_string(i) : loaded.names[i],
                            Access::Wrap(loaded.arrays[i]));
  }
  return arrays;
}

}  // namespace mxpool::nd
