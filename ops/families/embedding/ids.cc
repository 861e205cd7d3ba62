#include "ops/families/embedding/ids.h"

#include <algorithm>
#include <atomic>
#include <charconv>

#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/convert.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

// Scanning more ids than this would take the host longer than waiting for a GPU to check them.
constexpr int64_t kMostScannedIds = 1 << 16;

// Returns the position of the first bad id, or the count.
int64_t ResolveOnCpu(const ResolveTask& task) {
  std::atomic<int64_t> first_bad{task.count};
  VisitDType(task.dtype, [&](auto zero) {
    ParallelFor(task.count, kForEachGrain, [&](int64_t begin, int64_t end) {
      const auto* ids = reinterpret_cast<const decltype(zero)*>(task.ids);
      int64_t* indices = task.indices;
      const IdRule rule = task.rule;
      int64_t i = begin;
      while (i < end && (indices[i] = rule.Resolve(ids[i])) != kBadId) ++i;
      for (int64_t seen = first_bad; i < end && i < seen;) first_bad.compare_exchange_weak(seen, i);
    });
  });
  return first_bad;
}

template <typename T>
std::string FormatId(T value) {
  char text[400];  // the largest double, in full
  if constexpr (std::is_floating_point_v<T>) {
    return {text, std::to_chars(text, std::end(text), value, std::chars_format::fixed).ptr};
  } else {
    return std::to_string(value);
  }
}

std::string FormatPosition(int64_t position, const Shape& shape) {
  if (shape.rank() <= 1) return std::to_string(position);
  Dims index = shape.Strides();
  for (int axis = 0; axis < shape.rank(); ++axis)
    index[axis] = position / index[axis] % shape[axis];
  return FormatTuple(index.begin(), index.end());
}

[[noreturn]] void RefuseId(const char* name, const DenseArray& ids, int64_t position, IdRule rule) {
  throw OutOfRange(VisitDType(ids.dtype(), [&](auto id) {
    ComputeStream(ids.context()).Download(&id, ids.data_as<decltype(id)>() + position, sizeof(id));
    const std::string which = StrCat(name, ": id ", FormatId(Widen(id)), " at position ",
                                     FormatPosition(position, ids.shape()));
    if (std::isnan(static_cast<double>(Widen(id)))) return which + " is NaN, not a number";
    if (rule.IsRounded(id)) {
      return StrCat(which, " is a float32 beyond 2^24, where ids get rounded to their neighbours, ",
                    "and the table has ", rule.limit, " rows; make the ids with dtype='int64'");
    }
    return StrCat(which, " is out of bounds: the limit is ", rule.limit, ", so ids run from 0 to ",
                  rule.limit - 1);
  }));
}

DenseArray NewIndices(const DenseArray& ids, Context context) {
  return {context, ids.shape(), DType::kInt64, "a lookup's ids"};
}

ResolveTask TaskFor(const DenseArray& ids, IdRule rule, int64_t* indices) {
  return {ids.data(), ids.dtype(), ids.shape().size(), rule, indices};
}

DenseArray ResolveFromHost(const char* name, const DenseArray& ids, IdRule rule, Context context) {
  DenseArray indices = NewIndices(ids, context.is_gpu() ? ids.context() : context);
  const int64_t first_bad = ResolveOnCpu(TaskFor(ids, rule, indices.data_as<int64_t>()));
  if (const MappedFile* file = ids.buffer()->file()) file->CheckUnchanged();
  if (first_bad < ids.shape().size()) RefuseId(name, ids, first_bad, rule);
  return indices;
}

// The bound is tried as an id of the array's own dtype, since a cast may have changed the values.
bool AreKnownToBeBelow(const DenseArray& ids, int64_t limit) {
  const std::optional<int64_t> largest = ids.buffer()->largest_id();
  return largest && VisitDType(ids.dtype(), [&](auto zero) {
           return IdRule{limit, IdMode::kRaise}.Resolve(Convert<decltype(zero)>(*largest)) ==
                  *largest;
         });
}

// The host waits only for ids that must raise if they are bad, and that it knows nothing of.
DenseArray ResolveFromGpu(const char* name, const DenseArray& ids, IdRule rule) {
  Stream& stream = ComputeStream(ids.context());
  const bool is_own_buffer = ids.is_whole_buffer() && !ids.buffer()->is_external();
  const bool are_known = AreKnownToBeBelow(ids, rule.limit);
  const bool are_kept = are_known || rule.mode == IdMode::kRaise;
  // Sharing a part of a buffer would make a write to the rest copy all of it.
  const bool are_indices = ids.dtype() == DType::kInt64 && is_own_buffer && are_kept;
  DenseArray indices = are_indices ? ids : NewIndices(ids, ids.context());
  const ResolveTask task = TaskFor(ids, rule, are_indices ? nullptr : indices.data_as<int64_t>());
  if constexpr (kWithCuda) {
    if (!are_known && (IsFloat(ids.dtype()) || rule.mode == IdMode::kRaise) && task.count > 0) {
      const int64_t first_bad = CheckIdsOnGpu(stream, task);
      if (first_bad < task.count) RefuseId(name, ids, first_bad, rule);
      if (is_own_buffer && are_kept) ids.buffer()->set_largest_id(rule.limit - 1);
    } else if (!are_indices) {
      ConvertIdsOnGpu(stream, task);
    }
  }
  // Whoever shares the ids may overwrite them as soon as this call returns.
  if (ids.buffer()->is_external()) stream.Synchronize();
  return indices;
}

}  // namespace

void NoteUploadedIds(const DenseArray& source, const DenseArray& copy) {
  const int64_t count = source.shape().size();
  const bool is_upload = !source.context().is_gpu() && copy.context().is_gpu();
  if (!is_upload || count > kMostScannedIds || !source.is_aligned()) return;
  VisitDType(source.dtype(), [&](auto zero) {
    const auto* values = source.data_as<const decltype(zero)>();
    const IdRule any{INT32_MAX, IdMode::kRaise};
    int64_t largest = 0;
    for (int64_t i = 0; i < count; ++i) {
      // Stopping at a fraction spares arrays that are plainly no ids.
      const int64_t index = any.Resolve(values[i]);
      if (index == kBadId || static_cast<double>(index) != static_cast<double>(Widen(values[i])))
        return;
      largest = std::max(largest, index);
    }
    copy.buffer()->set_largest_id(largest);
  });
}

DenseArray ResolveIds(const char* name, const NDArray& ids, int64_t limit, IdMode mode,
                      Context context) {
  if (ids.stype() != StorageType::kDense) {
    throw InvalidArgument(StrCat(name, ": the ids must be dense, not ", ids.stype()));
  }
  if (limit == 0 && ids.shape().size() > 0) {
    throw OutOfRange(StrCat(name, ": cannot take from an axis of length 0"));
  }
  const std::optional<DenseArray> stored = ids.StoredValues();
  const DenseArray given = stored ? *stored : Materialize(ids.Snapshot(), ids.context());
  const IdRule rule{limit, mode};
  DenseArray indices =
      OnContext(given.context().is_gpu() ? ResolveFromGpu(name, given, rule)
                                         : ResolveFromHost(name, given, rule, context),
                context);
  if (context.is_gpu() && indices.buffer() != given.buffer())
    indices.buffer()->set_largest_id(limit - 1);
  return indices;
}

}  // namespace mxpool
