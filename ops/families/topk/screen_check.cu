// The screen's bound assumes a layout and an accuracy of the tensor cores. Each GPU is checked for
// both when it starts, and one that fails searches without the screen.
#include <dmlc/logging.h>

#include <array>
#include <atomic>
#include <cmath>
#include <memory>

#include "ops/families/topk/bounds.h"
#include "storage/device/cuda/kernel_loaders.h"
#include "storage/device/cuda/runtime.h"

namespace mxpool {
namespace {

constexpr int kRows = 40;
constexpr int kGroups = 3;
constexpr int kItems = kGroups * kBoundGroup;
constexpr int kDepth = 48;

std::array<std::atomic<bool>, kMaxGpus> has_screen{};

struct Planted {
  float queries[kRows][kDepth];
  float items[kItems][kDepth];
  float bounds[kRows][kGroups];
  uint8_t gaps[kRows][kGroups][kGroupParts];

  // The first group has small integers, which bfloat16 holds exactly, so a misplaced value shows.
  // In the second group one large term stands beside many that a sum of too few bits would drop. In
  // the third, every value is rounded down by nearly the most that it can be.
  Planted() : bounds{}, gaps{} {
    for (int k = 0; k < kDepth; ++k) {
      for (int row = 0; row < kRows; ++row)
        queries[row][k] = static_cast<float>((row * 7 + k * k) % 41 + 1);
      for (int i = 0; i < kBoundGroup; ++i) {
        items[i][k] = static_cast<float>((i * k + i / 3 + 5 * k) % 131 - 65);
        items[kBoundGroup + i][k] = k == i % kDepth ? 4096 : 0.75F;
        items[2 * kBoundGroup + i][k] = 1 + 0x1.fp-9F;
      }
    }
  }

  bool Holds(int row, int group) const {
    double best = -INFINITY;
    const GapCode code(bounds[row][group]);
    for (int i = 0; i < kBoundGroup; ++i) {
      double score = 0;
      for (int k = 0; k < kDepth; ++k)
        score += double{queries[row][k]} * items[group * kBoundGroup + i][k];
      if (!(code.BoundOfPart(gaps[row][group][i / kBoundPart], {false}) >= score)) return false;
      best = std::fmax(best, score);
    }
    return bounds[row][group] <= best + 0.01 * std::fabs(best) + 4;
  }
};

bool PassesCheck(Stream& stream, std::byte* scratch) {
  const auto planted = std::make_unique<Planted>();
  const size_t bytes = ScreenScratchBytes(kRows, kItems, kDepth);
  CHECK_LE(sizeof(Planted) + bytes, kLoaderScratchBytes);
  stream.Upload(scratch, planted.get(), sizeof(Planted));
  const ProductTask task{DType::kFloat32,
                         1,
                         kRows,
                         kItems,
                         kDepth,
                         scratch + offsetof(Planted, queries),
                         kDepth,
                         scratch + offsetof(Planted, items),
                         0,
                         kDepth,
                         1,
                         nullptr};
  const Bounds<float> bounds{reinterpret_cast<float*>(scratch + offsetof(Planted, bounds)),
                             reinterpret_cast<uint8_t*>(scratch + offsetof(Planted, gaps))};
  static_assert(sizeof(Planted) % 16 == 0);
  ScreenProduct(stream, task, {false}, bounds, scratch + sizeof(Planted), bytes);
  stream.Download(planted->bounds, bounds.of_groups, sizeof(planted->bounds));
  stream.Download(planted->gaps, bounds.gaps, sizeof(planted->gaps));
  for (int i = 0; i < kRows * kGroups; ++i) {
    if (!planted->Holds(i / kGroups, i % kGroups)) return false;
  }
  return true;
}

const bool kChecksAtStart = RegisterKernelLoader([](Stream& stream, void* scratch) {
  if (!PrepareScreen(stream)) return;
  const bool passes = PassesCheck(stream, static_cast<std::byte*>(scratch));
  has_screen[stream.context().id] = passes;
  if (!passes) {
    LOG(WARNING)
        << "mxpool: the tensor cores of " << stream.context()
        << " failed a check of their results. topk stays exact without them, but is slower";
  }
});

}  // namespace

bool HasScreen(const Stream& stream) { return has_screen[stream.context().id]; }

}  // namespace mxpool
