#include "storage/frameworks/summary.h"

#include <map>
#include <utility>

#include "storage/base/byte_size.h"
#include "storage/frameworks/budget.h"
#include "storage/frameworks/client.h"
#include "storage/pool/observer.h"
#include "storage/pool/registry.h"
#include "storage/pool/report.h"

namespace mxpool {
namespace {

// One pool's peak.
class Peak {
 public:
  void Observe(const PoolEvent& event) {
    Share& share = shares_[FrameworkOf(event.owner)];
    if (event.allocated) {
      live_[{event.bytes, event.address}] = event.owner;
      share.now += event.bytes;
      share.most = std::max(share.most, share.now);
      is_now_ |= event.in_use > bytes_;
      bytes_ = std::max(bytes_, event.in_use);
    } else {
      Settle();
      live_.erase({event.bytes, event.address});
      share.now -= event.bytes;
    }
  }

  std::string Describe(Context context) {
    Settle();
    std::string text = StrCat("\nAt the peak of ", FormatBytes(bytes_), " on ", context, ':');
    for (const auto& [framework, share] : shares_) {
      text += ReportLine(
          std::string(framework),
          StrCat(FormatBytes(share.at_peak), "; its own peak was ", FormatBytes(share.most)));
    }
    text += "\nLargest arrays at the peak:";
    for (const auto& [size, description] : largest_)
      text += ReportLine(FormatBytes(size), description);
    return text;
  }

 private:
  struct Share {
    size_t now = 0;
    size_t most = 0;
    size_t at_peak = 0;
  };

  // Records what was live at the peak. This waits until the peak ends, to avoid redoing the work at
  // each allocation on the way up.
  void Settle() {
    if (!std::exchange(is_now_, false)) return;
    for (auto& [framework, share] : shares_) share.at_peak = share.now;
    largest_.clear();
    for (auto each = live_.rbegin(); each != live_.rend() && largest_.size() < kBlocksInReport;
         ++each)
      largest_.push_back({each->first.first, DescribeOwner(each->second)});
  }

  std::map<std::pair<size_t, uintptr_t>, const BlockOwner*> live_;  // by size and address
  std::map<std::string_view, Share> shares_;
  std::vector<PoolPicture::LiveBlock> largest_;
  size_t bytes_ = 0;
  bool is_now_ = false;
};

class PeakWatch final : public PoolObserver {
 public:
  static PeakWatch& Get() {
    static auto* const watch = new PeakWatch;  // clients free during the exit
    return *watch;
  }

  void Observe(const PoolEvent& event) noexcept override {
    const std::lock_guard lock(mutex_);
    peaks_[KeyOf(event.context)].Observe(event);
  }

  std::string Describe(Context context) {
    // A forked child has stopped watching, and the blocks that it knows of may be gone.
    if (generation_ != ForkGeneration()) return "";
    const std::lock_guard lock(mutex_);
    const auto found = peaks_.find(KeyOf(context));
    return found != peaks_.end() ? found->second.Describe(context) : "";
  }

 private:
  static int KeyOf(Context context) { return context.is_gpu() ? context.id : -1; }

  const unsigned generation_ = ForkGeneration();
  std::mutex mutex_;
  std::map<int, Peak> peaks_;
};

}  // namespace

void WatchPeaks() {
  static std::once_flag once;
  std::call_once(once, [] { PoolRegistry::Attach(PeakWatch::Get()); });
}

std::string Summary() {
  std::string text;
  for (const Client* client : Client::All()) {
    const ClientStats stats = client->stats();
    if (stats.num_allocs == 0) continue;
    text += StrCat("mxpool served ", stats.num_allocs, " requests of ", client->framework(), "'s");
    if (stats.peak_spilled > 0) text += "; at most " + FormatBytes(stats.peak_spilled) + " spilled";
    text += ".\n";
  }
  if (text.empty()) text = "mxpool served no framework's requests.\n";
  const auto describe = [](Context context) {
    return Pool::Get(context).Report() + PeakWatch::Get().Describe(context);
  };
  text += describe(Context::Cpu());
  for (const Context gpu : AdoptedGpus()) text += "\n" + describe(gpu);
  return text;
}

}  // namespace mxpool
