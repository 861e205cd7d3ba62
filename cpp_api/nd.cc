#include "mxpool/nd.h"

#include "ops/engine/read/consumers.h"
#include "ops/families/convert/functions.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/files/array_files.h"
#include "ops/families/sparse/row_sparse.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool::nd {

Array::Array(const NDArray& array) : array_(std::make_shared<NDArray>(array)) {}

Array::Array(const void* values, size_t count, DType dtype, const std::vector<int64_t>& shape,
             Context context) {
  const Shape checked(shape);
  if (count != static_cast<size_t>(checked.size())) {
    throw InvalidArgument(
        StrCat("there are ", count, " values, but shape ", checked, " has ", checked.size()));
  }
  const DenseArray stored(context, checked, dtype, "nd::Array");
  if (count > 0) ComputeStream(context).Upload(stored.data(), values, stored.bytes());
  *this = NDArray(stored);
}

Array Array::RowSparse(const Array& rows, const Array& row_ids, const std::vector<int64_t>& shape,
                       Context context) {
  const ExprPtr values = rows->Snapshot();
  return values->context() == context ? ShareRowSparse(Shape(shape), values, row_ids)
                                      : MakeRowSparse(Shape(shape), values, row_ids, context);
}

std::vector<int64_t> Array::shape() const { return array_->shape(); }

DType Array::dtype() const { return array_->dtype(); }
StorageType Array::stype() const { return array_->stype(); }
Context Array::context() const { return array_->context(); }

Array Array::CopyTo(Context context) const { return Copy(*this, context, dtype()); }

size_t Array::CountIfTheyFit(size_t element_bytes) const {
  static constexpr NamedOwner kOwner("the result of ToVector");
  const size_t count = array_->shape().size();
  Pool::AdmitOutsideBudget(count * element_bytes, kOwner);
  return count;
}

void Array::ReadAs(DType dtype, void* out) const {
  ReadInto(Cast(array_->Snapshot(), dtype), static_cast<std::byte*>(out));
}

std::vector<Array> Invoke(const std::string& name, const std::vector<Array>& inputs,
                          const std::map<std::string, std::string>& settings) {
  const Operator* op = Operator::Find(name);
  if (op == nullptr) throw Unsupported(StrCat("there is no operator '", Excerpt(name), "'"));
  const Arrays results = op->Run(op->Configure(settings), {inputs.begin(), inputs.end()}, {});
  return {results.begin(), results.end()};
}

std::map<std::string, Array> Load(const std::string& path) {
  const NamedArrays loaded = LoadParams(path, {});
  std::map<std::string, Array> arrays;
  for (size_t i = 0; i < loaded.arrays.size(); ++i) {
    arrays.insert_or_assign(loaded.names.empty() ? std::to_string(i) : loaded.names[i],
                            loaded.arrays[i]);
  }
  return arrays;
}

}  // namespace mxpool::nd
