#include "tests/fuzz/parsers.h"

#include <sys/mman.h>

#include <sstream>

#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/files/array_files.h"
#include "ops/mxnet/graph/program.h"
#include "ops/mxnet/graph/symbol_json.h"
#include "ops/mxnet/graph/usage.h"
#include "storage/base/byte_size.h"
#include "storage/base/file_descriptor.h"

namespace mxpool::fuzz {
namespace {

// The path of a file in memory, which holds these bytes until the next call.
std::string FileWith(std::string_view bytes) {
  static const int descriptor = memfd_create("fuzz", 0);
  CHECK(ftruncate(descriptor, 0) == 0 && lseek(descriptor, 0, SEEK_SET) == 0);
  CHECK(WriteFully(descriptor, bytes.data(), bytes.size()) == 0);
  return StrCat("/proc/self/fd/", descriptor);
}

// What was accepted must also be safe to compute.
void ReadIfSmall(const NDArray& array) {
  const ExprPtr values = array.Snapshot();
  if (static_cast<double>(values->shape().size()) * std::max(values->bulk().work, 1.0) > 1e4)
    return;
  Materialize(values, Context::Cpu());
}

void Params(std::string_view bytes) {
  for (const NDArray& array :
       LoadParams(FileWith(bytes), {bytes.size() % 2 == 0, bytes.size() % 3 == 0}).arrays)
    ReadIfSmall(array);
}

// A variable's name gives its shape: "x23" has (2, 3).
NDArray ValueOf(const std::string& name) {
  Dims dims;
  for (const char c : name) {
    if (c >= '0' && c <= '9' && dims.size() < 4) dims.push_back(c - '0');
  }
  const DType dtype = StartsWith(name, "i") ? DType::kInt64 : DType::kFloat32;
  return NDArray(Constant(Context::Cpu(), Shape(dims), dtype, Number::Of(1)));
}

void RunGraph(const Symbol& symbol) {
  UsagesIn(symbol, {});
  const Program program(symbol);
  Arrays values;
  ByName<PartialShape> shapes;
  ByName<DType> dtypes;
  for (const std::string& name : program.inputs()) {
    const NDArray& value = values.emplace_back(ValueOf(name));
    shapes[name].assign(value.shape().begin(), value.shape().end());
    dtypes[name] = value.dtype();
  }
  const auto inferred = InferRun(symbol, shapes, dtypes);
  const Arrays outputs = program.Run(values);
  for (size_t i = 0; i < outputs.size(); ++i) {
    CHECK(outputs[i].shape() == Shape(inferred.first.outputs[i].value_or(PartialShape{})));
    CHECK(outputs[i].dtype() == inferred.second.outputs[i]);
    ReadIfSmall(outputs[i]);
  }
}

void Graph(std::string_view bytes) {
  const Symbol symbol = ParseSymbol(bytes);
  const std::string written = SymbolToJson(symbol);
  CHECK(ParseSymbol(written).size() == symbol.size());
  ListVariables(symbol, true);
  RunGraph(symbol);
}

// Lines: an operator's name, then its settings as key=value and the names of its variables.
void Settings(std::string_view bytes) {
  std::istringstream lines{std::string(bytes)};
  std::string op;
  std::getline(lines, op);
  // Unknown names stand for known ones, so that the fuzzer reaches every operator and setting.
  static const Names all = Operator::AllNames();
  if (Operator::Find(op) == nullptr) op = all[std::hash<std::string>()(op) % all.size()];
  const auto& settings = Operator::Find(op)->settings;
  Attributes attributes;
  std::vector<std::optional<Output>> inputs;
  for (std::string line; std::getline(lines, line);) {
    const size_t equals = line.find('=');
    if (equals == std::string::npos) {
      inputs.emplace_back(Variable(line, {})[0]);
    } else if (equals == 1 && !settings.empty() && line[0] != 'k') {
      attributes[settings[static_cast<uint8_t>(line[0]) % settings.size()].first] = line.substr(2);
    } else {
      attributes[line.substr(0, equals)] = line.substr(equals + 1);
    }
  }
  RunGraph(ApplyOperator(op, "node", attributes, inputs));
}

void Size(std::string_view bytes) {
  const size_t size = ParseByteSize(bytes, kGiB);
  CHECK(size == 0 || ParseByteSize(std::to_string(size), kGiB) == size);
}

}  // namespace

const std::map<std::string, Parser>& Parsers() {
  static const std::map<std::string, Parser> parsers{
      {"params", Params}, {"graph", Graph}, {"settings", Settings}, {"size", Size}};
  return parsers;
}

bool Accepts(Parser parser, std::string_view bytes) {
  try {
    parser(bytes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace mxpool::fuzz
