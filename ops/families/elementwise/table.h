// What the library reads from the function table (mxpool/function_table.h).
#pragma once

#include <cmath>
#include <cstdint>
#include <iosfwd>
#include <type_traits>

#include "mxpool/function_table.h"
#include "ops/families/elementwise/scalar_math.h"

namespace mxpool {

enum class Domain {
  kAll,       // any numbers, and the result has their dtype
  kQuotient,  // any numbers, but integers are divided as floats unless asked otherwise
  kTest,      // any numbers, and the result is a bool
  kReals,     // integers become floats
  kRounding,  // integers stay as they are
};

constexpr bool HasIntegerKernel(Domain domain) { return domain <= Domain::kTest; }

// How the result changes as one operand grows, up to rounding, if any other operand is a finite
// scalar. A trend holds for infinities too, and gives NaN only for NaN. Unequal operands may give
// equal results.
enum class Trend {
  kNone,
  kRises,
  kFalls,
  kRisesFromZero,    // rises, but may give NaN below zero
  kRisesIfPositive,  // rises if the scalar is positive
  kBySign,           // rises if the scalar is positive, and falls if it is negative
};

struct FunctionRow {
  Function function;
  const char* name;
  const char* ufunc;
  int operands;
  Domain domain;
  Trend in_first;
  Trend in_second;
  const char* summary;
};

inline constexpr FunctionRow kFunctionTable[] = {
#define MXPOOL_ROW(id, number, name, ufunc, operands, domain, first, second, summary, ...) \
  {Function::k##id, name, ufunc, operands, Domain::domain, Trend::first, Trend::second, summary},
    MXPOOL_FUNCTIONS(MXPOOL_ROW)
#undef MXPOOL_ROW
};

// Throws for a number that is not in the table, as one from a later version's pickle may be.
MXPOOL_API const FunctionRow& RowOf(Function function);
std::ostream& operator<<(std::ostream& out, Function function);

// A function of one operand ignores `b`.
template <typename T>
MXPOOL_HOST_DEVICE T Apply(Function function, T a, T b) {
  switch (function) {
#define MXPOOL_CASE(id, number, name, ufunc, operands, domain, first, second, summary, kernel,   \
                    ...)                                                                         \
  case Function::k##id:                                                                          \
    if constexpr (std::is_floating_point_v<T> || Domain::domain <= Domain::kTest) return kernel; \
    break;
    MXPOOL_FUNCTIONS(MXPOOL_CASE)
#undef MXPOOL_CASE
  }
  return 0;
}

}  // namespace mxpool
