// A graph of operators with no values in it. Nodes are immutable, and graphs share them.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ops/mxnet/registry/operator.h"

namespace mxpool {

struct Node;

struct Output {
  std::shared_ptr<const Node> node;
  int64_t index = 0;

  // "data" for a variable, else "fc_output" or "split_output2".
  MXPOOL_API std::string Name() const;
};

struct MXPOOL_API Node {
  static constexpr int kMaxDepth = 10'000;

  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  bool is_variable() const { return op_name.empty(); }
  // Labels count as inputs only while training.
  size_t num_inputs_read() const { return inputs.size() - (call && op->takes_label() ? 1 : 0); }
  // A variable reads a mask as MXNet's float32 one, unless it is declared bool.
  DType ReadAs(DType given) const;

  std::string op_name;
  std::string name;
  Attributes attributes;
  std::vector<Output> inputs;
  int64_t num_outputs = 1;
  int depth = 1;
  // A node whose operator cannot run is kept, with the reason in `problem`, since the graph may be
  // cut before that node.
  const Operator* op = nullptr;
  std::optional<Call> call;
  std::string problem;
};

using Symbol = std::vector<Output>;

MXPOOL_API Symbol Variable(const std::string& name, const Attributes& attributes);

// Removes from a node's attributes those for one of its inputs, which old graphs spell as in
// bias_lr_mult, and returns them as that input's own.
Attributes TakeAnnotationsOf(const std::string& input, Attributes& attributes);
// Marks as annotations those that are left. A scope gave them to nodes that have no such input.
Attributes WithStrayAnnotations(const Attributes& attributes);

// Inputs that are left out become variables named after the node. Throws if the operator cannot
// run.
MXPOOL_API Symbol ApplyOperator(const std::string& op_name, const std::string& name,
                                const Attributes& attributes,
                                const std::vector<std::optional<Output>>& inputs);
// Like ApplyOperator, but a node that cannot run is kept, and then has `outputs_used` outputs.
std::shared_ptr<const Node> MakeNode(const std::string& op_name, const std::string& name,
                                     const Attributes& attributes,
                                     const std::vector<std::optional<Output>>& inputs,
                                     int64_t outputs_used);

// NodesOf lists each node under the outputs once, after its inputs, in MXNet's order.
enum class Reach { kEverything, kWhatIsRead };
MXPOOL_API std::vector<std::shared_ptr<const Node>> NodesOf(const Symbol& symbol,
                                                            Reach reach = Reach::kEverything);

// The names of the auxiliary states if `states` is true, and otherwise of the other variables.
MXPOOL_API Names ListVariables(const Symbol& symbol, bool states);

}  // namespace mxpool
