#include "ops/engine/expr/kind.h"

#include <dmlc/logging.h>

#include <map>

#include "storage/base/error.h"

namespace mxpool {
namespace {

std::map<std::string, const Kind*>& Kinds() {
  static auto& kinds = *new std::map<std::string, const Kind*>;
  return kinds;
}

}  // namespace

Kind::Kind(const char* name, const char* origin, Loader load)
    : name_(name), origin_(origin), load_(load) {
  CHECK(Kinds().emplace(name, this).second) << name;
}

const Kind& Kind::Find(const std::string& name) {
  const auto found = Kinds().find(name);
  if (found == Kinds().end()) {
    throw InvalidArgument(StrCat("this pickle holds the operator '", name,
                                 "', which needs a later version of mxpool"));
  }
  return *found->second;
}

}  // namespace mxpool
