#include "ops/families/optimizer/update.h"

#include <algorithm>
#include <list>
#include <numeric>

#include "ops/engine/read/consumers.h"
#include "ops/families/autograd/gradient.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/embedding/take.h"
#include "ops/families/loss/class_gradient.h"
#include "ops/families/optimizer/gradient_stream.h"
#include "ops/families/sparse/row_sparse.h"
#include "ops/families/sparse/row_update.h"
#include "ops/families/sparse/spread_rows.h"

namespace mxpool {
namespace {

constexpr const char* kOrigin = "an optimiser's update";

bool IsDense(const NDArray& array) { return array.stype() == StorageType::kDense; }

// One update, on its way to being a kernel's task.
struct Job {
  explicit Job(Update given) : update(std::move(given)), targets{update.weight} {
    targets.insert(targets.end(), update.states.begin(), update.states.end());
    if (update.master) targets.push_back(*update.master);
  }

  const Shape& shape() const { return update.weight.shape(); }
  int64_t length() const { return shape().rank() > 0 ? shape()[0] : 1; }
  int64_t width() const { return shape().size() / length(); }
  DType state_dtype() const {
    const DType own = update.weight.dtype();
    return targets.back().dtype() == own && !update.master ? own : ComputeType(own);
  }

  Update update;
  std::vector<NDArray> targets;
  std::optional<IndexList> rows;       // the rows to change, unless all change
  std::optional<DenseArray> gradient;  // for those rows, unless it is streamed
  std::vector<RowPlaces> places;
};

void Check(const Job& job) {
  const Update& update = job.update;
  const NDArray& weight = update.weight;
  if (!IsFloat(weight.dtype()))
    throw InvalidArgument(StrCat("a weight holds floats, not ", weight.dtype()));
  CHECK_EQ(update.states.size(), static_cast<size_t>(StatesOf(update.method)));
  const auto require = [&](const char* what, const NDArray& array, DType dtype, bool has_shape) {
    if (!has_shape || array.dtype() != dtype || !array.context().SameDevice(weight.context()) ||
        array.stype() == StorageType::kCsr) {
      throw InvalidArgument(StrCat("the ", what, " is ", array.stype(), ' ', array.shape(), ' ',
                                   array.dtype(), " on ", array.context(),
                                   ", which does not suit a weight of ", weight.shape(), ' ',
                                   weight.dtype(), " on ", weight.context()));
    }
  };
  require("weight", weight, weight.dtype(), true);
  require("gradient", update.gradient, weight.dtype(), update.gradient.shape() == weight.shape());
  if (const std::optional<NDArray>& master = update.master) {
    CHECK(weight.dtype() != ComputeType(weight.dtype()));
    require("master copy", *master, DType::kFloat32, master->shape() == weight.shape());
  }
  for (const NDArray& state : update.states) {
    const Shape& shape = state.shape();
    require("state", state, job.state_dtype(),
            update.method == Method::kGroupAdaGrad
                ? shape.rank() > 0 && shape[0] == job.length() && shape.size() == shape[0]
                : shape == weight.shape());
  }
}

void CheckDistinct(const std::vector<Job>& jobs) {
  std::vector<const NDArray*> seen;
  for (const Job& job : jobs) {
    for (const NDArray& target : job.targets) {
      if (std::any_of(seen.begin(), seen.end(),
                      [&](const NDArray* other) { return target.SharesCellWith(*other); }))
        throw InvalidArgument(
            "one array, or a view of it, is a weight or a state twice in one update");
      seen.push_back(&target);
    }
  }
}

// Whether a zero gradient leaves a row unchanged. If so, even an update that is not lazy can skip
// the rows without a gradient.
bool ZerosChangeNothing(const Update& update) {
  const Method method = update.method;
  return update.rates.wd == 0 && (method == Method::kSgd || ((method == Method::kAdaGrad ||
                                                              method == Method::kGroupAdaGrad) &&
                                                             update.rates.epsilon > 0));
}

// Adds the rows that the weight or a state stores to `rows`. Any other row is zero in all of them,
// and stays zero.
IndexList RowsInUse(const Job& job, IndexList rows) {
  for (const NDArray& target : job.targets) {
    if (IsDense(target)) {
      rows = IndexList(job.length(), kOrigin);
      std::iota(rows.begin(), rows.end(), 0);
      break;
    }
    rows = Union(rows, IndexList(SortedRowsOf(target.Snapshot()).indices), kOrigin);
  }
  return rows;
}

// Finds the rows to change and their gradient, unless it is dense and lazy.
void FindGradient(Job& job) {
  const Update& update = job.update;
  const ExprPtr all = update.gradient.Snapshot();
  all->CheckFiles();
  if (all->bulk().abstract)
    throw InvalidArgument("an earlier update used up this gradient; run backward again");
  const bool are_dense = std::all_of(job.targets.begin(), job.targets.end(), IsDense);
  const bool is_lazy = (update.is_lazy && !IsDense(update.gradient)) || ZerosChangeNothing(update);
  if (are_dense && !(is_lazy && (!IsDense(update.gradient) || all->Is<SpreadRowsOp>()))) {
    if (all->AllInPlace() != nullptr) job.gradient = StoredNow(all, kOrigin);
    return;
  }
  const SortedRows own =
      all->Is<SpreadRowsOp>()
          ? SortedRows{StoredInput(*all, 1), all->inputs()[0]}
          : SortedRowsOf(ToStorageType(update.gradient, StorageType::kRowSparse).Snapshot());
  job.rows = is_lazy ? IndexList(own.indices) : RowsInUse(job, IndexList(own.indices));
  job.gradient = StoredNow(
      is_lazy ? own.values : Take(kOrigin, all, 0, job.rows->On(all->context())), kOrigin);
}

bool IsWide(const Job& job) { return mxpool::IsWide(*job.update.gradient.Snapshot()); }

// Groups the jobs whose gradients are to be streamed, and stores the other lazy gradients.
std::vector<std::vector<Job*>> GroupStreamed(std::vector<Job>& jobs) {
  std::vector<std::vector<Job*>> groups;
  for (const bool wide : {true, false}) {
    for (Job& job : jobs) {
      if (job.gradient || IsWide(job) != wide) continue;
      NDArray& gradient = job.update.gradient;
      const bool is_of_loss = !ClassGradientsIn(gradient.Snapshot()).empty();
      const auto group = std::find_if(groups.begin(), groups.end(), [&](const auto& others) {
        return is_of_loss && others[0]->length() == job.length() &&
               others[0]->update.gradient.context().SameDevice(gradient.context());
      });
      if (group != groups.end()) {
        group->push_back(&job);
      } else if (wide || (job.shape().rank() > 0 && gradient.Snapshot()->bytes() >
                                                        Pool::Get(gradient.context()).room() / 2)) {
        groups.push_back({&job});
      } else {
        // A gradient that may hold a weight is stored in its own array, which releases the weight.
        if (is_of_loss && !gradient.is_lazy_part())
          gradient.Modify(false, [](const DenseArray&) {});
        job.gradient = StoredNow(gradient.Snapshot(), kOrigin);
      }
    }
  }
  return groups;
}

void MakeWritable(Job& job) {
  const DenseArray slots = job.rows ? job.rows->On(job.update.weight.context()) : DenseArray();
  for (NDArray& target : job.targets) {
    if (!IsDense(target)) {
      job.places.push_back(LocateRows(target, *job.rows));
      continue;
    }
    target.StoreHolders(nullptr);
    target.Modify(false,
                  [&](const DenseArray& values) { job.places.push_back({values, slots, {}, {}}); });
  }
}

void Apply(const Job& job, const Axis& rows, const std::byte* gradient) {
  const Update& update = job.update;
  StepTask task{update.method,
                update.rates,
                update.weight.dtype(),
                job.state_dtype(),
                gradient,
                rows.count,
                job.width(),
                update.master.has_value(),
                {}};
  for (size_t i = 0; i < job.places.size(); ++i) {
    const RowPlaces& places = job.places[i];
    const NDArray& target = job.targets[i];
    const size_t row_bytes = target.shape().size() / job.length() * SizeOf(target.dtype());
    task.targets[i] = {places.values.data() + rows.start * row_bytes,
                       places.slots.data_as<int64_t>(), places.tail.data(),
                       places.tail_slots.data_as<int64_t>()};
  }
  if (rows.count == 0) return;
  if constexpr (kWithCuda) {
    if (update.weight.context().is_gpu())
      return StepOnGpu(ComputeStream(update.weight.context()), task);
  }
  StepOnCpu(task);
}

}  // namespace

void ApplyUpdates(std::vector<Update> updates) {
  const RefuseToCrawl brisk;
  std::vector<Job> jobs;
  for (Update& update : updates) {
    Check(jobs.emplace_back(std::move(update)));
    if (jobs.back().shape().size() == 0) jobs.pop_back();
  }
  CheckDistinct(jobs);
  for (Job& job : jobs) FindGradient(job);
  const std::vector<std::vector<Job*>> groups = GroupStreamed(jobs);
  std::list<GradientStream> streams;
  for (const std::vector<Job*>& group : groups) {
    std::vector<GradientStream::Member> members;
    members.reserve(group.size());
    for (const Job* job : group) members.push_back({job->update.weight, job->update.gradient});
    streams.emplace_back(std::move(members));
  }
  for (Job& job : jobs) MakeWritable(job);
  for (GradientStream& stream : streams) stream.Lease();

  const DeferInterrupts whole;
  auto group = groups.begin();
  for (GradientStream& stream : streams) {
    stream.Run([&](size_t member, const Axis& rows, const std::byte* values) {
      Apply(*(*group)[member], rows, values);
    });
    ++group;
  }
  for (const Job& job : jobs) {
    if (job.gradient)
      Apply(job, Axis::Whole(job.rows ? job.rows->size() : job.length()), job.gradient->data());
    if (job.update.weight.is_external()) ComputeStream(job.update.weight.context()).Synchronize();
  }
}

}  // namespace mxpool
