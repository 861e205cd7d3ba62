#include "storage/device/build_info.h"

#include <hwy/highway.h>

#if HWY_ARCH_ARM_A64
#include <sys/auxv.h>
#endif

#include "build_facts.h"
#include "storage/base/error.h"

namespace mxpool {
namespace {

// The list is read once, before UseVectorTarget can rule any target out.
const std::vector<int64_t>& Targets() {
  static const std::vector<int64_t> kTargets = hwy::SupportedAndGeneratedTargets();
  return kTargets;
}

// Not every processor of a target has dot products, so such a target is listed a second time
// with this suffix.
constexpr const char* kWithoutDots = " without dot products";
bool ignores_dots = false;

bool CpuHasDots([[maybe_unused]] int64_t target) {
#if HWY_ARCH_X86
  if (target == HWY_AVX2) return __builtin_cpu_supports("avxvnni") != 0;
  return target <= HWY_AVX3 && __builtin_cpu_supports("avx512vnni") != 0;
#elif HWY_ARCH_ARM_A64
  return target == HWY_NEON && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace

bool HasByteDotProducts(int64_t target) { return !ignores_dots && CpuHasDots(target); }

// On Intel's processors the instruction is slower than the two multiply-adds that it replaces.
bool HasBfloat16DotProducts([[maybe_unused]] int64_t target) {
#if HWY_ARCH_X86
  return !ignores_dots && target <= HWY_AVX3 && __builtin_cpu_supports("avx512bf16") != 0 &&
         __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

std::map<std::string, std::string> BuildInfo() {
  return {{"compiler", MXPOOL_COMPILER},
          {"build type", MXPOOL_BUILD_TYPE},
          {"CUDA", MXPOOL_CUDA_BUILD},
          {"Highway", StrCat(HWY_MAJOR, '.', HWY_MINOR, '.', HWY_PATCH)}};
}

std::vector<std::string> VectorTargets(bool with_variants) {
  std::vector<std::string> names;
  for (const int64_t target : Targets()) {
    names.emplace_back(hwy::TargetName(target));
    if (with_variants && CpuHasDots(target)) names.push_back(names.back() + kWithoutDots);
  }
  return names;
}

void UseVectorTarget(const std::string& name) {
  int64_t chosen = 0;
  for (const int64_t target : Targets()) {
    if (name == hwy::TargetName(target) || name == StrCat(hwy::TargetName(target), kWithoutDots))
      chosen = target;
  }
  if (chosen == 0 && !name.empty())
    throw InvalidArgument(StrCat("there is no vector target ", name));
  ignores_dots = chosen != 0 && name != hwy::TargetName(chosen);
  hwy::SetSupportedTargetsForTest(chosen);
}

}  // namespace mxpool
