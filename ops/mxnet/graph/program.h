#pragma once

#include "ops/mxnet/graph/symbol.h"

namespace mxpool {

// One line for each kind of operator that cannot run, with the names of its nodes.
MXPOOL_API Names ProblemsIn(const Symbol& symbol, Reach reach);

// The end of an error's message, with a description of each input that the node reads.
std::string Whereabouts(const Node& node, const Names& descriptions);

// The part of a graph that its outputs need, ready to be run on batch after batch.
class MXPOOL_API Program {
 public:
  // Throws if some of the graph's operators cannot run, naming them all. `ids` is as in Dialect.
  // For training, pass Reach::kEverything, which makes the labels inputs too.
  explicit Program(const Symbol& symbol, std::optional<IdMode> ids = {},
                   Reach reach = Reach::kWhatIsRead);

  const Names& inputs() const { return inputs_; }

  // Takes an array for each of inputs(). The outputs are as lazy as their operators.
  Arrays Run(const Arrays& values) const;

 private:
  // Values are numbered: the inputs first, then each step's outputs.
  struct Step {
    std::shared_ptr<const Node> node;
    std::vector<size_t> reads;
    size_t first_output;
  };

  Dialect dialect_;
  Names inputs_;
  std::vector<std::shared_ptr<const Node>> variables_;  // one for each input
  std::vector<Step> steps_;
  std::vector<size_t> outputs_;
  std::vector<size_t> last_reader_;  // of each value; past the steps for an output
};

}  // namespace mxpool
