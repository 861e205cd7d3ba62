// A few columns of a product, and the pairs among them that may still win. Included once for each
// vector target.
#if defined(MXPOOL_PANEL_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_PANEL_CPU_INL_H_
#undef MXPOOL_PANEL_CPU_INL_H_
#else
#define MXPOOL_PANEL_CPU_INL_H_
#endif

#include <hwy/aligned_allocator.h>

#include "ops/families/topk/lines_cpu-inl.h"
#include "ops/families/topk/thresholds_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

template <typename T>
hwy::AlignedFreeUniquePtr<T[]> NewAligned(int64_t count) {
  auto values = hwy::AllocateAligned<T>(count);
  if (!values) throw std::bad_alloc();
  return values;
}

template <typename Visit>
HWY_INLINE void ForEachBit(uint64_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

// Up to kPanel columns of a task.
struct Panel {
  static Panel At(const ProductTask& task, int64_t first, int64_t end) {
    return {task, first, static_cast<int>(std::min<int64_t>(kPanel, end - first))};
  }

  uint64_t all() const { return UINT64_MAX >> (64 - count); }

  const ProductTask& task;
  int64_t first;
  int count;
};

// The pairs of a row and a panel's column that may still win.
struct Candidates {
  void SetAll(const ProductPart& part, const Panel& panel) {
    count = part.end_row - part.first_row;
    for (int64_t i = 0; i < count; ++i) rows[i] = static_cast<int32_t>(part.first_row + i);
    std::fill_n(columns, count, panel.all());
  }

  // Appends a row if it has columns left. Narrow calls this in place, over entries it has read.
  HWY_INLINE void Keep(int64_t row, uint64_t its_columns) {
    rows[count] = static_cast<int32_t>(row);
    columns[count] = its_columns;
    count += its_columns != 0 ? 1 : 0;
  }

  void KeepOnly(uint64_t wanted) {
    const int64_t before = std::exchange(count, 0);
    for (int64_t i = 0; i < before; ++i) Keep(rows[i], columns[i] & wanted);
  }

  int64_t pairs() const {
    int64_t sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += __builtin_popcountll(columns[i]);
    return sum;
  }

  // The columns that some row has left.
  uint64_t used() const {
    uint64_t any = 0;
    for (int64_t i = 0; i < count; ++i) any |= columns[i];
    return any;
  }

  int64_t count = 0;
  int32_t rows[ProductPart::kMostRows];
  uint64_t columns[ProductPart::kMostRows];  // a bit for each of the panel's columns
};

// A panel's columns as lines of float32, which have length 1 under the cosine. A column that does
// not lie in memory like that is converted when it is first asked for.
class PanelLines {
 public:
  explicit PanelLines(Metric metric) : is_unit_(metric == Metric::kCosine) {}

  void StartPanel() { loaded_ = 0; }
  const float* operator[](int i) const { return lines_[i]; }

  HWY_NOINLINE void Load(const Panel& panel, uint64_t columns) {
    const ProductTask task = panel.task;
    const bool is_plain = task.has_plain_right() && task.right_depth_stride == 1;
    columns &= ~loaded_;
    loaded_ |= columns;
    if (!room_ && (is_unit_ || !is_plain)) room_ = NewAligned<float>(kPanel * task.depth);
    const auto own = [&](int i) { return room_.get() + i * task.depth; };
    double scales[kPanel] = {};
    ForEachBit(columns, [&](int i) HWY_ATTR {
      if (columns == panel.all() && task.depth >= kLeastScreenedDepth)
        FetchAhead(task, panel.first + i);
      if (!is_plain) ReadColumn(task, panel.first + i, own(i));
      lines_[i] =
          is_plain ? reinterpret_cast<const float*>(task.ColumnAt(panel.first + i)) : own(i);
      if (is_unit_) scales[i] = SumOfSquares(task.depth, lines_[i]);
    });
    if (!is_unit_ || columns == 0) return;
    for (double& scale : scales) scale = ScaleToUnit(scale);
    ForEachBit(columns, [&](int i) HWY_ATTR {
      ScaleLine(std::exchange(lines_[i], own(i)), task.depth, scales[i], own(i));
    });
  }

  // The whole panel, as the only columns of a product.
  ProductTask AsTask(const Panel& panel) {
    ProductTask task = panel.task.Columns(panel.first, panel.count);
    if (!is_unit_) return task;
    Load(panel, panel.all());
    if (task.bias != nullptr) {
      for (int i = 0; i < panel.count; ++i) biases_[i] = task.BiasAt(i);
      task.bias = reinterpret_cast<const std::byte*>(biases_);
    }
    task.right = reinterpret_cast<const std::byte*>(room_.get());
    task.right_column_stride = task.depth;
    task.right_depth_stride = 1;
    task.right_format = FloatFormat::kFloat32;
    task.listed = nullptr;
    return task;
  }

 private:
  bool is_unit_;
  uint64_t loaded_ = 0;
  const float* lines_[kPanel] = {};
  float biases_[kPanel] = {};
  hwy::AlignedFreeUniquePtr<float[]> room_;
};

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
