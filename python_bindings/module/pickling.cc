// Takes arrays apart into plain data, and puts them together again. An expression passes between
// Python and C++ as a lazy Array.
#include <unordered_map>

#include "ops/engine/array/ndarray.h"
#include "ops/engine/expr/dag.h"
#include "ops/engine/expr/stored.h"
#include "python_bindings/module/bindings.h"

namespace mxpool::python {
namespace {

// (the array, None), or for a mapped one (the array, (path, fingerprint, offset)).
nb::tuple DescribeStored(const DenseArray& array) {
  const MappedFile* file = array.buffer()->file();
  if (file == nullptr) return nb::make_tuple(NDArray::Of(array), nb::none());
  const nb::bytes path(file->path().data(), file->path().size());
  return nb::make_tuple(NDArray::Of(array),
                        nb::make_tuple(path, file->Fingerprint(), array.data() - file->data()));
}

nb::list TakeApart(const NDArray& array) {
  std::unordered_map<const Expr*, size_t> numbers;
  nb::list steps;
  for (const ExprPtr& expr : InputsFirst(array.Snapshot())) {
    numbers.emplace(expr.get(), numbers.size());
    if (const DenseArray* stored = StoredArray(*expr)) {
      steps.append(DescribeStored(*stored));
      continue;
    }
    std::vector<size_t> inputs;
    for (const ExprPtr& input : expr->inputs()) inputs.push_back(numbers.at(input.get()));

    steps.append(nb::make_tuple(expr->kind().name(), expr->context(),
                                std::vector<int64_t>(expr->shape().begin(), expr->shape().end()),
                                expr->dtype(), expr->SettingsAsNumbers(), inputs));
  }
  return steps;
}

NDArray PutTogether(const std::string& kind, Context context, const std::vector<int64_t>& shape,
                    DType dtype, const std::vector<int64_t>& numbers,
                    const std::vector<NDArray>& inputs, StorageType stype) {
  if (!DTypeNumbered(static_cast<int>(dtype)))
    throw InvalidArgument(
        StrCat("dtype ", static_cast<int>(dtype), " needs a later version of mxpool"));
  NodeSpec node{context, Shape(shape), dtype, {}};
  for (const NDArray& input : inputs) node.inputs.push_back(input.Snapshot());
  return NDArray(Kind::Find(kind).Load(node, numbers), stype);
}

}  // namespace

void BindPickling(nb::module_& module) {
  module.def("take_apart", TakeApart);
  Bind(module, "put_together", PutTogether);
}

}  // namespace mxpool::python
