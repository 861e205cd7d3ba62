#include "ops/mxnet/graph/symbol_json.h"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "storage/device/host/mapped_file.h"
#include "storage/io/first_bytes.h"

namespace mxpool {
namespace {

using Json = nlohmann::json;

constexpr int kMaxNesting = 32;
// The parser takes up to 100 bytes for each JSON value. This limit allows 50 values a node in a
// graph with the most nodes.
constexpr int64_t kMostValues = 5'000'000;
constexpr int64_t kMostOutputsInAll = 1'000'000;
constexpr int kVersionWritten = 10901;
constexpr int kVersionIfUnstated = 800;
constexpr int kFirstWithOptionalAxis = 905;

// Checks the limits before parsing, because the parser's own callback for this takes quadratic
// time.
void CheckSize(std::string_view text) {
  int depth = 0;
  int64_t values = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') quoted = !quoted;
    if (quoted && text[i] == '\\') ++i;
    if (quoted) continue;
    if ((text[i] == ',' || text[i] == '[' || text[i] == '{') && ++values > kMostValues) {
      throw InvalidArgument(StrCat("its JSON has more values than the limit of ", kMostValues));
    }
    if (text[i] == ']' || text[i] == '}') --depth;
    if ((text[i] == '[' || text[i] == '{') && ++depth > kMaxNesting) {
      throw InvalidArgument(StrCat("its JSON nests deeper than the limit of ", kMaxNesting));
    }
  }
}

Json ParseJson(std::string_view text) {
  if (text.size() > kMaxGraphBytes) {
    throw InvalidArgument(
        StrCat("it has ", text.size(), " bytes, and the limit for a graph is ", kMaxGraphBytes));
  }
  if (StartsWith(text, "\xEF\xBB\xBF")) text.remove_prefix(3);
  if (StartsWith(text, "\xFF\xFE") || StartsWith(text, "\xFE\xFF")) {
    throw InvalidArgument("it is in UTF-16; save it as UTF-8");
  }
  if (!StartsWith(Trim(text), "{"))
    throw InvalidArgument("it is not a graph: " + DescribeFirstBytes(text));
  CheckSize(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw InvalidArgument(
        StrCat("its JSON is truncated or damaged: ", message.substr(message.find(' ') + 1, 200)));
  }
}

const Json& Member(const Json& object, const char* key, Json::value_t type,
                   std::string_view owner) {
  const auto found = object.is_object() ? object.find(key) : object.end();
  if (found == object.end() || found->type() != type) {
    throw InvalidArgument(StrCat("it is not a valid graph: ", owner, " has no ",
                                 Json(type).type_name(), " '", key, "'"));
  }
  return *found;
}

struct Reference {
  size_t node;
  int64_t output;
};

// Each reference must name one of the first `limit` nodes, which rules out cycles.
std::vector<Reference> ReferencesIn(const Json& object, const char* key, size_t limit,
                                    const std::string& owner) {
  std::vector<Reference> references;
  for (const Json& entry : Member(object, key, Json::value_t::array, owner)) {
    if (!entry.is_array() || entry.size() < 2 || !entry[0].is_number_unsigned() ||
        !entry[1].is_number_unsigned() || entry[0].get<uint64_t>() >= limit ||
        entry[1].get<uint64_t>() >= Call::kMostOutputs) {
      throw InvalidArgument(StrCat("it is not a valid graph: ", Excerpt(entry.dump()),
                                   " among the ", key, " of ", owner,
                                   " names no output of an earlier node"));
    }
    references.push_back({entry[0].get<size_t>(), entry[1].get<int64_t>()});
  }
  return references;
}

Attributes AttributesOf(const Json& node) {
  Attributes attributes;
  for (const char* key : {"param", "attr", "attrs"}) {
    const auto found = node.find(key);
    if (found == node.end() || !found->is_object()) continue;
    for (const auto& [name, value] : found->items()) {
      attributes[name] = value.is_string() ? value.get<std::string>() : value.dump();
    }
  }
  return attributes;
}

std::vector<Attributes> AttributesOfNodes(const Json& nodes,
                                          const std::vector<std::vector<Reference>>& inputs) {
  std::vector<Attributes> all;
  for (const Json& node : nodes) {
    const std::vector<Reference>& own = inputs[all.size()];
    const Operator* op = Operator::Find(
        Member(node, "op", Json::value_t::string, StrCat("node ", all.size())).get<std::string>());
    Attributes attributes = AttributesOf(node);
    for (size_t i = 0; op != nullptr && i < op->inputs.size(); ++i) {
      Attributes of_input = TakeAnnotationsOf(op->inputs[i], attributes);
      if (i < own.size() && nodes[own[i].node]["op"] == "null") all[own[i].node].merge(of_input);
    }
    all.push_back(op == nullptr ? attributes : WithStrayAnnotations(attributes));
  }
  return all;
}

int64_t VersionOf(const Json& graph) {
  const auto attrs = graph.find("attrs");
  if (attrs == graph.end() || !attrs->contains("mxnet_version")) return kVersionIfUnstated;
  const Json& version = attrs->at("mxnet_version");
  return version.is_array() && version.size() == 2 && version[1].is_number_integer()
             ? version[1].get<int64_t>()
             : kVersionIfUnstated;
}

Output Resolve(const std::vector<std::shared_ptr<const Node>>& nodes, Reference reference) {
  const std::shared_ptr<const Node>& node = nodes[reference.node];
  if (reference.output >= node->num_outputs) {
    throw InvalidArgument(StrCat("it is not a valid graph: it uses output ", reference.output,
                                 " of node '", Excerpt(node->name), "', which has ",
                                 node->num_outputs));
  }
  return {node, reference.output};
}

}  // namespace

Symbol ParseSymbol(std::string_view json) {
  const Json graph = ParseJson(json);
  const Json& listed = Member(graph, "nodes", Json::value_t::array, "it");
  if (listed.size() > kMaxGraphNodes) {
    throw InvalidArgument(
        StrCat("it has ", listed.size(), " nodes, and the limit is ", kMaxGraphNodes));
  }
  // An unknown operator has as many outputs as the graph uses.
  std::vector<std::vector<Reference>> inputs;
  std::vector<int64_t> outputs_used(listed.size(), 1);
  for (size_t i = 0; i <= listed.size(); ++i) {
    inputs.push_back(i < listed.size() ? ReferencesIn(listed[i], "inputs", i, StrCat("node ", i))
                                       : ReferencesIn(graph, "heads", i, "it"));
    for (const Reference& used : inputs.back())
      outputs_used[used.node] = std::max(outputs_used[used.node], used.output + 1);
  }

  std::vector<Attributes> all_attributes = AttributesOfNodes(listed, inputs);
  std::vector<std::shared_ptr<const Node>> nodes;
  int64_t outputs = 0;
  for (const Json& node : listed) {
    const size_t number = nodes.size();
    const auto op =
        Member(node, "op", Json::value_t::string, StrCat("node ", number)).get<std::string>();
    const auto name =
        Member(node, "name", Json::value_t::string, StrCat("node ", number)).get<std::string>();
    Attributes& attributes = all_attributes[number];
    if (op == "null" || op.empty()) {
      nodes.push_back(Variable(name, attributes)[0].node);
      continue;
    }
    if (const auto axis = attributes.find("axis");
        (op == "argmax" || op == "argmin") && axis != attributes.end() && axis->second == "-1" &&
        VersionOf(graph) < kFirstWithOptionalAxis) {
      attributes.erase(axis);
    }
    std::vector<std::optional<Output>> connected;
    for (const Reference& input : inputs[number]) connected.emplace_back(Resolve(nodes, input));
    nodes.push_back(MakeNode(op, name, attributes, connected, outputs_used[number]));
    outputs += nodes.back()->num_outputs;
    if (outputs > kMostOutputsInAll) {
      throw InvalidArgument(
          StrCat("its operators have more outputs than the limit of ", kMostOutputsInAll));
    }
  }
  Symbol symbol;
  for (const Reference& head : inputs.back()) symbol.push_back(Resolve(nodes, head));
  if (symbol.empty()) throw InvalidArgument("it is not a valid graph: it has no outputs");
  return symbol;
}

Symbol LoadSymbol(const std::string& path) {
  try {
    const MappedFile file(path);
    Symbol symbol = ParseSymbol(file.text());
    file.CheckUnchanged();
    return symbol;
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(StrCat("cannot load '", path, "': ", error.what()));
  }
}

std::string SymbolToJson(const Symbol& symbol) {
  std::unordered_map<const Node*, size_t> numbers;
  const auto entries = [&](const std::vector<Output>& outputs) {
    Json list = Json::array();
    for (const Output& output : outputs)
      list.push_back({numbers.at(output.node.get()), output.index, 0});
    return list;
  };
  Json graph{{"nodes", Json::array()}, {"arg_nodes", Json::array()}};
  for (const std::shared_ptr<const Node>& node : NodesOf(symbol)) {
    const size_t number = numbers.size();
    numbers[node.get()] = number;
    if (node->is_variable()) graph["arg_nodes"].push_back(number);
    Attributes attributes = node->attributes;
    // MXNet needs num_args, although the list of inputs implies it.
    if (node->call && node->call->num_inputs == Call::kAnyNumber && !node->op->takes_any_setting)
      attributes["num_args"] = std::to_string(node->inputs.size());
    Json entry{{"op", node->is_variable() ? "null" : node->op_name},
               {"name", node->name},
               {"inputs", entries(node->inputs)}};
    if (!attributes.empty()) entry["attrs"] = attributes;
    graph["nodes"].push_back(std::move(entry));
  }
  graph["heads"] = entries(symbol);
  graph["attrs"]["mxnet_version"] = Json::array({"int", kVersionWritten});
  return graph.dump(1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace mxpool
