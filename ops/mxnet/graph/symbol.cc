#include "ops/mxnet/graph/symbol.h"

#include <unordered_set>
#include <utility>

namespace mxpool {
namespace {

// The annotations that MXNet also takes without their underscores.
constexpr std::string_view kShortAnnotations[] = {
    "ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope"};

Attributes WithFullAnnotations(Attributes attributes) {
  for (const std::string_view key : kShortAnnotations) {
    if (const auto given = attributes.extract(std::string(key)))
      attributes.emplace(StrCat("__", key, "__"), given.mapped());
  }
  return attributes;
}

// A variable for an input that was left out. It inherits the node's annotations.
Output MadeFor(const Node& node, const std::string& input) {
  Attributes attributes;
  for (const auto& attribute : node.attributes) {
    if (IsAnnotation(attribute.first)) attributes.insert(attribute);
  }
  if (const auto own = node.op->initializers.find(input); own != node.op->initializers.end())
    attributes.emplace("__init__", own->second);
  return Variable(node.name + "_" + input, attributes)[0];
}

// Fills in the variables that were left out, or says why the inputs do not suit the operator.
void ConnectInputs(Node& node, const Call& call, const std::vector<std::optional<Output>>& given) {
  const Names& declared = node.op->inputs;
  if (call.num_inputs == Call::kAnyNumber) {
    if (given.empty()) throw InvalidArgument(node.op_name + ": it takes at least one input");
    return;
  }
  if (given.size() > declared.size()) {
    throw InvalidArgument(
        StrCat(node.op_name, ": it takes the inputs ", Join(declared), ", but got ", given.size()));
  }
  for (auto i = static_cast<size_t>(call.num_inputs); i < given.size(); ++i) {
    if (given[i] && node.op->RoleOf(i) == Role::kSelector) {
      throw InvalidArgument(StrCat(node.op_name, ": ", declared[i], " has no effect without use_",
                                   declared[i], "=True"));
    }
  }
  node.inputs.clear();
  for (size_t i = 0; i < static_cast<size_t>(call.num_inputs); ++i) {
    const bool is_given = i < given.size() && given[i];
    node.inputs.push_back(is_given ? *given[i] : MadeFor(node, declared[i]));
  }
}

}  // namespace

std::string Output::Name() const {
  if (node->is_variable()) return node->name;
  return node->name + "_output" + (node->num_outputs > 1 ? std::to_string(index) : "");
}

// A loop, because recursion over a deep graph would overflow the stack.
Node::~Node() {
  std::vector<Output> dying = std::move(inputs);
  while (!dying.empty()) {
    const std::shared_ptr<const Node> node = std::move(dying.back().node);
    dying.pop_back();
    if (node.use_count() > 1) continue;
    for (Output& input : const_cast<Node&>(*node).inputs) dying.push_back(std::move(input));
    const_cast<Node&>(*node).inputs.clear();
  }
}

DType Node::ReadAs(DType given) const {
  if (given != DType::kBool) return given;
  const auto stated = attributes.find("__dtype__");
  const bool is_bool =
      stated != attributes.end() && stated->second == StrCat(static_cast<int>(given));
  return is_bool ? given : DType::kFloat32;
}

Symbol Variable(const std::string& name, const Attributes& attributes) {
  auto node = std::make_shared<Node>();
  node->name = name;
  node->attributes = WithFullAnnotations(attributes);
  return {{node, 0}};
}

Attributes TakeAnnotationsOf(const std::string& input, Attributes& attributes) {
  Attributes taken;
  for (const std::string_view key : kShortAnnotations) {
    if (const auto given = attributes.extract(StrCat(input, '_', key)))
      taken[std::string(key)] = given.mapped();
  }
  return taken;
}

Attributes WithStrayAnnotations(const Attributes& attributes) {
  Attributes marked;
  for (const auto& attribute : attributes) {
    const std::string& key = attribute.first;
    const bool is_stray =
        std::any_of(std::begin(kShortAnnotations), std::end(kShortAnnotations),
                    [&](std::string_view name) { return EndsWith(key, StrCat('_', name)); });
    marked[is_stray ? StrCat("__", key, "__") : key] = attribute.second;
  }
  return marked;
}

std::shared_ptr<const Node> MakeNode(const std::string& op_name, const std::string& name,
                                     const Attributes& attributes,
                                     const std::vector<std::optional<Output>>& inputs,
                                     int64_t outputs_used) {
  auto node = std::make_shared<Node>();
  node->op_name = op_name;
  node->name = name;
  node->attributes = WithFullAnnotations(attributes);
  node->num_outputs = outputs_used;
  for (const std::optional<Output>& input : inputs) {
    if (input) node->inputs.push_back(*input);
  }
  node->op = Operator::Find(op_name);
  try {
    if (node->op == nullptr) throw InvalidArgument(Excerpt(op_name));
    Call call = node->op->Configure(node->attributes);
    if (outputs_used > call.num_outputs) {
      throw InvalidArgument(StrCat(op_name, ": its output ", outputs_used - 1));
    }
    ConnectInputs(*node, call, inputs);
    node->num_outputs = call.num_outputs;
    node->call = std::move(call);
  } catch (const InvalidArgument& error) {
    node->problem = error.what();
  }
  for (const Output& input : node->inputs)
    node->depth = std::max(node->depth, input.node->depth + 1);
  if (node->depth > Node::kMaxDepth) {
    throw InvalidArgument(
        StrCat("the graph is deeper than the limit of ", Node::kMaxDepth, " nodes"));
  }
  return node;
}

Symbol ApplyOperator(const std::string& op_name, const std::string& name,
                     const Attributes& attributes,
                     const std::vector<std::optional<Output>>& inputs) {
  const std::shared_ptr<const Node> node = MakeNode(op_name, name, attributes, inputs, 1);
  if (!node->call) throw InvalidArgument(node->problem);
  Symbol symbol;
  for (int64_t i = 0; i < node->num_outputs; ++i) symbol.push_back({node, i});
  return symbol;
}

std::vector<std::shared_ptr<const Node>> NodesOf(const Symbol& symbol, Reach reach) {
  std::vector<std::shared_ptr<const Node>> order;
  std::unordered_set<const Node*> seen;
  std::vector<std::pair<std::shared_ptr<const Node>, size_t>> path;  // with the next input to visit
  for (const Output& head : symbol) {
    if (seen.insert(head.node.get()).second) path.emplace_back(head.node, 0);
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next == (reach == Reach::kEverything ? node->inputs.size() : node->num_inputs_read())) {
        order.push_back(std::move(node));
        path.pop_back();
      } else if (const std::shared_ptr<const Node>& input = node->inputs[next++].node;
                 seen.insert(input.get()).second) {
        path.emplace_back(input, 0);
      }
    }
  }
  return order;
}

Names ListVariables(const Symbol& symbol, bool states) {
  const std::vector<std::shared_ptr<const Node>> nodes = NodesOf(symbol);
  std::unordered_set<const Node*> are_states;
  for (const auto& node : nodes) {
    for (size_t i = 0; node->call && i < node->inputs.size(); ++i) {
      if (node->op->RoleOf(i) == Role::kState) are_states.insert(node->inputs[i].node.get());
    }
  }
  Names names;
  for (const auto& node : nodes) {
    if (node->is_variable() && (are_states.count(node.get()) > 0) == states)
      names.push_back(node->name);
  }
  return names;
}

}  // namespace mxpool
