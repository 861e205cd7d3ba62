#include "ops/families/convert/overwrite.h"

#include "ops/engine/plan/interrupt.h"
#include "ops/families/convert/convert_array.h"

namespace mxpool {

void OverwriteAll(std::vector<NDArray> targets, std::vector<NDArray> sources) {
  CHECK_EQ(targets.size(), sources.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i].stype() != StorageType::kDense || targets[i].can_repoint()) continue;
    if (sources[i].is_lazy() || sources[i].is_external()) sources[i] = Materialized(sources[i]);
    sources[i] = sources[i].Share();
    targets[i].Modify(false, [](const DenseArray&) {});
  }
  const DeferInterrupts whole;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i].stype() != StorageType::kDense) {
      targets[i].Replace(sources[i].Snapshot());
    } else if (!targets[i].Repoint(sources[i].Snapshot())) {
      CopyInto(sources[i], targets[i]);
    }
  }
}

}  // namespace mxpool
