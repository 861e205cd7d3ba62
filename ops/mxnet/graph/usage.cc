#include "ops/mxnet/graph/usage.h"

#include <algorithm>
#include <unordered_map>

namespace mxpool {
namespace {

template <typename T>
std::optional<T> Attribute(const Node& node, const char* key) {
  const auto found = node.attributes.find(key);
  T value{};
  if (found == node.attributes.end() || Parse(found->second, value) != nullptr) return std::nullopt;
  return value;
}

void AddUses(const Usage& from, Usage& to) {
  to.holds_ids |= from.holds_ids;
  to.holds_numbers |= from.holds_numbers;
  to.feeds_ids |= from.feeds_ids;
  to.id_limit = std::max(to.id_limit, from.id_limit);
}

Shapes ShapesOfInputs(const Node& node, const ByName<PartialShape>& shapes) {
  Shapes known;
  for (const Output& input : node.inputs) {
    const auto found = input.node->is_variable() ? shapes.find(input.node->name) : shapes.end();
    known.in.push_back(found != shapes.end() ? std::optional(Shape(found->second)) : std::nullopt);
  }
  return known;
}

// Returns 0 if the shapes are wrong. The shape check reports that error, with the node's name.
int64_t LengthBy(const Operator::LengthRule& rule, const Node& node,
                 const ByName<PartialShape>& shapes) {
  try {
    return node.call && rule ? rule(*node.call, ShapesOfInputs(node, shapes)) : 0;
  } catch (const Error&) {
    return 0;
  }
}

// `own` is how the node's outputs are used.
void AddUseAsInput(const Node& node, size_t number, const Usage& own,
                   const ByName<PartialShape>& shapes, Usage& use) {
  const Role role = node.call ? node.op->RoleOf(number) : Role::kData;
  use.has_dense_gradient |=
      role != Role::kWeight || !Attribute<bool>(node, "sparse_grad").value_or(false);
  if (role == Role::kTemplate) return;
  if (role == Role::kMoved) return AddUses(own, use);
  if (role == Role::kIds) {
    use.holds_ids = use.feeds_ids = true;
    use.id_limit = std::max(use.id_limit, LengthBy(node.op->id_limit, node, shapes));
    return;
  }
  use.holds_numbers = true;
  use.feeds_ids |= own.feeds_ids;
  if (role == Role::kWeight || role == Role::kState) {
    use.is_parameter |= node.inputs[number].node->name == node.name + "_" + node.op->inputs[number];
  } else if (number == 0 && node.call) {
    use.width = std::max(use.width, LengthBy(node.op->row_width, node, shapes));
  }
}

}  // namespace

Annotations AnnotationsOf(const Node& variable) {
  Annotations stated{{}, DTypeNumbered(Attribute<int64_t>(variable, "__dtype__").value_or(-1)), {}};
  const int64_t stype = Attribute<int64_t>(variable, "__storage_type__").value_or(-1);
  if (stype >= 0 && stype <= static_cast<int64_t>(StorageType::kCsr))
    stated.stype = static_cast<StorageType>(stype);
  PartialShape shape = Attribute<PartialShape>(variable, "__shape__").value_or(PartialShape{});
  for (int64_t& dim : shape) dim = dim > 0 ? dim : kUnknownDim;
  if (!shape.empty()) stated.shape = shape;
  return stated;
}

ByName<Usage> UsagesIn(const Symbol& symbol, const ByName<PartialShape>& shapes) {
  const std::vector<std::shared_ptr<const Node>> nodes = NodesOf(symbol);
  ByName<Usage> of_variables;
  std::unordered_map<const Node*, Usage> of_outputs;
  const auto usage_of = [&](const Node& node) -> Usage& {
    return node.is_variable() ? of_variables[node.name] : of_outputs[&node];
  };
  for (const Output& head : symbol)
    usage_of(*head.node).holds_numbers = usage_of(*head.node).has_dense_gradient = true;
  for (auto each = nodes.rbegin(); each != nodes.rend(); ++each) {
    const Node& node = **each;
    Usage& own = usage_of(node);
    if (node.is_variable()) own.stated = AnnotationsOf(node);
    for (size_t i = 0; i < node.inputs.size(); ++i)
      AddUseAsInput(node, i, own, shapes, usage_of(*node.inputs[i].node));
  }
  return of_variables;
}

bool NamesOtherFloats(const Symbol& symbol) {
  const std::vector<std::shared_ptr<const Node>> nodes = NodesOf(symbol);
  return std::any_of(nodes.begin(), nodes.end(), [](const std::shared_ptr<const Node>& node) {
    const std::optional<DType> dtype =
        node->is_variable() ? AnnotationsOf(*node).dtype : Attribute<DType>(*node, "dtype");
    return dtype && IsFloat(*dtype) && dtype != DType::kFloat32;
  });
}

}  // namespace mxpool
