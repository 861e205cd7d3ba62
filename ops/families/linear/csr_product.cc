#include "ops/families/linear/csr_product.h"

#include "ops/engine/plan/planner.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/linear/csr_product_kernel.h"
#include "ops/families/sparse/csr_expr.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

constexpr int64_t kGranule = 16;
constexpr int kCpuWidth = 16;

template <typename T>
void Add(Stream& stream, const EntryBlock& block, int64_t rows, const T* values,
         const std::byte* picked, T* out, int64_t columns) {
  const auto* right = reinterpret_cast<const T*>(picked);
  if (stream.on_gpu()) {
    return ForEach(stream, rows * columns, AddEntries<T, 1>{block, values, right, out, columns});
  }
  const AddEntries<T, kCpuWidth> add{block, values, right, out, columns};
  ForEachOnCpu(rows * add.groups(), add, 4 * CeilDiv(block.count, rows));
}

template <typename T>
void Add(Stream& stream, const AddInChains<T>& task, int64_t rows) {
  if constexpr (kWithCuda) {
    if (stream.on_gpu()) return ForEachOnGpu(stream, rows * task.columns, task);
  }
  AddInChainsOnCpu(task, rows);
}

template <typename T>
typename AddCsrRows<T>::Operand OperandOf(const CsrArray& csr) {
  return {csr.indptr.data_as<int64_t>(), csr.indices.data_as<int64_t>(), csr.values.data_as<T>()};
}

// Like a lookup, this product asks its right operand for a list of rows, so that operand may be any
// expression.
class CsrProductExpr final : public Primitive<CsrProductOp> {
 public:
  CsrProductExpr(const NodeSpec& node, CsrProductOp op)
      : Primitive(node, op, static_cast<double>(AsCsr(*node.inputs[0]).longest_row())) {}

  Scratch Needs(const Region& region, Survey& survey) const override {
    if (ReadsRightAsCsr(region)) return {};
    if (CouldReadRightInPlace(region) && input(1).AllInPlace() != nullptr)
      return has_bias() ? survey.ToRead(input(2), {region[1]}) : Scratch{};
    const int64_t most = std::min(csr().longest_row(), kGranule * Blocks::kMaxMultiplier);
    const int64_t entries =
        survey.Block(std::min(region[0].count, kGranule * Blocks::kMaxMultiplier) * most, kGranule);
    Scratch picked = survey.ToRead(input(1), {Axis::ListedLater(entries), region[1]});
    if (has_bias())
      picked = Scratch::Local(BytesOf(region)) + picked.Max(survey.ToRead(input(2), {region[1]}));
    if (region[0].is_consecutive()) return picked;
    const size_t table = TableSize(region) * sizeof(int64_t);
    return Scratch::Local(table) + Scratch::Staging(context().is_gpu() ? table : 0) +
           Scratch::Staging(context().is_gpu() ? region[0].count * sizeof(int64_t) : 0) +
           Scratch::Local(entries * sizeof(int64_t)) + picked;
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    if (dtype() == DType::kFloat32)
      return Multiply(region, reinterpret_cast<float*>(out), workspace);
    Multiply(region, reinterpret_cast<double*>(out), workspace);
  }

 private:
  const CsrExpr& csr() const { return AsCsr(input(0)); }
  static int64_t TableSize(const Region& region) { return 2 * region[0].count + 1; }

  bool has_bias() const { return inputs().size() > 2; }

  bool ReadsRightAsCsr(const Region& region) const {
    return !has_bias() && input(1).Is<CsrOp>() && region[1].is_consecutive();
  }

  bool CouldReadRightInPlace(const Region& region) const {
    return !(has_bias() && context().is_gpu()) && region[1].is_consecutive();
  }

  // All of the right operand, if it is stored or the read has kept it.
  const std::byte* WholeRight(const Workspace& workspace) const {
    if (const std::byte* stored = input(1).AllInPlace()) return stored;
    const Kept* kept = workspace.memo() != nullptr ? workspace.memo()->kept() : nullptr;
    return kept != nullptr ? kept->InPlace(input(1), WholeRegion(input(1).shape())) : nullptr;
  }

  // Returns the rows' EntryBlock::offsets on the host, and an empty EntryBlock whose tables are on
  // the device. For consecutive rows, both point straight into the array's indptr.
  std::pair<const int64_t*, EntryBlock> ListRows(const Region& region, Workspace& workspace) const {
    const int64_t* indptr = csr().host_indptr();
    if (region[0].is_consecutive()) {
      const int64_t* on_device = csr().parts().indptr.data_as<int64_t>() + region[0].start;
      return {indptr + region[0].start, {on_device, on_device, 0, 0}};
    }
    const Axis rows = OnHost(region[0], workspace);
    auto* offsets = workspace.TakeHost<int64_t>(TableSize(region));
    int64_t* starts = offsets + rows.count + 1;
    offsets[0] = 0;
    for (int64_t i = 0; i < rows.count; ++i) {
      starts[i] = indptr[rows[i]];
      offsets[i + 1] = offsets[i] + indptr[rows[i] + 1] - starts[i];
    }
    Stream& stream = workspace.stream();
    int64_t* table = stream.on_gpu() ? workspace.Take<int64_t>(TableSize(region)) : offsets;
    if (stream.on_gpu()) stream.Upload(table, offsets, TableSize(region) * sizeof(int64_t));
    return {offsets, {table, table + rows.count + 1, 0, 0}};
  }

  template <typename T>
  void Multiply(const Region& region, T* out, Workspace workspace) const {
    Stream& stream = workspace.stream();
    const CsrArray& parts = csr().parts();
    const int64_t* indices = parts.indices.data_as<int64_t>();
    const int64_t columns = region[1].count;
    const int64_t last_chain = (parts.shape[1] - 1) / kChainLength;
    const auto bias = [&] {
      return has_bias() ? reinterpret_cast<const T*>(Read(input(2), {region[1]}, workspace))
                        : nullptr;
    };
    if (const std::byte* whole = WholeRight(workspace);
        whole != nullptr && CouldReadRightInPlace(region) && !ReadsRightAsCsr(region)) {
      const T* right = reinterpret_cast<const T*>(whole) + region[1].start;
      const CsrProductTask<T> task{parts.indptr.data_as<int64_t>(),
                                   indices,
                                   parts.values.data_as<T>(),
                                   region[0],
                                   right,
                                   shape()[1],
                                   columns,
                                   out};
      if constexpr (kWithCuda) {
        if (stream.on_gpu()) return MultiplyCsrOnGpu(stream, task);
      }
      return MultiplyCsrOnCpu(task, {bias(), last_chain}, parts.values.shape().size() / shape()[0]);
    }
    Fill(stream, dtype(), {}, reinterpret_cast<std::byte*>(out), SizeOf(region));
    if (ReadsRightAsCsr(region)) {
      const CsrExpr& right = AsCsr(input(1));
      const AddCsrRows<T> add{OperandOf<T>(parts), OperandOf<T>(right.parts()), region[0],
                              region[1], out};
      return ForEach(stream, region[0].count, add, 16 * csr().longest_row() + 1);
    }
    const auto rows = ListRows(region, workspace);
    const int64_t* offsets = rows.first;
    const int64_t* end = offsets + region[0].count + 1;
    T* chains = has_bias() ? workspace.Take<T>(SizeOf(region)) : nullptr;
    if (has_bias()) Fill(stream, dtype(), {}, reinterpret_cast<std::byte*>(chains), SizeOf(region));
    ForEachBlock(
        end[-1] - offsets[0], kGranule, workspace,
        [&](int64_t done, int64_t count, Workspace room) {
          const int64_t first = offsets[0] + done;
          const int64_t row = std::upper_bound(offsets, end, first) - offsets - 1;
          const int64_t touched = std::lower_bound(offsets, end, first + count) - offsets - row;
          const EntryBlock block{rows.second.offsets + row, rows.second.starts + row, first, count};
          const int64_t* list = indices + first;
          if (!region[0].is_consecutive()) {
            auto* gathered = room.Take<int64_t>(count);
            ForEach(stream, touched, ListEntries{block, indices, gathered},
                    CeilDiv(count, touched));
            list = gathered;
          }
          const std::byte* picked = Read(input(1), {Axis::Listed(list, count), region[1]}, room);
          const T* values = parts.values.data_as<T>();
          T* sums = out + row * columns;
          if (!has_bias()) return Add(stream, block, touched, values, picked, sums, columns);
          Add(stream,
              AddInChains<T>{block, values, indices, reinterpret_cast<const T*>(picked),
                             chains + row * columns, sums, columns, last_chain},
              touched);
        });
    if (has_bias()) ForEach(stream, SizeOf(region), EndChains<T>{chains, bias(), out, columns});
  }
};

}  // namespace

const Kind CsrProductOp::kKind = Register<CsrProductExpr>("csr_product", "dot");

ExprPtr CsrProduct(const NDArray& left, const ExprPtr& right, const ExprPtr& bias) {
  CHECK(left.stype() == StorageType::kCsr);
  std::vector<ExprPtr> operands{left.Snapshot(), right};
  if (bias != nullptr) operands.push_back(bias);
  return MakeExpr<CsrProductExpr>(
      {left.context(), {left.shape()[0], right->shape()[1]}, left.dtype(), std::move(operands)});
}

}  // namespace mxpool
