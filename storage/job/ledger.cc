#include "storage/job/ledger.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>

#include "storage/base/file_descriptor.h"
#include "storage/device/host/process.h"

namespace mxpool {
namespace {

Ledger* MapLedger(int descriptor) {
  const int kind = descriptor >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* memory = mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, kind, descriptor, 0);
  return memory != MAP_FAILED ? static_cast<Ledger*>(memory) : nullptr;
}

void Clear(Member& member) {
  member.is_listening = false;
  member.unpooled_estimate = member.unpooled_count = 0;
  member.may_be_copied = member.shared = member.shared_in_making = 0;
  member.spilled = member.spilled_and_mapped = 0;
  for (Member::Row& row : member.rows) row.committed = row.in_use = 0;
}

void Clear(Account::Holdings& holdings) {
  for (int i = 0; i < kMostFrameworks; ++i) holdings.pooled[i] = holdings.spilled[i] = 0;
  for (NotedBlock& block : holdings.largest) block.size = 0;
}

}  // namespace

Ledger& Ledger::Create(int descriptor) {
  const bool is_sized = descriptor < 0 || ftruncate(descriptor, sizeof(Ledger)) == 0;
  Ledger* ledger = is_sized ? MapLedger(descriptor) : nullptr;
  if (ledger == nullptr)
    throw Error(StrCat("cannot make the job's ledger: ", std::strerror(errno)));
  pthread_mutexattr_t kind{};
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&ledger->mutex_, &kind);
  pthread_mutexattr_destroy(&kind);
  ledger->start_time = std::time(nullptr);
  ledger->accounts[kHostAccount].name.Set("cpu(0)");
  return *ledger;
}

Ledger* Ledger::Open(const char* path) {
  // The command's process id may be another's by now, so look before opening.
  struct stat status{};
  if (stat(path, &status) != 0 || status.st_size != sizeof(Ledger)) return nullptr;
  const FileDescriptor file(open(path, O_RDWR | O_CLOEXEC));
  Ledger* ledger = file.is_open() ? MapLedger(file.get()) : nullptr;
  if (ledger == nullptr) throw FileFailure("open the job's ledger", path, errno);
  return ledger;
}

Ledger::Lock::Lock(Ledger& ledger) {
  timespec deadline{};
  clock_gettime(CLOCK_REALTIME, &deadline);
  ++deadline.tv_sec;
  const int error = pthread_mutex_timedlock(&ledger.mutex_, &deadline);
  if (error == EOWNERDEAD) pthread_mutex_consistent(&ledger.mutex_);
  if (error == 0 || error == EOWNERDEAD) held_ = &ledger.mutex_;
}

Ledger::Lock::~Lock() {
  if (held_ != nullptr) pthread_mutex_unlock(held_);
}

int Ledger::Enrol() {
  const pid_t self = getpid();
  pid_t none = 0;
  first_process.compare_exchange_strong(none, self);
  const auto take = [&](int number, pid_t holder) {
    Member& member = members[number];
    if (!member.pid.compare_exchange_strong(holder, -self)) return false;
    for (int count = num_rows_; count <= number;)
      num_rows_.compare_exchange_weak(count, number + 1);
    num_processes += holder != self ? 1 : 0;
    Clear(member);
    for (Account& account : accounts) {
      if (*account.name.c_str() != 0) Clear(account.holdings[number]);
    }
    member.start_time = ReadProcessState(self).value_or(ProcessState{}).start_time;
    member.pid = self;
    return true;
  };
  // After an exec, the row of the program that it replaced.
  for (int number = 0; number < num_rows_; ++number) {
    if (members[number].pid == self && take(number, self)) return number;
  }
  for (int number = 0; number < kMostMembers; ++number) {
    const pid_t holder = members[number].pid;
    const bool is_free = holder == 0 || (kill(std::abs(holder), 0) != 0 && errno == ESRCH);
    if (is_free && take(number, holder)) return number;
  }
  throw Error(StrCat("a job has at most ", kMostMembers, " processes at a time"));
}

void Ledger::Reap() {
  for (int number = 0; number < num_rows_; ++number) {
    Member& member = members[number];
    pid_t holder = member.pid;
    if (holder == 0) continue;
    errno = 0;
    const std::optional<ProcessState> state = ReadProcessState(std::abs(holder));
    if (!state && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) continue;
    if (!state || (holder > 0 && member.start_time != 0 && state->start_time != member.start_time))
      member.pid.compare_exchange_strong(holder, 0);
  }
}

int Ledger::AccountOf(const Device& device) {
  const uint64_t identity = device.identity();
  if (identity == 0) return kHostAccount;
  for (int number = kHostAccount + 1; number < kMostAccounts; ++number) {
    uint64_t holder = 0;
    if (accounts[number].identity.compare_exchange_strong(holder, identity)) {
      accounts[number].name.Set(StrCat(device.context()));
      return number;
    }
    if (holder == identity) return number;
  }
  throw Error(StrCat("a job uses at most ", kMostAccounts - 1, " GPUs"));
}

int Ledger::NumberOfFramework(const char* name) {
  const Lock lock(*this);
  int number = 0;
  for (; number + 1 < kMostFrameworks; ++number) {
    if (*frameworks[number].name.c_str() == 0) frameworks[number].name.Set(name);
    if (std::strcmp(frameworks[number].name.c_str(), name) == 0) return number;
  }
  frameworks[number].name.Set("others");
  return number;
}

std::vector<pid_t> Ledger::Processes() {
  std::vector<pid_t> all;
  ForEachMember([&](int /*number*/, const Member& member) { all.push_back(member.pid); });
  return all;
}

size_t Ledger::InUse(int account) {
  return Sum([&](const Member& member) { return member.rows[account].in_use.load(); });
}

size_t Ledger::Committed(int account) {
  return Sum([&](const Member& member) { return member.rows[account].committed.load(); });
}

size_t Ledger::Spilled() {
  return Sum([](const Member& member) { return member.spilled.load(); });
}

size_t Ledger::SharedMemory() const {
  const int64_t gone = shared_gone;
  return std::max<int64_t>(shared_charged - gone, 0);
}

void Ledger::CountSharedMemory() {
  // In this order, each charge is seen either in the making or made.
  const int64_t charged = shared_charged;
  const size_t in_making = Sum([](const Member& each) { return each.shared_in_making.load(); });
  const size_t made = mxpool::CountSharedMemory(Processes(), start_time);
  shared_gone = charged - static_cast<int64_t>(in_making + made);
}

size_t Ledger::WithSharedMemory(int64_t anonymous) {
  const size_t mapped = Sum([](const Member& member) { return member.shared.load(); });
  return std::max<int64_t>(anonymous, 0) + std::max(mapped, SharedMemory());
}

size_t Ledger::CountedUnpooled() {
  return WithSharedMemory(Sum([](const Member& member) { return member.unpooled_count.load(); }));
}

size_t Ledger::EstimatedUnpooled() {
  return WithSharedMemory(
      Sum([](const Member& member) { return member.unpooled_estimate.load(); }));
}

NotedBlocks Ledger::Largest(int account) {
  NotedBlocks largest{};
  ForEachMember([&](int number, const Member& /*member*/) {
    for (const NotedBlock& block : accounts[account].holdings[number].largest) {
      const auto place = std::find_if(largest.begin(), largest.end(), [&](const NotedBlock& other) {
        return other.size < block.size;
      });
      if (place == largest.end()) break;
      std::move_backward(place, largest.end() - 1, largest.end());
      *place = block;
    }
  });
  return largest;
}

}  // namespace mxpool
