// What all the processes of a job share, in one mapping that starts as zeros.
//
// There is no running total. Each process writes only its own row, and a total is the sum of the
// living processes' rows. So a process that dies at any instruction leaves the ledger exact.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <ctime>
#include <string>
#include <string_view>
#include <vector>

#include "storage/base/api.h"
#include "storage/pool/report.h"

namespace mxpool {

constexpr int kMostMembers = 2048;
constexpr int kMostAccounts = 17;  // the host and 16 GPUs
constexpr int kHostAccount = 0;
constexpr int kMostFrameworks = 16;

// Longer text is cut.
template <size_t kBytes>
class FixedText {
 public:
  void Set(std::string_view text) { chars_[text.copy(chars_, kBytes - 1)] = 0; }
  const char* c_str() const { return chars_; }

 private:
  char chars_[kBytes];
};

inline void RaiseTo(std::atomic<size_t>& most, size_t value) {
  for (size_t seen = most; seen < value && !most.compare_exchange_weak(seen, value);) {
  }
}

// One process.
struct alignas(64) Member {
  struct Row {
    std::atomic<size_t> committed;
    std::atomic<size_t> in_use;
    std::atomic<uint32_t> answered;  // the last of the account's calls that it has served
  };

  std::atomic<pid_t> pid;  // 0 while the row is free, and negative while it is being cleared
  std::atomic<uint64_t> start_time;
  std::atomic<bool> is_listening;
  // Anonymous memory outside the pool, less what is idle. A parent's is negative by the share of
  // its pages that is counted to its forked children.
  std::atomic<int64_t> unpooled_estimate;
  std::atomic<int64_t> unpooled_count;   // as last counted
  std::atomic<size_t> may_be_copied;     // what writing to the pages of a fork could add
  std::atomic<size_t> shared;            // its part of the shared memory that it maps
  std::atomic<size_t> shared_in_making;  // charged, but not yet there to be counted
  std::atomic<size_t> spilled;
  std::atomic<size_t> spilled_and_mapped;
  std::array<Row, kMostAccounts> rows;
};

struct NotedBlock {
  size_t size;  // 0 for none
  FixedText<312> description;
};
using NotedBlocks = std::array<NotedBlock, kBlocksInReport>;

// One device.
struct Account {
  struct Holdings {
    std::array<std::atomic<size_t>, kMostFrameworks> pooled;
    std::array<std::atomic<size_t>, kMostFrameworks> spilled;
    NotedBlocks largest;
  };

  struct Peak {
    std::atomic<size_t> bytes;
    size_t spilled;
    std::array<size_t, kMostFrameworks> by_framework;
    NotedBlocks largest;
  };

  std::atomic<uint64_t> identity;  // of a GPU
  FixedText<16> name;              // as its first user numbers it
  std::atomic<size_t> budget;
  std::atomic<uint32_t> calls;  // for the members to give back their caches and count again

  // These are kept only while the job is watched. The first three are reset by each sample.
  std::atomic<size_t> recent_in_use;
  std::atomic<size_t> recent_committed;
  std::atomic<size_t> recent_spilled;
  Peak peak;
  std::array<std::atomic<size_t>, kMostFrameworks> most_held;

  std::array<Holdings, kMostMembers> holdings;
};

struct FrameworkTally {
  FixedText<40> name;
  std::atomic<uint64_t> num_requests;
  std::atomic<size_t> most_spilled;
};

struct NotedRefusal {
  std::atomic<pid_t> pid;  // 0 for none
  FixedText<4096> text;
};

// Something that became of a wide tensor, and how often.
struct NotedTensor {
  FixedText<312> text;
  uint64_t count;
};

// Where PyTorch's wide tensors stay lazy.
enum class Laziness { kNowhere, kOnHost, kEverywhere };

// What the command was asked for.
struct JobSettings {
  FixedText<64> budget;  // empty for each device's default
  FixedText<4096> spill_folder;
  FixedText<128> frameworks;  // with commas between them. Empty for all
  FixedText<4096> preload;
  FixedText<4096> python_path;
  bool is_watched;
  Laziness laziness;
};

class MXPOOL_API Ledger {
 public:
  // In the file of `descriptor`, or for -1 in this process alone. It is never unmapped.
  static Ledger& Create(int descriptor);
  // Null if there is no such ledger, as when the command has ended.
  static Ledger* Open(const char* path);

  // For texts, and what goes with them. A holder that dies or is stopped blocks nobody for long.
  class Lock {
   public:
    explicit Lock(Ledger& ledger);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    pthread_mutex_t* held_ = nullptr;
  };

  // Gives this process an empty row, and returns its number.
  int Enrol();
  // Frees the rows of processes that have ended.
  void Reap();
  int AccountOf(const Device& device);
  int NumberOfFramework(const char* name);

  template <typename Visit>
  void ForEachMember(const Visit& visit) {
    for (int number = 0, count = num_rows_; number < count; ++number) {
      if (members[number].pid > 0) visit(number, members[number]);
    }
  }
  template <typename Get>
  auto Sum(const Get& get) {
    decltype(get(members[0])) sum = 0;
    ForEachMember([&](int /*number*/, const Member& member) { sum += get(member); });
    return sum;
  }
  std::vector<pid_t> Processes();

  size_t InUse(int account);
  size_t Committed(int account);
  size_t Spilled();
  // The host's memory outside the pools. The estimate is cheaper to keep current, and errs high.
  size_t CountedUnpooled();
  size_t EstimatedUnpooled();
  // The largest of all the members' noted blocks.
  NotedBlocks Largest(int account);
  size_t SharedMemory() const;
  void CountSharedMemory();

  JobSettings settings;
  time_t start_time;
  std::atomic<pid_t> first_process;
  std::atomic<uint32_t> num_processes;  // that have ever enrolled
  std::atomic<uint32_t> doorbell;       // rung with each call
  std::atomic<uint32_t> answer_bell;
  // Sums over the job's life, so that a count cannot overwrite a charge made while it ran.
  std::atomic<int64_t> shared_charged;
  std::atomic<int64_t> shared_gone;
  NotedRefusal unexplained;  // the last refusal, unless an error has carried its text
  NotedRefusal before_crash;
  std::array<FrameworkTally, kMostFrameworks> frameworks;
  std::array<NotedTensor, 64> tensors;  // the last counts all that found no room
  std::array<Member, kMostMembers> members;
  std::array<Account, kMostAccounts> accounts;

 private:
  size_t WithSharedMemory(int64_t anonymous);

  std::atomic<int> num_rows_;  // that were ever used
  pthread_mutex_t mutex_;
};

}  // namespace mxpool
