#include "ops/topk/topk.h"

#include <limits>

#include "ops/convert/convert_array.h"
#include "ops/core/consumers.h"
#include "ops/elementwise/cast.h"
#include "ops/elementwise/convert.h"
#include "ops/elementwise/map.h"
#include "ops/embedding/take.h"
#include "ops/reduce/softmax.h"
#include "ops/shape/concatenate.h"
#include "ops/shape/reshape.h"
#include "ops/shape/slice.h"
#include "ops/sparse/csr.h"
#include "ops/topk/exclusions.h"
#include "ops/topk/search.h"

namespace mxpool {
namespace {

// How many more than k are taken from under a softmax or a sigmoid.
constexpr int64_t kSpare = 8;
// Shorter rows gain nothing by that.
constexpr int64_t kLongRow = 1024;

bool KeepsOrder(const Expr& expr) {
  const std::optional<Function> function = UnaryFunctionOf(expr);
  return expr.dtype() == DType::kFloat32 &&
         (SoftmaxKindOf(expr) || function == Function::kSigmoid || function == Function::kTanh ||
          function == Function::kExp);
}

// Whether rounding in such a function could not have closed the gap between two of its results.
bool AreClearlyApart(float a, float b) {
  constexpr float kError = 16 * FLT_EPSILON;
  return std::fabs(a - b) > kError * std::max(std::fabs(a), std::fabs(b)) + FLT_MIN;
}

class Finder {
 public:
  Finder(const SelectGoal& goal, const std::optional<NDArray>& exclude, const Best& best)
      : goal_(goal), exclude_(exclude), best_(best) {}

  // Looks through what only regroups rows, so as to reach the product underneath.
  void Find(ExprPtr scores, int64_t first_row) const {
    if (const ExprPtr inner = Unreshaped(scores);
        inner->shape().rank() > 0 && inner->shape().back() == goal_.length) {
      scores = inner;
    }
    if (JoinedAxis(*scores) == 0 && scores->shape().rank() > 1) {
      for (const ExprPtr& part : scores->inputs()) {
        Find(part, first_row);
        first_row += part->shape().size() / goal_.length;
      }
      return;
    }
    const auto [source, window] = Unsliced(scores);
    SelectGoal goal = goal_;
    goal.exclusions = goal_.exclusions.From(first_row);
    if (KeepsOrder(*source) &&
        (!SoftmaxKindOf(*source) || window.back().Covers(source->shape().back())) &&
        goal.length >= std::max(kLongRow, 4 * (goal.k + kSpare))) {
      FindAgain(scores, first_row, FindByInput(*source, window, goal, first_row));
      return;
    }
    Search(*source, window, goal, false, [&](const Found& found) {
      for (int64_t i = 0; i < found.rows; ++i)
        Write(first_row + found.first_row + i, found.entries + i * goal.k);
    });
  }

 private:
  // Takes the best of the function's input, and applies it to those alone. It may merge neighbours,
  // though, and then a lower index that was left out would win. Returns the rows where it could.
  std::vector<int64_t> FindByInput(const Expr& function, const Region& window, SelectGoal goal,
                                   int64_t first_row) const {
    const int64_t taken = goal.k += kSpare;
    std::vector<int64_t> doubtful;
    Search(function.input(), window, goal, SoftmaxKindOf(function).has_value(),
           [&](const Found& found) {
             const std::vector<float> results = ApplyTo(found, taken, function);
             for (int64_t i = 0; i < found.rows; ++i) {
               Entry* entries = found.entries + i * taken;
               const bool took_all = entries[taken - 1].is_empty();
               for (int64_t j = 0; j < taken && !entries[j].is_empty(); ++j) {
                 entries[j] = goal.order.EntryOf(results[i * taken + j], entries[j].index());
               }
               std::sort(entries, entries + taken);
               if (took_all || (entries[goal_.k - 1].key <
                                    goal.order.EntryOf(results[(i + 1) * taken - 1], 0).key &&
                                AreClearlyApart(goal.order.ValueOf<float>(entries[goal_.k - 1]),
                                                results[(i + 1) * taken - 1]))) {
                 Write(first_row + found.first_row + i, entries);
               } else {
                 doubtful.push_back(found.first_row + i);
               }
             }
           });
    return doubtful;
  }

  // With the function's own kernel, on its own device, and so to the same bits.
  std::vector<float> ApplyTo(Found found, int64_t taken, const Expr& function) const {
    std::vector<float> values(found.rows * taken);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = goal_.order.ValueOf<float>(found.entries[i]);
    Stream& stream = found.workspace.stream();
    std::byte* buffer = found.workspace.Take(values.size() * sizeof(float));
    stream.Upload(buffer, values.data(), values.size() * sizeof(float));
    if (const std::optional<bool> logarithm = SoftmaxKindOf(function)) {
      Normalise(stream,
                {reinterpret_cast<float*>(buffer), found.rows, taken, found.sums, *logarithm});
    } else {
      RunMap(stream, {*UnaryFunctionOf(function),
                      DType::kFloat32,
                      buffer,
                      nullptr,
                      {},
                      buffer,
                      found.rows * taken});
    }
    stream.Download(values.data(), buffer, values.size() * sizeof(float));
    return values;
  }

  // Searches the function's results themselves, in these rows.
  void FindAgain(const ExprPtr& scores, int64_t first_row, std::vector<int64_t> rows) const {
    if (rows.empty()) return;
    const ExprPtr matrix = Reshape(scores, {scores->shape().size() / goal_.length, goal_.length});
    const ExprPtr picked =
        Take("topk", matrix, 0, StoreVector(rows, DType::kInt64, scores->context(), "topk"));
    for (int64_t& row : rows) row += first_row;
    const std::optional<NDArray> exclude =
        exclude_ ? std::optional(CsrRows(*exclude_, rows)) : std::nullopt;
    SelectGoal goal = goal_;
    goal.exclusions = ViewOf(exclude);
    Search(*picked, WholeRegion(picked->shape()), goal, false, [&](const Found& found) {
      for (int64_t i = 0; i < found.rows; ++i)
        Write(rows[found.first_row + i], found.entries + i * goal.k);
    });
  }

  void Write(int64_t row, const Entry* entries) const {
    const int64_t k = goal_.k;
    VisitDType(best_.indices.dtype(), [&](auto zero) {
      using T = decltype(zero);
      T* indices = best_.indices.data_as<T>() + row * k;
      for (int64_t i = 0; i < k; ++i)
        indices[i] = Convert<T>(entries[i].is_empty() ? -1 : entries[i].index());
    });
    VisitDType(best_.values.dtype(), [&](auto zero) {
      using T = decltype(zero);
      using Wide = decltype(Widen(zero));
      using Limits = std::numeric_limits<Wide>;
      const Wide highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
      const Wide lowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
      const Wide worst = goal_.order.ascending ? highest : lowest;
      T* values = best_.values.data_as<T>() + row * k;
      for (int64_t i = 0; i < k; ++i) {
        values[i] =
            Convert<T>(entries[i].is_empty() ? worst : goal_.order.ValueOf<Wide>(entries[i]));
      }
    });
  }

  SelectGoal goal_;
  const std::optional<NDArray>& exclude_;
  const Best& best_;
};

}  // namespace

Best TopK(const ExprPtr& scores, int64_t k, bool ascending, const std::optional<NDArray>& exclude,
          DType index_dtype) {
  const std::optional<NDArray> excluded = ExclusionsFor(*scores, exclude);
  const Shape shape = scores->shape().With(scores->shape().rank() - 1, k);
  const Context host = scores->context().is_gpu() ? Context::Cpu() : scores->context();
  Best best{{host, shape, scores->dtype(), "topk"}, {host, shape, index_dtype, "topk"}};
  if (shape.size() == 0) return best;
  const SelectGoal goal{shape.size() / k, scores->shape().back(), k, {ascending}, ViewOf(excluded)};
  Finder(goal, excluded, best).Find(Cast(scores, ComputeType(scores->dtype())), 0);
  return best;
}

}  // namespace mxpool
