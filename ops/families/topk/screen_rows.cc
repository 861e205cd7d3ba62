#include "ops/families/topk/screen_rows.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <vector>

#include "storage/device/for_each.h"

namespace mxpool {
namespace {

int64_t WordsInRow(int64_t depth) {
  return kFirstBlock + ByteLayout::Blocks(depth) + ByteLayout::Quads(depth);
}

// A table's centre is the median of this many sampled items, since one outlier would spoil a mean.
constexpr int64_t kSamples = 63;

float MedianOf(std::array<float, kSamples> values) {
  for (float& value : values) value = std::fabs(value) <= kLongestLength ? value : 0;
  std::nth_element(values.begin(), values.begin() + kSamples / 2, values.end());
  return values[kSamples / 2];
}

// Some evenly spaced items, as the metric sees them.
class Sample {
 public:
  Sample(const ProductTask& task, Metric metric) : task_(task) {
    for (int64_t i = 0; i < kSamples; ++i) {
      double squares = metric == Metric::kCosine ? DBL_MIN : 1;
      for (int64_t k = 0; metric == Metric::kCosine && k < task.depth; ++k)
        squares += std::pow(static_cast<double>(task.RightAt(ColumnOf(i), k)), 2);
      scales_[i] = 1 / std::sqrt(squares);
    }
  }

  int64_t ColumnOf(int64_t i) const { return i * task_.columns / kSamples; }
  float At(int64_t i, int64_t k) const {
    return static_cast<float>(task_.RightAt(ColumnOf(i), k) * scales_[i]);
  }

 private:
  const ProductTask& task_;
  std::array<double, kSamples> scales_{};
};

// The largest factor that a query may be scaled by before it is rounded to bytes.
template <typename ValueAt>
double UnitsOfQuery(const ValueAt& value_at, int64_t depth, bool has_wide_sums) {
  double largest = kShortestLength;
  double heaviest = 0;
  for (int64_t first = 0; first < depth; first += ByteLayout::kBlock) {
    double halves[2] = {};
    for (int64_t k = first; k < std::min(first + ByteLayout::kBlock, depth); ++k) {
      largest = std::max(largest, std::fabs(value_at(k)));
      halves[k / 2 % 2] += value_at(k) * value_at(k);
    }
    heaviest = std::max({heaviest, halves[0], halves[1]});
  }
  if (has_wide_sums) return 127 / largest;
  // With query values of at most 63, the sum of two products with unsigned bytes cannot saturate.
  return std::min(63 / largest, ByteLayout::kQueryHalf / (std::sqrt(heaviest) + kShortestLength));
}

}  // namespace

Rounding Rounding::Choose(const ProductTask& task, Metric metric, const ByteLayout& layout,
                          int64_t prefix, float* centre) {
  const Sample sample(task, metric);
  const int64_t depth = prefix > 0 ? prefix : task.depth;
  std::array<float, kSamples> values{};
  std::array<float, kSamples> squares{};
  std::array<float, kSamples> largest{};
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t i = 0; i < kSamples; ++i) values[i] = sample.At(i, k);
    centre[k] = MedianOf(values);
    for (int64_t i = 0; i < kSamples; ++i) {
      const float distance = std::fabs(values[i] - centre[k]);
      squares[i] += distance * distance;
      largest[i] = std::max(largest[i], distance);
    }
  }
  std::fill(centre + depth, centre + 4 * ByteLayout::Quads(depth), 0.0F);
  // The length that a typical item has when its largest value fills a byte.
  for (int64_t i = 0; i < kSamples; ++i) values[i] = 127 * std::sqrt(squares[i]) / largest[i];
  float length = std::max(MedianOf(values), 127.0F);
  if (!layout.has_wide_sums) {
    const auto halves = static_cast<float>(2 * ByteLayout::Blocks(depth));
    length = std::min(length, ByteLayout::kItemHalf * std::sqrt(halves));
  }
  return {metric, layout, centre, length, prefix};
}

int64_t ScreenRows::PrefixFor(const ProductTask& task,
                              const std::function<double(int64_t)>& threshold_of) const {
  constexpr int64_t kQueries = 32;
  constexpr int64_t kStep = 16;
  constexpr int64_t kExceptions = 2;  // such as a query that is one of the items
  constexpr double kRoom = 1.25;      // for the rounding to bytes
  const int64_t longest = task.depth * 2 / 3;
  const Sample sample(task, scoring.metric);
  std::vector<float> item(task.depth);
  std::vector<int64_t> needed;
  for (int64_t i = 0; i < kSamples; ++i) {
    for (int64_t k = 0; k < task.depth; ++k) item[k] = sample.At(i, k);
    const double squares = std::inner_product(item.begin(), item.end(), item.begin(), 0.0);
    for (int64_t query = 0; query < kQueries; ++query) {
      const int64_t row = (2 * query + 1) * task.rows / (2 * kQueries);
      const double goal = threshold_of(row) - task.BiasAt(sample.ColumnOf(i));
      const double farthest =
          scoring.is_distance() ? goal : lengths[row] * lengths[row] + squares - 2 * goal;
      int64_t k = 0;
      for (float distance = 0; k < longest && !(distance > kRoom * farthest); ++k)
        distance += (task.RowAt(row)[k] - item[k]) * (task.RowAt(row)[k] - item[k]);
      needed.push_back(k + 1);
    }
  }
  std::nth_element(needed.begin(), needed.begin() + kExceptions, needed.end(), std::greater());
  const int64_t prefix = RoundUp(needed[kExceptions], kStep);
  return prefix <= longest ? prefix : 0;
}

Scratch ScreenRows::Needs(int64_t rows, int64_t depth) {
  const Scratch column = Scratch::Local(rows * sizeof(float));
  return column + column + Scratch::Local(rows * WordsInRow(depth) * sizeof(int32_t));
}

ScreenRows::ScreenRows(int64_t rows, int64_t depth, bool ascending, const Scoring& given,
                       Workspace& workspace)
    : scoring(given),
      sign(ascending ? -1 : 1),
      lengths(workspace.Take<float>(rows)),
      rounded(workspace.Take<int32_t>(rows * WordsInRow(depth))),
      row_words(WordsInRow(depth)),
      offsets(workspace.Take<float>(rows)) {}

void ScreenRows::Measure(const ProductTask& task) const {
  const auto measure = [&](int64_t row) {
    const float* values = task.RowAt(row);
    double squares = 0;
    for (int64_t k = 0; k < task.depth; ++k) squares += static_cast<double>(values[k]) * values[k];
    const double length = std::sqrt(squares) * (1 + 2.0 * SumError(task.depth));
    const bool fits = length <= kLongestLength &&
                      (length == 0 || length >= kShortestLength || scoring.is_distance());
    lengths[row] = fits ? static_cast<float>(length) : NAN;
  };
  ForEachOnCpu(task.rows, measure, task.depth);
}

void ScreenRows::Round(const ProductTask& task, const Rounding& rounding) const {
  const auto round = [&](int64_t row) {
    RoundRow(task.RowAt(row), row, rounding.DepthOf(task), rounding);
  };
  ForEachOnCpu(task.rows, round, 8 * task.depth);
}

void ScreenRows::RoundRow(const float* values, int64_t row, int64_t depth,
                          const Rounding& rounding) const {
  const ByteLayout& layout = rounding.layout;
  int32_t* words = rounded + row * row_words;
  std::fill_n(words, row_words, 0);
  offsets[row] = lengths[row];
  if (rounding.bounds_distance() ? IsNan(lengths[row]) : !(lengths[row] > 0)) return;

  // With u and v for the vectors less the centre, a negated distance is 2u.v - v.v - u.u. A product
  // is half of that, plus half of both squared lengths.
  const double factor = scoring.is_distance() ? 2.0 * scoring.shrink() : sign;
  const double centring = rounding.bounds_distance() ? 1 : 0;
  const auto value_at = [&](int64_t k) {
    return factor * (values[k] - centring * rounding.centre[k]);
  };
  const double units = UnitsOfQuery(value_at, depth, layout.has_wide_sums);
  const int32_t item_offset = layout.has_unsigned_items ? 128 : 0;
  double squares = 0;
  double lost = 0;  // squared
  double with_centre = 0;
  double with_centre_magnitudes = 0;
  int64_t magnitudes = 0;
  for (int64_t block = 0; block < ByteLayout::Blocks(depth); ++block) {
    int32_t halves[2] = {};
    const int64_t starts_before = layout.has_wide_sums ? 0 : block;
    auto* bytes = reinterpret_cast<int8_t*>(words + kFirstBlock + starts_before + 1);
    const int64_t end = std::min((block + 1) * ByteLayout::kBlock, depth);
    for (int64_t k = block * ByteLayout::kBlock; k < end; ++k) {
      const double value = value_at(k);
      squares += value * value;
      const auto whole = static_cast<int32_t>(value * units + 128.5) - 128;
      bytes[k] = static_cast<int8_t>(whole);
      halves[k / 2 % 2] -= item_offset * whole;
      magnitudes += std::abs(whole);
      lost += (value * units - whole) * (value * units - whole);
      with_centre += value * rounding.centre[k];
      with_centre_magnitudes += std::fabs(value * rounding.centre[k]);
    }
    if (layout.has_wide_sums) {
      words[kFirstBlock] += halves[0] + halves[1];
    } else {
      words[kFirstBlock + block * (ByteLayout::kBlock / 4 + 1)] = static_cast<int32_t>(
          static_cast<uint16_t>(halves[0]) | static_cast<uint32_t>(halves[1]) << 16);
    }
  }
  const double error = 2.0 * SumError(depth);
  const double of_items = 0.5 * static_cast<double>(magnitudes);
  const double of_query = (std::sqrt(lost) + error * std::sqrt(squares) * units) * rounding.length;
  words[kSlackWord] = static_cast<int32_t>(1.001 * (of_items + of_query)) + 2;
  words[kUnitWord] = BitCast<int32_t>(static_cast<float>(1 / units));
  const double base =
      scoring.is_distance() ? DistanceSlack(row) : 0.5 * lengths[row] * lengths[row];
  offsets[row] =
      static_cast<float>(rounding.bounds_distance() ? base - (1 - kMargin) * squares / (2 * factor)
                                                    : with_centre + error * with_centre_magnitudes);
}

}  // namespace mxpool
