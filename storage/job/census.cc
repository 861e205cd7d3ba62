#include "storage/job/census.h"

#include "storage/base/byte_size.h"
#include "storage/device/host/process.h"
#include "storage/job/job.h"
#include "storage/pool/registry.h"

namespace mxpool {
namespace {

constexpr size_t kLeastNamed = 64 * kKiB;

std::atomic<Census*> the_census{nullptr};

}  // namespace

Census* Census::Get() { return the_census; }

void Census::Start() {
  const Job* job = Job::Get();
  Census* census = the_census;
  if (census == nullptr) {
    census = new Census(job != nullptr ? job->ledger() : Ledger::Create(-1));
  } else if (census->generation_ == ForkGeneration()) {
    return;
  }
  census->generation_ = ForkGeneration();
  census->has_gpus_ = census->books_.empty() || census->books_.rbegin()->first < 0;
  census->books_.clear();
  census->member_ = job != nullptr ? job->number() : census->ledger_.Enrol();
  census->process_ = job != nullptr ? ", in " + NameOfThisProcess() : "";
  the_census = census;
  PoolRegistry::Attach(census->pooled_);
}

void Census::Observer::Observe(const PoolEvent& event) noexcept {
  try {
    if (!event.is_inherited) Get()->Count(event, is_spilled_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The summary may miss a block, but a free must not fail.
  }
}

Census::Book* Census::BookOf(Context context) {
  if (generation_ != ForkGeneration() || (context.is_gpu() && !has_gpus_)) return nullptr;
  const int key = context.is_gpu() ? context.id : -1;
  auto found = books_.find(key);
  if (found == books_.end())
    found = books_.emplace(key, Book{ledger_.AccountOf(Device::Get(context)), {}}).first;
  return &found->second;
}

void Census::Count(const PoolEvent& event, bool is_spilled) {
  const std::lock_guard lock(mutex_);
  Book* book = BookOf(event.context);
  if (book == nullptr) return;
  const char* name = FrameworkOf(event.owner);
  if (frameworks_.count(name) == 0) frameworks_[name] = ledger_.NumberOfFramework(name);
  const int framework = frameworks_[name];
  Account::Holdings& own = ledger_.accounts[book->account].holdings[member_];
  (is_spilled ? own.spilled : own.pooled)[framework] +=
      event.allocated ? event.bytes : -event.bytes;

  if (event.bytes >= kLeastNamed) {
    const std::pair key{event.bytes, event.address};
    if (event.allocated) {
      book->live[key] = {event.owner, is_spilled};
    } else {
      book->live.erase(key);
    }
    if (event.bytes >= own.largest.back().size) NoteLargest(*book);
  }
  if (!event.allocated) return;
  ++ledger_.frameworks[framework].num_requests;
  NotePeak(book->account);
}

void Census::NoteLargest(const Book& book) {
  NotedBlocks largest{};
  auto each = book.live.rbegin();
  for (size_t i = 0; i < largest.size() && each != book.live.rend(); ++i, ++each) {
    const auto [owner, is_spilled] = each->second;
    largest[i].size = each->first.first;
    largest[i].description.Set(DescribeOwner(owner) + process_ + (is_spilled ? ", spilled" : ""));
  }
  const Ledger::Lock lock(ledger_);
  ledger_.accounts[book.account].holdings[member_].largest = largest;
}

void Census::NotePeak(int number) {
  Account& account = ledger_.accounts[number];
  std::array<size_t, kMostFrameworks> by_framework{};
  size_t pooled = 0;
  size_t spilled = 0;
  for (int i = 0; i < kMostFrameworks && *ledger_.frameworks[i].name.c_str() != 0; ++i) {
    size_t in_files = 0;
    ledger_.ForEachMember([&](int member, const Member& /*row*/) {
      by_framework[i] += account.holdings[member].pooled[i];
      in_files += account.holdings[member].spilled[i];
    });
    pooled += by_framework[i];
    spilled += in_files;
    RaiseTo(account.most_held[i], by_framework[i] += in_files);
    RaiseTo(ledger_.frameworks[i].most_spilled, in_files);
  }
  RaiseTo(account.recent_in_use, pooled);
  RaiseTo(account.recent_committed, ledger_.Committed(number));
  RaiseTo(account.recent_spilled, spilled);
  if (pooled + spilled <= account.peak.bytes) return;
  const Ledger::Lock lock(ledger_);
  if (pooled + spilled <= account.peak.bytes) return;
  account.peak.bytes = pooled + spilled;
  account.peak.spilled = spilled;
  account.peak.by_framework = by_framework;
  account.peak.largest = ledger_.Largest(number);
}

std::string Census::DescribePeak(Context context) {
  if (generation_ != ForkGeneration()) return "";
  return mxpool::DescribePeak(ledger_, ledger_.AccountOf(Device::Get(context)));
}

void Census::NoteTensor(const std::string& text) {
  NotedTensor wanted{};
  wanted.text.Set(text);
  const Ledger::Lock lock(ledger_);
  const auto found = std::find_if(
      ledger_.tensors.begin(), ledger_.tensors.end() - 1, [&](const NotedTensor& each) {
        return each.count == 0 || std::strcmp(each.text.c_str(), wanted.text.c_str()) == 0;
      });
  found->text.Set(&*found == &ledger_.tensors.back() ? "others" : text.c_str());
  ++found->count;
}

std::string Census::DescribeTensors() { return mxpool::DescribeTensors(ledger_); }

std::string DescribeTensors(Ledger& ledger) {
  const InsidePools inside;
  const Ledger::Lock lock(ledger);
  std::string text;
  for (const NotedTensor& each : ledger.tensors) {
    if (each.count == 0) break;
    text += StrCat("\n  ", each.text.c_str());
    if (each.count > 1) text += StrCat(" (", each.count, " times)");
  }
  return text.empty() ? text : "\nPyTorch's wide tensors:" + text;
}

std::string DescribePeak(Ledger& ledger, int number) {
  const InsidePools inside;
  const Ledger::Lock lock(ledger);
  const Account& account = ledger.accounts[number];
  const Account::Peak& peak = account.peak;
  if (peak.bytes == 0) return "";
  std::string text =
      StrCat("\nAt the peak of ", FormatBytes(peak.bytes), " on ", account.name.c_str());
  text += peak.spilled > 0 ? ", of which " + FormatBytes(peak.spilled) + " was spilled:" : ":";
  std::map<std::string, int> by_name;
  for (int i = 0; i < kMostFrameworks; ++i) {
    if (account.most_held[i] > 0) by_name[ledger.frameworks[i].name.c_str()] = i;
  }
  for (const auto& [name, i] : by_name) {
    text += ReportLine(name, StrCat(FormatBytes(peak.by_framework[i]), "; its own peak was ",
                                    FormatBytes(account.most_held[i])));
  }
  if (peak.largest.front().size > 0) text += "\nLargest arrays at the peak:";
  for (const NotedBlock& block : peak.largest) {
    if (block.size > 0) text += ReportLine(FormatBytes(block.size), block.description.c_str());
  }
  return text;
}

std::string DescribeServed(const char* framework, uint64_t num_requests, size_t most_spilled) {
  if (num_requests == 0) return "";
  return StrCat("mxpool served ", num_requests, " requests of ", framework, "'s",
                most_spilled > 0 ? "; at most " + FormatBytes(most_spilled) + " spilled" : "",
                ".\n");
}

}  // namespace mxpool
