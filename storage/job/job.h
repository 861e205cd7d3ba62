// This process as one of a job's: its pools take their budgets from the ledger.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "storage/job/footprint.h"
#include "storage/job/ledger.h"
#include "storage/pool/pool.h"

namespace mxpool {

class MXPOOL_API Job {
 public:
  static constexpr const char* kVariable = "MXPOOL_JOB";

  // Joins the job that the environment names, if any. Call it before any pool or thread exists.
  static Job* Join();
  // Null outside a job.
  static Job* Get();

  Ledger& ledger() const { return ledger_; }
  int number() const { return number_; }
  Member& member() const { return ledger_.members[number_]; }

  // Charges the budget with what has been measured, so that the request sees it.
  void BeforeLargeRequest();
  // Whether memory that cannot be refused has taken the job past its budget.
  bool IsOverdrawn();
  // The same by the estimate alone, and with no overdraft. For what can be spilled instead.
  bool IsFull();
  // Returns whether new shared memory fits, and if so charges it and calls `make`, which must not
  // throw.
  bool MakeSharedMemory(size_t bytes, const std::function<void()>& make);

  // For the interpreter, whose own start and whose imports of libraries are free.
  void ForgiveAll();
  void BeginImport();
  void EndImport(bool is_library);
  void NoteUsersCode();

 private:
  class Share;
  using Clock = std::chrono::steady_clock;

  explicit Job(Ledger& ledger);
  static std::unique_ptr<Pool> MakePool(Device& device);
  void ResumeInChild();

  size_t budget() const { return ledger_.accounts[kHostAccount].budget; }
  size_t Charge(size_t unpooled) const;
  size_t HostBytes() const;
  void CountHost();
  void Settle(int account, size_t wanted);
  void SettleIfDue();

  // Other processes cannot reach this one's caches or page tables, so a thread serves their calls.
  void StartListening();
  void Listen();
  void Answer(int account);
  void CallOthers(int account);

  Ledger& ledger_;
  int number_;
  Footprint footprint_;
  std::array<std::atomic<Share*>, kMostAccounts> shares_{};
  std::atomic<bool> is_listening_{false};
  std::atomic<Clock::time_point> next_settling_{};
};

}  // namespace mxpool
