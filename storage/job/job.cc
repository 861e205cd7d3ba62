#include "storage/job/job.h"

#include <unistd.h>

#include <cstdio>

#include "storage/base/byte_size.h"
#include "storage/base/text.h"
#include "storage/device/host/process.h"
#include "storage/job/census.h"
#include "storage/job/share.h"
#include "storage/pool/registry.h"

namespace mxpool {
namespace {

// Unpooled memory is free up to a twentieth of the budget. Another hundredth passes before
// small requests are refused, which keeps the whole under a tenth.
constexpr size_t kBudgetPerSlack = 20;
constexpr size_t kBudgetPerOverdraft = 100;
// Below this, a framework's own start would be taken for an overdraft.
constexpr size_t kLeastOverdrawn = 64 * kMiB;
// Counting is slow, so a rest follows it, unless the estimate grows by a fiftieth of the budget.
constexpr int kRestPerSettling = 20;
constexpr size_t kBudgetPerGrowth = 50;

Job* the_job = nullptr;

}  // namespace

Job* Job::Get() { return the_job; }

Job::Job(Ledger& ledger) : ledger_(ledger), number_(ledger.Enrol()) { footprint_.Start(member()); }

Job* Job::Join() {
  const std::optional<std::string> path = Environment(kVariable);
  Ledger* ledger = path ? Ledger::Open(path->c_str()) : nullptr;
  if (ledger == nullptr) return nullptr;
  InsidePools::StartNoting();
  the_job = new Job(*ledger);
  PoolRegistry::SetMaker(MakePool);
  if (ledger->first_process != getpid()) PoolRegistry::YieldTrace();
  if (ledger->settings.is_watched) Census::Start();
  Pool::Get(Context::Cpu());
  OnFork({nullptr, [] { the_job->footprint_.NoteFork(); }, [] { the_job->ResumeInChild(); }});
  return the_job;
}

std::unique_ptr<Pool> Job::MakePool(Device& device) {
  Ledger& ledger = the_job->ledger_;
  const int number = ledger.AccountOf(device);
  std::atomic<size_t>& budget = ledger.accounts[number].budget;
  const bool is_gpu = number != kHostAccount;
  const std::string_view asked = ledger.settings.budget.c_str();
  if (is_gpu && !asked.empty()) budget = ParseByteSize(asked, device.memory().total);

  std::unique_ptr<Pool> pool;
  if (Environment(is_gpu ? "MXPOOL_GPU_BUDGET" : "MXPOOL_CPU_BUDGET") ||
      (is_gpu && asked.empty())) {
    pool = PoolRegistry::Create(device);
    if (size_t unset = 0; is_gpu && asked.empty())
      budget.compare_exchange_strong(unset, pool->budget());
  } else {
    pool = std::make_unique<Pool>(device, is_gpu ? nullptr : PinnedPages(), budget,
                                  "for all of the job's processes");
  }
  pool->Share(*(the_job->shares_[number] = new Share(*the_job, number, *pool)));
  return pool;
}

void Job::ResumeInChild() {
  const InsidePools inside;
  try {
    number_ = ledger_.Enrol();
    shares_[kHostAccount].load()->pool().MarkInherited();
    footprint_.StartInChild(member());
    if (ledger_.settings.is_watched) Census::Start();
    if (is_listening_.exchange(false)) StartListening();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mxpool: a forked child cannot join the job: %s\n", error.what());
    _exit(1);
  }
}

size_t Job::Charge(size_t unpooled) const {
  return SaturatingSub(unpooled, budget() / kBudgetPerSlack);
}

size_t Job::HostBytes() const {
  return ledger_.Committed(kHostAccount) + Charge(ledger_.EstimatedUnpooled());
}

void Job::CountHost() {
  const InsidePools inside;
  footprint_.Count();
  if (ledger_.SharedMemory() > 0) ledger_.CountSharedMemory();
}

void Job::Settle(int account, size_t wanted) {
  const InsidePools inside;
  const bool is_host = account == kHostAccount;
  ledger_.Reap();
  if (is_host) CountHost();
  const size_t held = is_host ? HostBytes() : ledger_.Committed(account);
  // Pages that a fork shares add up only if all who share them count at one time.
  if (wanted > SaturatingSub(ledger_.accounts[account].budget, held) ||
      held > ledger_.accounts[account].budget || (is_host && footprint_.shares_pages())) {
    CallOthers(account);
  }
}

void Job::SettleIfDue() {
  const Clock::time_point start = Clock::now();
  const size_t growth = SaturatingSub(ledger_.EstimatedUnpooled(), ledger_.CountedUnpooled());
  if (start < next_settling_.load() && growth < std::max(budget() / kBudgetPerGrowth, kMiB)) return;
  Settle(kHostAccount, 0);
  if (HostBytes() > budget()) shares_[kHostAccount].load()->pool().EmptyCache();
  next_settling_ = Clock::now() + (Clock::now() - start) * kRestPerSettling;
}

void Job::BeforeLargeRequest() {
  footprint_.Estimate();
  if (HostBytes() > budget()) SettleIfDue();
}

bool Job::IsOverdrawn() {
  if (footprint_.is_paused()) return false;
  footprint_.Estimate();
  if (member().unpooled_estimate > int64_t{kMiB}) StartListening();
  const size_t most = std::max(budget() + budget() / kBudgetPerOverdraft, kLeastOverdrawn);
  if (HostBytes() <= most) return false;
  SettleIfDue();
  return ledger_.Committed(kHostAccount) + Charge(ledger_.CountedUnpooled()) > most;
}

bool Job::IsFull() {
  return IsOverdrawn() ||
         (!footprint_.is_paused() && HostBytes() > std::max(budget(), kLeastOverdrawn));
}

bool Job::MakeSharedMemory(size_t bytes, const std::function<void()>& make) {
  if (bytes > budget()) return false;
  StartListening();
  footprint_.Estimate();
  const auto make_if_it_fits = [&] {
    member().shared_in_making += bytes;
    ledger_.shared_charged += static_cast<int64_t>(bytes);
    const bool fits = HostBytes() <= budget();
    if (fits) make();
    member().shared_in_making -= bytes;
    return fits;
  };
  if (make_if_it_fits()) return true;
  shares_[kHostAccount].load()->pool().EmptyCache();
  Settle(kHostAccount, bytes);  // which counts what exists, and so forgets these bytes
  return HostBytes() + bytes <= budget() && make_if_it_fits();
}

void Job::ForgiveAll() { footprint_.ForgiveAll(); }

void Job::BeginImport() { footprint_.BeginImport(); }

void Job::EndImport(bool is_library) { footprint_.EndImport(is_library); }

void Job::NoteUsersCode() { footprint_.Resume(); }

}  // namespace mxpool
