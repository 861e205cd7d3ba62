#include "ops/engine/read/upload.h"

#include <algorithm>
#include <utility>

#include "ops/engine/expr/stored.h"
#include "ops/engine/plan/boxes.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/region/copy.h"

namespace mxpool {
namespace {

// The region's values, if they lie in a stored pinned array that nobody else can write to.
const std::byte* PinnedInPlace(const Expr& expr, const Region& region) {
  const Expr* source = &expr;
  while (!source->inputs().empty()) source = &source->input();
  const DenseArray* stored = StoredArray(*source);
  if (stored == nullptr || !stored->buffer()->is_pinned() || expr.bulk().external) return nullptr;
  const std::byte* values = expr.InPlace(region);
  return AddressOf(values) - AddressOf(stored->data()) < stored->bytes() ? values : nullptr;
}

class UploadExpr final : public Primitive<UploadOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& region, Survey& survey) const override {
    Scratch scratch = Scratch::Staging(survey.ToRead(input(), region).local);
    for (const Axis& axis : region) {
      if (axis.list == nullptr) continue;
      const size_t bytes = axis.count * sizeof(int64_t);
      scratch += Scratch::Local(bytes) + Scratch::Staging(bytes) + Scratch::Staging(bytes);
    }
    return HasList(region) ? scratch + Scratch::Local(BytesOf(region)) : scratch;
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    Region distinct = region;
    Region repeats = WholeRegion(ShapeOf(region));
    for (int i = 0; i < region.size(); ++i) {
      if (region[i].list != nullptr) Deduplicate(i, distinct[i], repeats[i], workspace);
    }
    const size_t bytes = BytesOf(distinct);
    std::byte* arrived = HasList(region) ? workspace.Take(bytes) : out;
    if (bytes > 0) Send(distinct, arrived, workspace);
    if (HasList(region)) {
      Gather(workspace.stream(), dtype(), arrived, ShapeOf(distinct), repeats, out);
    }
  }

 private:
  void Send(const Region& region, std::byte* to, const Workspace& workspace) const {
    const size_t bytes = BytesOf(region);
    Workspace host = workspace.OnHost();
    Uploader* uploader = workspace.uploader();
    if (uploader == nullptr || !uploader->StartFor(bytes)) {
      return workspace.stream().Upload(to, Read(input(), region, host), bytes);
    }
    if (const std::byte* pinned = PinnedInPlace(input(), region)) {
      return uploader->SendPinned(to, pinned, bytes);
    }
    const size_t element = SizeOf(dtype());
    const Tiling pieces(region, static_cast<int64_t>(uploader->slot_bytes() / element));
    for (int64_t number = 0; number < pieces.num_tiles(); ++number) {
      const Tile piece = pieces[number];
      uploader->Send(to + piece.offset * element, piece.size * element,
                     [&](std::byte* slot) { Evaluate(input(), piece.region, slot, host); });
    }
  }

  // Turns `axis`, whose list is on the GPU, into its distinct indices on the host. `repeats` gets
  // each entry's place among them, on the GPU.
  void Deduplicate(int number, Axis& axis, Axis& repeats, Workspace& workspace) const {
    const int64_t count = axis.count;
    auto* wanted = workspace.TakeStaging<int64_t>(count);
    auto* sorted = workspace.TakeStaging<int64_t>(count);
    auto* places = workspace.Take<int64_t>(count);
    workspace.stream().Download(wanted, axis.list, count * sizeof(int64_t));
    for (int64_t i = 0; i < count; ++i) wanted[i] = axis.start + axis.step * wanted[i];
    if (number == 0) input().MarkZeroRows(wanted, count);

    int64_t* end = std::remove_copy(wanted, wanted + count, sorted, kAbsent);
    std::sort(sorted, end);
    end = std::unique(sorted, end);
    for (int64_t i = 0; i < count; ++i) {
      if (wanted[i] != kAbsent) wanted[i] = std::lower_bound(sorted, end, wanted[i]) - sorted;
    }
    workspace.stream().Upload(places, wanted, count * sizeof(int64_t));
    axis = Axis::Listed(sorted, end - sorted);
    repeats = Axis::Listed(places, count);
  }
};

}  // namespace

const Kind UploadOp::kKind = Register<UploadExpr>("upload", kInputsOrigin);

ExprPtr Upload(ExprPtr input, Context gpu) {
  if (input->context().SameDevice(gpu)) return input;
  CHECK(gpu.is_gpu() && !input->context().is_gpu());
  return MakeExpr<UploadExpr>({gpu, input->shape(), input->dtype(), {input}});
}

Context OperatorContext(const std::vector<Context>& operands) {
  Context chosen = *operands.begin();
  for (const Context operand : operands) {
    if (!operand.is_gpu()) continue;
    if (chosen.is_gpu() && chosen != operand) {
      throw InvalidArgument(StrCat("the operands are on ", chosen, " and ", operand,
                                   "; move one with as_in_context"));
    }
    chosen = operand;
  }
  return chosen;
}

}  // namespace mxpool
