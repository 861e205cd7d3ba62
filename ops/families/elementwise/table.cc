#include "ops/families/elementwise/table.h"

#include <array>
#include <ostream>

#include "storage/base/error.h"
#include "storage/base/text.h"

namespace mxpool {
namespace {

// Does not compile if the numbers leave a gap.
constexpr auto kRowsByNumber = [] {
  std::array<const FunctionRow*, std::size(kFunctionTable)> rows{};
  for (const FunctionRow& row : kFunctionTable) rows.at(static_cast<size_t>(row.function)) = &row;
  return rows;
}();

}  // namespace

const FunctionRow& RowOf(Function function) {
  const auto number = static_cast<size_t>(function);
  if (number < kRowsByNumber.size()) return *kRowsByNumber[number];
  throw InvalidArgument(
      StrCat("elementwise function ", number, " needs a later version of mxpool"));
}

std::ostream& operator<<(std::ostream& out, Function function) {
  return out << RowOf(function).name;
}

}  // namespace mxpool
