#include "ops/mxnet/graph/inference.h"

#include <algorithm>
#include <unordered_map>

#include "ops/engine/expr/placeholder.h"
#include "ops/mxnet/graph/program.h"
#include "ops/mxnet/graph/usage.h"

namespace mxpool {
namespace {

// Dimensions that are not known are tried at both lengths, and a result's dimension is known if it
// is the same both times. The second divides evenly in many ways.
constexpr int64_t kStandIns[] = {1, 5040};
// The dtype of placeholders when only shapes are inferred. Every operator accepts it.
constexpr DType kAnyType = DType::kFloat64;

bool IsParameter(Role role) {
  return role == Role::kWeight || role == Role::kState || role == Role::kLabel;
}

class Inference {
 public:
  Inference(const Symbol& symbol, Reach reach) : symbol_(symbol), reach_(reach) {
    for (const std::shared_ptr<const Node>& node : NodesOf(symbol, reach)) {
      if (node->is_variable()) {
        const auto [named, is_new] = variables_.emplace(node->name, values_.size());
        const Annotations stated = AnnotationsOf(*node);
        if (is_new) values_.push_back({stated.shape, stated.dtype});
        first_value_[node.get()] = named->second;
        continue;
      }
      first_value_[node.get()] = values_.size();
      values_.resize(values_.size() + node->num_outputs);
      if (node->call) steps_.push_back(node.get());
    }
  }

  void Give(const ByName<PartialShape>& shapes, const ByName<DType>& dtypes) {
    for (const auto& [name, number] : variables_) {
      Value& value = values_[number];
      if (const auto given = dtypes.find(name); given != dtypes.end()) value.dtype = given->second;
      if (const auto given = shapes.find(name); given != shapes.end()) value.shape = given->second;
    }
  }

  void ForgetShapes() {
    for (Value& value : values_) value.shape.reset();
  }

  void SolveTypes(bool fills_in) {
    Settle([&](const Node& node) { PassTypes(node, false); });
    if (!fills_in) return;
    Settle([&](const Node& node) { PassTypes(node, true); });
    for (const auto& variable : variables_) Learn(values_[variable.second].dtype, DType::kFloat32);
  }

  void CheckTypes() {
    Settle([&](const Node& node) {
      if (node.op->type_rule) return;
      std::optional<DType> first;
      for (size_t i = 0; i < NumInputs(node); ++i) {
        const std::optional<DType>& dtype = In(node, i).dtype;
        const Role role = node.op->RoleOf(i);
        if (!dtype || HasOwnType(role) || IsParameter(role)) continue;
        RequireSameDType(first.value_or(*dtype), *dtype);
        first = dtype;
      }
    });
  }

  // With `uses_types`, operators see the dtypes of SolveTypes, and check them.
  void SolveShapes(bool uses_types) {
    uses_types_ = uses_types;
    Settle([&](const Node& node) {
      PassShapes(node);
      if (node.op->keeps_shape) ShareShape(node);
    });
  }

  Inferred<PartialShape> shapes() { return Collect(&Value::shape); }
  Inferred<DType> dtypes() { return Collect(&Value::dtype); }

 private:
  struct Value {
    std::optional<PartialShape> shape;
    std::optional<DType> dtype;
  };

  Value& Out(const Node& node, size_t number) { return values_[first_value_.at(&node) + number]; }
  Value& In(const Node& node, size_t number) {
    return Out(*node.inputs[number].node, node.inputs[number].index);
  }
  size_t NumInputs(const Node& node) const {
    return reach_ == Reach::kEverything ? node.inputs.size() : node.num_inputs_read();
  }

  // Visits the nodes forwards and backwards in turn, until a pass learns nothing.
  template <typename Visit>
  void Settle(const Visit& visit) {
    std::vector<const Node*> order = steps_;
    do {
      has_learnt_ = false;
      for (const Node* node : order) {
        try {
          visit(*node);
        } catch (const InvalidArgument& error) {
          throw InvalidArgument(Explained(*node, error.what()));
        } catch (const OutOfRange& error) {
          throw OutOfRange(Explained(*node, error.what()));
        }
      }
      std::reverse(order.begin(), order.end());
    } while (has_learnt_);
  }

  std::string Explained(const Node& node, const std::string& error) {
    Names inputs;
    for (size_t i = 0; i < node.num_inputs_read(); ++i) {
      const Value& value = In(node, i);
      inputs.push_back((value.shape ? ' ' + FormatPartial(*value.shape) : "") +
                       (value.dtype ? StrCat(' ', *value.dtype) : ""));
    }
    const std::string prefix = node.op->name + ": ";
    return (StartsWith(error, prefix) ? error : prefix + error) + Whereabouts(node, inputs);
  }

  void Learn(std::optional<DType>& slot, std::optional<DType> dtype) {
    if (slot || !dtype) return;
    slot = dtype;
    has_learnt_ = true;
  }

  void Learn(std::optional<PartialShape>& slot, const std::optional<PartialShape>& shape) {
    if (!shape) return;
    const std::optional<PartialShape> merged = slot ? Merged(*slot, *shape) : shape;
    if (!merged) {
      throw InvalidArgument(StrCat("one value would have both the shapes ", FormatPartial(*slot),
                                   " and ", FormatPartial(*shape)));
    }
    has_learnt_ |= merged != slot;
    slot = merged;
  }

  // A dtype that the entry's rule leaves open becomes that of the first input whose role has no
  // dtype of its own.
  void PassTypes(const Node& node, bool fills_in) {
    const Operator& op = *node.op;
    DTypes known{{}, std::vector<std::optional<DType>>(node.num_outputs)};
    for (size_t i = 0; i < NumInputs(node); ++i) known.in.push_back(In(node, i).dtype);
    std::optional<DType> common = op.type_rule ? std::nullopt : Out(node, 0).dtype;
    for (size_t i = known.in.size(); i-- > 0;) {
      if (known.in[i] && !HasOwnType(op.RoleOf(i)) && op.RoleOf(i) != Role::kLabel)
        common = known.in[i];
    }
    if (op.type_rule) op.type_rule(*node.call, known);
    for (size_t i = 0; i < known.in.size(); ++i) {
      if (!HasOwnType(op.RoleOf(i)) && !common) common = known.in[i];
    }
    if (fills_in && !common) common = DType::kFloat32;
    for (size_t i = 0; i < known.in.size(); ++i) {
      Learn(In(node, i).dtype, known.in[i] || HasOwnType(op.RoleOf(i)) ? known.in[i] : common);
    }
    for (size_t i = 0; i < known.out.size(); ++i)
      Learn(Out(node, i).dtype, known.out[i] ? known.out[i] : common);
  }

  void PassShapes(const Node& node) {
    bool guesses = false;
    for (size_t i = 0; i < NumInputs(node); ++i) {
      const std::optional<PartialShape>& shape = In(node, i).shape;
      guesses |= shape && !IsComplete(*shape) && !IsParameter(node.op->RoleOf(i));
    }
    Shapes first;
    Shapes second;
    try {
      first = ShapesWith(node, kStandIns[0]);
      second = guesses ? ShapesWith(node, kStandIns[1]) : first;
    } catch (const Error&) {
      if (!guesses) throw;
      return;  // the real lengths may suit the operator
    }
    const auto agreed = [](const std::optional<Shape>& a, const std::optional<Shape>& b) {
      return a && b ? Common(*a, *b) : std::nullopt;
    };
    for (size_t i = 0; i < first.in.size(); ++i)
      Learn(In(node, i).shape, agreed(first.in[i], second.in[i]));
    for (size_t i = 0; i < first.out.size(); ++i)
      Learn(Out(node, i).shape, agreed(first.out[i], second.out[i]));
  }

  // A parameter that is known only in part is left for the entry's rule to fill in.
  Shapes ShapesWith(const Node& node, int64_t stand_in) {
    Shapes known{std::vector<std::optional<Shape>>(NumInputs(node)),
                 std::vector<std::optional<Shape>>(node.num_outputs)};
    for (size_t i = 0; i < known.in.size(); ++i) {
      const std::optional<PartialShape>& shape = In(node, i).shape;
      if (shape && (IsComplete(*shape) || !IsParameter(node.op->RoleOf(i))))
        known.in[i] = Completed(*shape, stand_in);
    }
    if (node.op->shape_rule) node.op->shape_rule(*node.call, known);
    if (known.out[0]) return known;
    Arrays placeholders;
    for (size_t i = 0; i < node.num_inputs_read(); ++i) {
      const std::optional<Shape>& shape = known.in[i];
      if (!shape) return known;
      const std::optional<DType> dtype = uses_types_ ? In(node, i).dtype : std::nullopt;
      placeholders.emplace_back(Placeholder(*shape, dtype.value_or(kAnyType)));
    }
    const Arrays results = node.op->Run(*node.call, placeholders, {true});
    for (size_t i = 0; i < results.size(); ++i) known.out[i] = results[i].shape();
    return known;
  }

  void ShareShape(const Node& node) {
    for (size_t i = 0; i < node.num_inputs_read(); ++i)
      Learn(Out(node, 0).shape, In(node, i).shape);
    for (size_t i = 0; i < node.num_inputs_read(); ++i)
      Learn(In(node, i).shape, Out(node, 0).shape);
  }

  template <typename T>
  Inferred<T> Collect(std::optional<T> Value::* part) {
    Inferred<T> found;
    for (const auto& [name, number] : variables_) found.variables[name] = values_[number].*part;
    for (const Output& head : symbol_) found.outputs.push_back(Out(*head.node, head.index).*part);
    return found;
  }

  const Symbol& symbol_;
  Reach reach_;
  std::vector<const Node*> steps_;
  std::vector<Value> values_;
  std::unordered_map<const Node*, size_t> first_value_;
  ByName<size_t> variables_;  // variables with the same name are one value
  bool uses_types_ = false;
  bool has_learnt_ = false;
};

}  // namespace

Inferred<PartialShape> InferShapes(const Symbol& symbol, const ByName<PartialShape>& given,
                                   Reach reach) {
  Inference inference(symbol, reach);
  inference.Give(given, {});
  inference.SolveShapes(false);
  return inference.shapes();
}

Inferred<DType> InferTypes(const Symbol& symbol, const ByName<DType>& given, bool fills_in) {
  Inference inference(symbol, Reach::kEverything);
  inference.Give({}, given);
  inference.SolveTypes(fills_in);
  inference.CheckTypes();
  return inference.dtypes();
}

std::pair<Inferred<PartialShape>, Inferred<DType>> InferRun(const Symbol& symbol,
                                                            const ByName<PartialShape>& shapes,
                                                            ByName<DType> dtypes) {
  for (const auto& node : NodesOf(symbol)) {
    const auto given = node->is_variable() ? dtypes.find(node->name) : dtypes.end();
    if (given != dtypes.end()) given->second = node->ReadAs(given->second);
  }
  Inference inference(symbol, Reach::kWhatIsRead);
  inference.ForgetShapes();  // a run ignores annotated shapes
  inference.Give(shapes, dtypes);
  inference.SolveTypes(true);
  inference.SolveShapes(true);
  return {inference.shapes(), inference.dtypes()};
}

}  // namespace mxpool
