#include "ops/mxnet/graph/program.h"

#include <map>
#include <unordered_map>

#include "mxpool/functions.h"
#include "ops/engine/array/mode.h"

namespace mxpool {
namespace {

constexpr size_t kMostNamed = 6;

std::string Abridged(Names names) {
  if (names.size() > kMostNamed) {
    const size_t more = names.size() - kMostNamed;
    names.resize(kMostNamed);
    names.push_back(StrCat("and ", more, " more"));
  }
  return Join(names);
}

Names Described(const Arrays& arrays) {
  Names descriptions;
  for (const NDArray& array : arrays)
    descriptions.push_back(StrCat(' ', array.shape(), ' ', array.dtype()));
  return descriptions;
}

}  // namespace

std::string Whereabouts(const Node& node, const Names& descriptions) {
  Names inputs;
  for (size_t i = 0; i < descriptions.size(); ++i)
    inputs.push_back(StrCat('\'', node.inputs[i].Name(), '\'', descriptions[i]));
  return StrCat(" (in node '", node.name, "', whose inputs are ", Abridged(inputs), ')');
}

Names ProblemsIn(const Symbol& symbol, Reach reach) {
  std::map<std::string, Names> nodes_with;
  for (const std::shared_ptr<const Node>& node : NodesOf(symbol, reach)) {
    if (!node->is_variable() && !node->call)
      nodes_with[node->problem].push_back("'" + Excerpt(node->name) + "'");
  }
  Names problems;
  for (const auto& [problem, nodes] : nodes_with) {
    problems.push_back(
        StrCat(problem, nodes.size() > 1 ? " (nodes " : " (node ", Abridged(nodes), ')'));
  }
  return problems;
}

Program::Program(const Symbol& symbol, std::optional<IdMode> ids, Reach reach)
    : dialect_{true, ids} {
  if (const Names problems = ProblemsIn(symbol, reach); !problems.empty()) {
    throw Unsupported(StrCat("the outputs need operators that are not supported: ", Join(problems),
                             ". Cut the graph before them with get_internals()"));
  }
  const std::vector<std::shared_ptr<const Node>> nodes = NodesOf(symbol, reach);
  std::unordered_map<const Node*, size_t> first_value;
  std::unordered_map<std::string, size_t> by_name;
  for (const auto& node : nodes) {
    if (!node->is_variable()) continue;
    const auto [entry, is_new] = by_name.emplace(node->name, inputs_.size());
    if (is_new) inputs_.push_back(variables_.emplace_back(node)->name);
    first_value[node.get()] = entry->second;
  }
  last_reader_.resize(inputs_.size());
  const auto read = [&](const Output& output) {
    const size_t value = first_value.at(output.node.get()) + output.index;
    last_reader_[value] = steps_.size();
    return value;
  };
  for (const auto& node : nodes) {
    if (node->is_variable()) continue;
    Step step{node, {}, last_reader_.size()};
    const size_t count =
        reach == Reach::kEverything ? node->inputs.size() : node->num_inputs_read();
    for (size_t i = 0; i < count; ++i) step.reads.push_back(read(node->inputs[i]));
    first_value[node.get()] = step.first_output;
    last_reader_.resize(step.first_output + node->num_outputs);
    steps_.push_back(std::move(step));
  }
  for (const Output& head : symbol) outputs_.push_back(read(head));
}

Arrays Program::Run(const Arrays& given) const {
  CHECK_EQ(given.size(), inputs_.size());
  std::vector<std::optional<NDArray>> values(last_reader_.size());
  for (size_t i = 0; i < given.size(); ++i) {
    const DType dtype = variables_[i]->ReadAs(given[i].dtype());
    values[i] = dtype == given[i].dtype() ? given[i] : NDArray(nd::AsType(given[i], dtype));
  }
  Arrays arrays;
  for (size_t number = 0; number < steps_.size(); ++number) {
    const Step& step = steps_[number];
    arrays.clear();
    for (const size_t value : step.reads) arrays.push_back(*values[value]);
    try {
      Arrays results = step.node->op->Run(*step.node->call, arrays, dialect_);
      std::move(results.begin(), results.end(), values.begin() + step.first_output);
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(error.what() + Whereabouts(*step.node, Described(arrays)));
    } catch (const OutOfRange& error) {
      throw OutOfRange(error.what() + Whereabouts(*step.node, Described(arrays)));
    }
    for (const size_t value : step.reads) {
      if (last_reader_[value] == number) values[value].reset();
    }
  }
  Arrays outputs;
  for (const size_t value : outputs_) {
    // An output that is also an input must not change when the input is refilled.
    const NDArray& array = *values[value];
    outputs.push_back(value < inputs_.size() ? NDArray(ValuesOf(array), array.stype()) : array);
    if (ThreadMode().is_recording) outputs.back().set_source(array.source());
  }
  return outputs;
}

}  // namespace mxpool
