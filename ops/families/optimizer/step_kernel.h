// The optimisers' arithmetic for one element, as MXNet's code has it.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "mxpool/training.h"
#include "ops/families/elementwise/convert.h"
#include "storage/base/arithmetic.h"
#include "storage/device/stream.h"

namespace mxpool {

constexpr int kNumMethods = static_cast<int>(Method::kAdaDelta) + 1;
constexpr int kMostStates = 3;

constexpr int StatesOf(Method method) {
  constexpr int kCounts[kNumMethods] = {0, 1, 2, 1, 2, 1, 1, 1, 3, 2};
  return kCounts[static_cast<int>(method)];
}

template <typename T>
MXPOOL_HOST_DEVICE T Clipped(T x, T limit) {
  return x > limit ? limit : (x < -limit ? -limit : x);
}

template <typename To>
MXPOOL_HOST_DEVICE Rates<To> RatesAs(const Rates<double>& r) {
  return {To(r.lr),    To(r.wd),     To(r.rescale), To(r.clip),
          To(r.first), To(r.second), To(r.epsilon), To(r.clip_weight)};
}

// `a`, `b` and `c` are the method's states. GroupAdaGrad's `a` is its row's divisor.
template <Method kMethod, typename T>
MXPOOL_HOST_DEVICE void StepElement(const Rates<T>& r, T gradient, T& w, T& a, T& b, T& c) {
  constexpr bool kIsRmsProp = kMethod == Method::kRmsProp || kMethod == Method::kCentredRmsProp;
  const T decay = kMethod == Method::kAdam || kIsRmsProp ? r.wd * w : T{0};
  const T g = Clipped(r.rescale * gradient + decay, r.clip);
  if constexpr (kMethod == Method::kSgd) {
    w = (1 - r.lr * r.wd) * w - r.lr * g;
  } else if constexpr (kMethod == Method::kMomentum) {
    a = r.first * a - r.lr * r.wd * w - r.lr * g;
    w += a;
  } else if constexpr (kMethod == Method::kNesterov) {
    const T coasting = r.first * a;
    a = coasting - r.lr * (g + r.wd * w);
    w = w - coasting + (r.first + 1) * a;
  } else if constexpr (kMethod == Method::kAdam) {
    a = r.first * a + (1 - r.first) * g;
    b = r.second * b + (1 - r.second) * g * g;
    w -= r.lr * a / (std::sqrt(b) + r.epsilon);
  } else if constexpr (kMethod == Method::kAdaGrad) {
    a += g * g;
    w -= r.lr * (g / std::sqrt(a + r.epsilon) + r.wd * w);
  } else if constexpr (kMethod == Method::kRmsProp) {
    a = (1 - r.first) * g * g + r.first * a;
    w = Clipped(w - r.lr * (g / std::sqrt(a + r.epsilon)), r.clip_weight);
  } else if constexpr (kMethod == Method::kCentredRmsProp) {
    a = (1 - r.first) * g * g + r.first * a;
    b = (1 - r.first) * g + r.first * b;
    // Under a steady gradient, rounding alone can take the variance below 0.
    const T variance = a - b * b;
    c = r.second * c - r.lr * (g / std::sqrt((variance < 0 ? 0 : variance) + r.epsilon));
    w = Clipped(w + c, r.clip_weight);
  } else if constexpr (kMethod == Method::kAdaDelta) {
    a = r.first * a + (1 - r.first) * g * g;
    const T delta = std::sqrt(b + r.epsilon) / std::sqrt(a + r.epsilon) * g;
    b = r.first * b + (1 - r.first) * delta * delta;
    w -= r.lr * (delta + r.wd * w);
  } else if constexpr (kMethod == Method::kFtrl) {
    const T root = std::sqrt(b + g * g);
    a += g - (root - std::sqrt(b)) * w / r.lr;
    b += g * g;
    const T pulled = ((a < 0 ? -r.first : r.first) - a) / ((r.second + root) / r.lr + r.wd);
    w = std::fabs(a) <= r.first ? 0 : pulled;
  } else {
    w -= r.lr * g / a;
  }
}

// Where the rows of a weight or a state lie.
struct RowAddresses {
  std::byte* values = nullptr;
  const int64_t* slots = nullptr;  // null for rows that follow each other
  std::byte* tail = nullptr;       // for the rows whose slot is negative
  const int64_t* tail_slots = nullptr;

  template <typename T>
  MXPOOL_HOST_DEVICE T* Row(int64_t row, int64_t width) const {
    const int64_t slot = slots != nullptr ? slots[row] : row;
    return slot >= 0 ? reinterpret_cast<T*>(values) + slot * width
                     : reinterpret_cast<T*>(tail) + tail_slots[row] * width;
  }
};

struct StepTask {
  Method method;
  Rates<double> rates;
  DType dtype;                // of the weight and the gradient
  DType state_dtype;          // the same, or float32 under float16
  const std::byte* gradient;  // (rows, width)
  int64_t rows;
  int64_t width;
  bool has_master;
  // The weight, the states, and then any float32 master copy of a float16 weight.
  RowAddresses targets[kMostStates + 2];
};

// For each element, of a weight of type T with states of type S.
template <Method kMethod, typename T, typename S>
struct StepElements {
  using Wide = decltype(Widen(T{}));
  static constexpr bool kIsGroup = kMethod == Method::kGroupAdaGrad;
  static constexpr int kStates = kIsGroup ? 0 : StatesOf(kMethod);
  static constexpr int kMaster = StatesOf(kMethod) + 1;
  static constexpr int kBlocksPerSm = std::is_same_v<T, double> ? 2 : 0;

  StepTask task;

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const Division place = Divide(i, task.width);
    Run(place.quotient, place.remainder, place.remainder + 1);
  }

  MXPOOL_HOST_DEVICE void Run(int64_t row, int64_t begin, int64_t end) const {
    const auto rates = RatesAs<Wide>(task.rates);
    const bool has_master = !std::is_same_v<T, S> && task.has_master;
    const T* __restrict g = reinterpret_cast<const T*>(task.gradient) + row * task.width;
    T* __restrict w = task.targets[0].Row<T>(row, task.width);
    S* __restrict a = kStates > 0 ? task.targets[1].Row<S>(row, task.width) : nullptr;
    S* __restrict b = kStates > 1 ? task.targets[2].Row<S>(row, task.width) : nullptr;
    S* __restrict c = kStates > 2 ? task.targets[3].Row<S>(row, task.width) : nullptr;
    Wide* master = has_master ? task.targets[kMaster].Row<Wide>(row, task.width) : nullptr;
    const Wide divisor =
        kIsGroup ? std::sqrt(Widen(*task.targets[1].Row<S>(row, 1)) + rates.epsilon) : 0;
    for (int64_t i = begin; i < end; ++i) {
      Wide weight = Widen(w[i]);
      // A master that no longer rounds to the weight is out of date: the user has set the weight.
      if (has_master && Widen(Convert<T>(master[i])) == weight) weight = master[i];
      Wide first = kStates > 0 ? Widen(a[i]) : divisor;
      Wide second = kStates > 1 ? Widen(b[i]) : 0;
      Wide third = kStates > 2 ? Widen(c[i]) : 0;
      StepElement<kMethod>(rates, Widen(g[i]), weight, first, second, third);
      w[i] = Convert<T>(weight);
      if (has_master) master[i] = weight;
      if (kStates > 0) a[i] = Convert<S>(first);
      if (kStates > 1) b[i] = Convert<S>(second);
      if (kStates > 2) c[i] = Convert<S>(third);
    }
  }
};

// For each row, before GroupAdaGrad's step: adds the gradient's mean square to the history.
template <typename T, typename S>
struct AddMeanSquare {
  using Wide = decltype(Widen(T{}));
  static constexpr int kChains = 8;

  StepTask task;

  MXPOOL_HOST_DEVICE void operator()(int64_t row) const {
    const auto rates = RatesAs<Wide>(task.rates);
    const T* g = reinterpret_cast<const T*>(task.gradient) + row * task.width;
    const auto square = [&](int64_t i) {
      const Wide clipped = Clipped(rates.rescale * Widen(g[i]), rates.clip);
      return clipped * clipped;
    };
    Wide chains[kChains] = {};
    int64_t i = 0;
    for (; i + kChains <= task.width; i += kChains) {
      for (int chain = 0; chain < kChains; ++chain) chains[chain] += square(i + chain);
    }
    Wide sum = 0;
    for (const Wide chain : chains) sum += chain;
    for (; i < task.width; ++i) sum += square(i);
    S& history = *task.targets[1].Row<S>(row, 1);
    history = Convert<S>(Widen(history) + sum / static_cast<Wide>(task.width));
  }
};

template <typename T, typename S, int kNumber = 0, typename Visit>
void VisitMethod(const StepTask& task, const Visit& visit) {
  if constexpr (kNumber < kNumMethods) {
    constexpr auto kMethod = static_cast<Method>(kNumber);
    if (task.method != kMethod) return VisitMethod<T, S, kNumber + 1>(task, visit);
    visit(StepElements<kMethod, T, S>{task}, AddMeanSquare<T, S>{task});
  }
}

// Calls visit(StepElements, AddMeanSquare) of the task's method and dtypes.
template <typename Visit>
void VisitStep(const StepTask& task, const Visit& visit) {
  VisitDType(task.dtype, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (kIsNarrowFloat<T>) {
      if (task.state_dtype != task.dtype) return VisitMethod<T, float>(task, visit);
    }
    if constexpr (std::is_floating_point_v<decltype(Widen(zero))>) VisitMethod<T, T>(task, visit);
  });
}

void StepOnCpu(const StepTask& task);
void StepOnGpu(Stream& stream, const StepTask& task);

}  // namespace mxpool
