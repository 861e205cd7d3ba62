// A formula on a GPU. All threads take the same steps, so choosing a step's code costs a few
// instructions, once for all of a thread's values.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "ops/families/elementwise/convert.h"
#include "ops/families/elementwise/formula.h"
#include "ops/families/elementwise/table.h"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/ptx.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {

// A step's result stays in a thread's registers for the next step. Registers cannot be indexed, so
// a result that a later step reads waits in shared memory. For blocks of kBlockThreads.
struct GpuFormula {
  static constexpr int kThreadBytes = 32;  // of one step's values

  static GpuFormula Of(const Formula& formula) {
    GpuFormula made{formula, 0, 0};
    int writers[Formula::kRegisters + 1] = {};
    for (int number = 0; number < formula.num_steps; ++number) {
      const Formula::Step& step = formula.steps[number];
      const auto read = [&](int place) {
        if (place == Formula::kScalar || writers[place] == number - 1) return;
        made.waiting |= 1U << writers[place];
        made.shared_bytes = std::max(made.shared_bytes, (place + 1) * kThreadBytes * kBlockThreads);
      };
      if (step.action != Formula::Action::kLoad) read(step.a);
      if (step.action == Formula::Action::kMap) read(step.b);
      writers[step.result] = number;
    }
    return made;
  }

  Formula formula;
  uint32_t waiting;  // a bit for each step
  int shared_bytes;
};

// One thread's values of one step. Words of 32 bits serve a formula that FitsFloats, and hold every
// value as a float. Words of 64 bits hold each in its ComputeType.
template <typename Word>
struct FormulaValues {
  static constexpr int kItems = GpuFormula::kThreadBytes / sizeof(Word);
  static constexpr bool kIsWide = sizeof(Word) == 8;

  // Computes the `count` values at first, first + step, and so on. They come in the last step's
  // dtype.
  __device__ __forceinline__ static FormulaValues Of(const GpuFormula& gpu, int64_t first,
                                                     int64_t step, int count) {
    const Formula& formula = gpu.formula;
    FormulaValues values{};
#pragma unroll 1
    for (int number = 0;; ++number) {
      const Formula::Step& own = formula.steps[number];
      if (own.action == Formula::Action::kLoad) {
        values.Load(formula, own, first, step, count);
      } else {
        const int latest = number > 0 ? formula.steps[number - 1].result : -1;
        FormulaValues b = values;
        if (own.a != latest) values.Fetch(own, own.a);
        if (own.action == Formula::Action::kCast) {
          values.Cast(own);
        } else {
          if (own.b != latest) b.Fetch(own, own.b);
          values.Map(own, b);
        }
      }
      if (number + 1 == formula.num_steps) return values;
      if (own.action != Formula::Action::kMap && own.dtype != DType::kFloat32)
        values.WidenFrom(own.dtype);
      if ((gpu.waiting >> number & 1) != 0) values.Park(own.result);
    }
  }

  __device__ __forceinline__ void Store(DType dtype, std::byte* out, int64_t first, int64_t step,
                                        int count) const {
    VisitBits(dtype, [&](auto zero) {
      auto* place = reinterpret_cast<decltype(zero)*>(out) + first;
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (i < count) place[i * step] = static_cast<decltype(zero)>(words[i]);
      }
    });
  }

  template <typename T>
  __device__ __forceinline__ static T FromWord(Word word) {
    return BitCast<T>(static_cast<Bits<sizeof(T)>>(word));
  }

  // Calls `visit` with a zero of the type in which a word holds the dtype's values.
  template <typename Visit>
  __device__ __forceinline__ static void VisitHeld([[maybe_unused]] DType dtype,
                                                   const Visit& visit) {
    if constexpr (kIsWide) {
      if (dtype == DType::kFloat64) return visit(double{});
      if (VisitDType(dtype, [](auto zero) { return std::is_integral_v<Held<decltype(zero)>>; }))
        return visit(int64_t{});
    }
    visit(float{});
  }

  Word words[kItems];

 private:
  template <size_t kBytes>
  using Bits = std::conditional_t<kBytes <= 2, std::conditional_t<kBytes == 1, uint8_t, uint16_t>,
                                  std::conditional_t<kBytes == 4, uint32_t, uint64_t>>;

  template <typename T>
  using Held = std::conditional_t<!kIsWide || std::is_same_v<T, float> || kIsNarrowFloat<T>, float,
                                  std::conditional_t<std::is_same_v<T, double>, double, int64_t>>;

  template <typename T>
  __device__ __forceinline__ static Word ToWord(T value) {
    return BitCast<Bits<sizeof(T)>>(value);
  }

  // VisitDType, less the types that a formula of these words cannot have.
  template <typename Visit>
  __device__ __forceinline__ static void VisitStored(DType dtype, const Visit& visit) {
    VisitDType(dtype, [&](auto zero) {
      if constexpr (kIsWide || sizeof(zero) <= 2 || std::is_same_v<decltype(zero), float>)
        visit(zero);
    });
  }

  template <typename Visit>
  __device__ __forceinline__ static void VisitBits(DType dtype, const Visit& visit) {
    const size_t size = VisitDType(dtype, [](auto zero) { return sizeof(zero); });
    if (size == sizeof(Word)) return visit(Word{});
    if constexpr (kIsWide) {
      if (size == 4) return visit(uint32_t{});
    }
    return size == 2 ? visit(uint16_t{}) : visit(uint8_t{});
  }

  using Part = Vector<Word>;
  static constexpr int kParts = kItems / Part::kSize;

  __device__ __forceinline__ static Part& Parked(int place, int part) {
    return reinterpret_cast<Part*>(
        DynamicShared())[(place * kParts + part) * kBlockThreads + ThreadIndex()];
  }

  __device__ __forceinline__ void Park(int place) const {
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      Parked(place, i / Part::kSize).values[i % Part::kSize] = words[i];
  }

  __device__ __forceinline__ void Fetch(const Formula::Step& step, int place) {
    if (place != Formula::kScalar) {
#pragma unroll
      for (int i = 0; i < kItems; ++i)
        words[i] = Parked(place, i / Part::kSize).values[i % Part::kSize];
      return;
    }
    Word scalar = 0;
    VisitHeld(step.dtype, [&](auto zero) { scalar = ToWord(step.scalar.As<decltype(zero)>()); });
#pragma unroll
    for (Word& word : words) word = scalar;
  }

  // All of a thread's loads are in flight before the first is used.
  __device__ __forceinline__ void Load(const Formula& formula, const Formula::Step& own,
                                       int64_t first, int64_t step, int count) {
#ifdef __CUDA_ARCH__
    // Otherwise each value's place is worked out before the first step, and held in registers.
    asm volatile("" : "+l"(first), "+l"(step), "+r"(count));
#endif
    const Formula::Leaf& leaf = formula.leaves[own.a];
    uint64_t offsets[kItems];
    offsets[0] = static_cast<uint64_t>(first) * leaf.stride;
#pragma unroll
    for (int i = 1; i < kItems; ++i)
      offsets[i] = offsets[i - 1] + static_cast<uint64_t>(step) * leaf.stride;
#pragma unroll 1
    for (int number = leaf.first_jump; number < leaf.end_jump; ++number) {
      const Formula::Jump& jump = formula.jumps[number];
#pragma unroll
      for (int i = 0; i < kItems; ++i)
        offsets[i] += static_cast<uint64_t>(jump.TimesBefore(first + i * step)) * jump.distance;
    }
    VisitBits(own.dtype, [&](auto zero) {
      const auto* values = reinterpret_cast<const decltype(zero)*>(leaf.values);
#pragma unroll
      for (int i = 0; i < kItems; ++i)
        words[i] = i < count ? values[static_cast<int64_t>(offsets[i])] : zero;
    });
  }

  __device__ __forceinline__ void WidenFrom(DType dtype) {
    VisitStored(dtype, [&](auto zero) {
      using T = decltype(zero);
#pragma unroll
      for (Word& word : words) word = ToWord(Convert<Held<T>>(FromWord<T>(word)));
    });
  }

  __device__ __forceinline__ void Cast(const Formula::Step& step) {
    const auto cast = [&](Word word, Word /*b*/) {
      VisitHeld(step.from, [&](auto from) {
        VisitStored(step.dtype, [&](auto to) {
          word = ToWord(Convert<decltype(to)>(FromWord<decltype(from)>(word)));
        });
      });
      return word;
    };
    if constexpr (kIsWide) {
      InTurn(*this, cast);
    } else {
      VisitStored(step.dtype, [&](auto to) {
#pragma unroll
        for (Word& word : words) word = ToWord(Convert<decltype(to)>(FromWord<float>(word)));
      });
    }
  }

  __device__ __forceinline__ void Map(const Formula::Step& step, const FormulaValues& b) {
    using F = Function;
    VisitHeld(step.dtype, [&](auto zero) {
      using T = decltype(zero);
      if (MapAtOnce<T, F::kAdd, F::kSubtract, F::kMultiply, F::kSquare>(step.function, b)) return;
      if constexpr (!kIsWide) {
        if (MapAtOnce<T, F::kDivide, F::kMaximum, F::kMinimum, F::kNegative, F::kAbs, F::kRelu,
                      F::kExp, F::kGreater, F::kKeepIf, F::kKeepUnless>(step.function, b)) {
          return;
        }
      }
      InTurn(b, [&](Word x, Word y) {
        return ToWord(Apply(step.function, FromWord<T>(x), FromWord<T>(y)));
      });
    });
  }

  // The commonest functions have a copy of their code for each value. Returns false for others.
  template <typename T, Function kFunction, Function... kOthers>
  __device__ __forceinline__ bool MapAtOnce(Function function, const FormulaValues& b) {
    if (function == kFunction) {
#pragma unroll
      for (int i = 0; i < kItems; ++i)
        words[i] = ToWord(Apply(kFunction, FromWord<T>(words[i]), FromWord<T>(b.words[i])));
      return true;
    }
    if constexpr (sizeof...(kOthers) > 0) {
      return MapAtOnce<T, kOthers...>(function, b);
    } else {
      return false;
    }
  }

  // Rotating the values keeps them in registers, with one copy of the code.
  template <typename Compute>
  __device__ __forceinline__ void InTurn(FormulaValues b, const Compute& compute) {
#pragma unroll 1
    for (int turn = 0; turn < kItems; ++turn) {
      const Word result = compute(words[0], b.words[0]);
#pragma unroll
      for (int i = 1; i < kItems; ++i) {
        words[i - 1] = words[i];
        b.words[i - 1] = b.words[i];
      }
      words[kItems - 1] = result;
    }
  }
};

}  // namespace mxpool
