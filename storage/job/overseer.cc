#include "storage/job/overseer.h"

#include <sys/mman.h>

#include "storage/base/byte_size.h"
#include "storage/device/host/process.h"
#include "storage/job/census.h"
#include "storage/pool/registry.h"

namespace mxpool {
namespace {

int NewLedgerFile() {
  const int descriptor = memfd_create("mxpool-ledger", MFD_CLOEXEC);
  if (descriptor < 0) throw Error(StrCat("cannot make the job's ledger: ", std::strerror(errno)));
  return descriptor;
}

}  // namespace

Overseer::Overseer(const Settings& settings)
    : file_(NewLedgerFile()), ledger_(Ledger::Create(file_.get())) {
  Device& host = Device::Get(Context::Cpu());
  ledger_.accounts[kHostAccount].budget = settings.budget.empty()
                                              ? PoolRegistry::Create(host)->budget()
                                              : ParseByteSize(settings.budget, host.memory().total);
  JobSettings& shared = ledger_.settings;
  shared.budget.Set(settings.budget);
  shared.spill_folder.Set(settings.spill_folder);
  shared.frameworks.Set(settings.frameworks);
  shared.preload.Set(settings.preload);
  shared.python_path.Set(settings.python_path);
  shared.is_watched = settings.is_watched;
  shared.laziness = settings.laziness;
}

std::string Overseer::path() const { return StrCat("/proc/", getpid(), "/fd/", file_.get()); }

std::vector<Overseer::Sample> Overseer::TakeSamples() {
  ledger_.Reap();
  std::vector<Sample> samples;
  for (int number = 0; number < kMostAccounts && *ledger_.accounts[number].name.c_str() != 0;
       ++number) {
    Account& account = ledger_.accounts[number];
    const bool is_host = number == kHostAccount;
    samples.push_back(
        {account.name.c_str(), account.budget,
         std::max(account.recent_in_use.exchange(0), ledger_.InUse(number)),
         std::max(account.recent_committed.exchange(0), ledger_.Committed(number)),
         std::max(account.recent_spilled.exchange(0), is_host ? ledger_.Spilled() : 0),
         is_host ? ledger_.CountedUnpooled() : 0});
  }
  most_unpooled_ = std::max(most_unpooled_, samples.front().unpooled);
  return samples;
}

std::string Overseer::Summary() const {
  std::string text;
  for (const FrameworkTally& tally : ledger_.frameworks)
    text += DescribeServed(tally.name.c_str(), tally.num_requests, tally.most_spilled);
  if (text.empty()) text = "mxpool served no framework's requests.\n";
  const uint32_t count = ledger_.num_processes;
  text += StrCat("The job had ", count, count == 1 ? " process." : " processes.");
  for (int number = 0; number < kMostAccounts && *ledger_.accounts[number].name.c_str() != 0;
       ++number) {
    const Account& account = ledger_.accounts[number];
    text += StrCat("\nMemory on ", account.name.c_str(), ':',
                   ReportLine("budget", FormatBytesExactly(account.budget)));
    if (number == kHostAccount && most_unpooled_ > 0)
      text +=
          ReportLine("other", StrCat("at most ", FormatBytes(most_unpooled_), kOfUnpooledMemory));
    text += DescribePeak(ledger_, number);
  }
  return text + DescribeTensors(ledger_);
}

std::string Overseer::TakeRefusalBeforeCrash() {
  pid_t process = ledger_.before_crash.pid;
  // A process that lives on has handled the signal, as virtual machines do.
  if (process == 0 || ReadProcessState(process)) return "";
  ledger_.before_crash.pid = 0;
  ledger_.unexplained.pid.compare_exchange_strong(process, 0);
  return ledger_.before_crash.text.c_str();
}

std::string Overseer::TakeUnexplainedRefusal() {
  const Ledger::Lock lock(ledger_);
  return ledger_.unexplained.pid.exchange(0) != 0 ? ledger_.unexplained.text.c_str() : "";
}

}  // namespace mxpool
