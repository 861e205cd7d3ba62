#include "storage/pool/report.h"

#include <atomic>
#include <iomanip>

#include "storage/base/byte_size.h"

namespace mxpool {
namespace {

template <typename... Parts>
std::string Line(const char* label, const Parts&... parts) {
  return ReportLine(label, StrCat(parts...));
}

size_t HeldElsewhere(const PoolPicture& picture) {
  return SaturatingSub(picture.memory.total, picture.memory.free + picture.stats.committed);
}

std::string FormatState(const PoolPicture& picture) {
  const PoolStats& stats = picture.stats;
  const uint64_t blocks = stats.num_allocs - stats.num_frees;
  std::string text = Line("budget", FormatBytesExactly(stats.budget), ", ", picture.budget_origin);
  if (const int count = picture.num_processes; count > 0) {
    text += Line("in use", FormatBytes(stats.in_use), " in ", count,
                 count == 1 ? " process" : " processes") +
            Line("committed", FormatBytes(stats.committed), ", of which ",
                 FormatBytes(stats.cached), " is cached");
  } else {
    text += Line("in use", FormatBytes(stats.in_use), " in ", blocks,
                 blocks == 1 ? " block" : " blocks", "; peak ", FormatBytes(stats.peak_in_use)) +
            Line("committed", FormatBytes(stats.committed), ", of which ",
                 FormatBytes(stats.cached), " is cached; peak ", FormatBytes(stats.peak_committed));
  }
  if (picture.unpooled > 0) {
    text += Line("other", FormatBytes(picture.unpooled), kOfUnpooledMemory);
  }
  text += Line(picture.uses_host_memory ? "machine" : "device", FormatBytes(picture.memory.free),
               " free of ", FormatBytes(picture.memory.total), "; ",
               FormatBytes(HeldElsewhere(picture)), " is held outside this pool");
  if (!picture.largest.empty()) text += "\nLargest live arrays:";
  for (const auto& [size, description] : picture.largest) {
    text += Line(FormatBytes(size).c_str(), description);
  }
  return text;
}

std::string Cause(const PoolPicture& picture, Refusal refusal) {
  const size_t room = SaturatingSub(picture.memory.free + picture.stats.cached, picture.headroom);
  if (!refusal.by_device && refusal.new_pages <= room) return "It does not fit in the budget.";
  const std::string holder =
      StrCat(refusal.by_device ? "The " : "It does not fit in the budget, and the ",
             picture.uses_host_memory ? "machine (or its cgroup)" : "device");
  if (refusal.new_pages > picture.memory.total) {
    return StrCat(holder, " has only ", FormatBytes(picture.memory.total), " in all.");
  }
  return StrCat(holder, " has ", FormatBytes(picture.memory.free), " free, of which ",
                FormatBytes(picture.headroom), " is kept as headroom.\n",
                FormatBytes(HeldElsewhere(picture)),
                " is held outside this process, or by other libraries in it.");
}

std::atomic<Audience> audience{Audience::kCpp};

std::string HowToSetBudget(const PoolPicture& picture, bool is_ours, const std::string& size) {
  if (picture.num_processes > 0 || audience == Audience::kCommand) return "--budget " + size;
  if (!is_ours) return StrCat("--budget ", size, ", or install(budget=\"", size, "\")");
  if (audience == Audience::kCpp) return StrCat("storage::SetBudget(context, \"", size, "\")");
  return StrCat("mx.storage.set_budget(mx.", picture.context, ", \"", size, "\")");
}

std::string Remedies(const PoolPicture& picture, const BlockOwner* owner, Refusal refusal) {
  const PoolStats& stats = picture.stats;
  const size_t live_pages = stats.committed - stats.cached + picture.unpooled;
  const size_t attainable =
      SaturatingSub(picture.memory.free + stats.committed + picture.unpooled, picture.headroom);
  const size_t sufficient = live_pages + refusal.new_pages;
  const size_t ceiling = refusal.by_device ? attainable : stats.budget;

  const bool is_ours = owner == nullptr || owner->framework() == nullptr;
  std::string text;
  if (owner != nullptr && owner->is_result() && audience != Audience::kCommand) {
    text += audience == Audience::kCpp ? "\n  Read only a part, with nd::Slice."
                                       : "\n  Read only a slice, such as a[0][:10], or stream it "
                                         "with a.iter_chunks() or a.to_npy(path).";
  }
  if (!refusal.by_device && sufficient <= attainable) {
    const std::string size = StrCat(CeilDiv(sufficient, kMiB), "MiB");
    text +=
        StrCat("\n  A budget of ", FormatBytesExactly(sufficient),
               " would suffice for this request: ", HowToSetBudget(picture, is_ours, size), '.');
  } else if (sufficient + picture.headroom <= picture.memory.total) {
    text += StrCat("\n  Stop other programs that use this memory",
                   picture.uses_host_memory ? "" : " (nvidia-smi lists them)");
    if (!refusal.by_device) text += ", then set a budget of " + FormatBytesExactly(sufficient);
    text += '.';
  }
  if (picture.context.is_gpu() && sufficient > attainable &&
      sufficient < attainable + picture.headroom) {
    text += "\n  Lower MXNET_GPU_MEM_POOL_RESERVE, the percentage of the device that is kept free.";
  }
  if (refusal.new_pages <= ceiling && sufficient > ceiling) {
    text += StrCat("\n  Delete ", FormatBytes(sufficient - ceiling), " of live arrays.",
                   is_ours ? " A lazy result keeps its inputs alive." : "");
  }
  if (!is_ours) {
    return StrCat("\nWhat helps:", text, "\n  Use smaller batches",
                  picture.num_processes > 1 ? " or fewer workers" : "",
                  picture.context.is_gpu()
                      ? "."
                      : ", or go on in files: --spill-dir FOLDER, or install(spill_dir=...).");
  }
  if (picture.context.is_gpu() && refusal.new_pages > ceiling &&
      (owner == nullptr || !owner->is_result())) {
    text += "\n  Keep a table this large on the host: a GPU lookup fetches only the rows it needs.";
  }
  if (text.empty()) text = "\n  Use a smaller shape or dtype, or a row_sparse array.";
  return "\nWhat helps:" + text;
}

}  // namespace

void SetAudience(Audience given) { audience = given; }

std::string DescribeOwner(const BlockOwner* owner) {
  return owner != nullptr ? owner->Describe() : "a block of memory";
}

const char* FrameworkOf(const BlockOwner* owner) {
  return owner != nullptr && owner->framework() != nullptr ? owner->framework() : "mxpool";
}

std::string ReportLine(const std::string& label, const std::string& text) {
  return StrCat("\n  ", &std::left, std::setw(10), label, ' ', text);
}

std::string FormatReport(const PoolPicture& picture) {
  return StrCat("Memory on ", picture.context, ':', FormatState(picture));
}

OutOfMemory ExplainRefusal(const PoolPicture& picture, size_t requested, const BlockOwner* owner,
                           Refusal refusal) {
  return {StrCat("Out of memory on ", picture.context, ": cannot allocate ",
                 FormatBytesExactly(requested), " for ", DescribeOwner(owner), ".\n",
                 Cause(picture, refusal), FormatState(picture), Remedies(picture, owner, refusal)),
          requested, picture.stats.budget, picture.stats.in_use};
}

}  // namespace mxpool
