// Who holds each device's memory, and who held it at its peak, over all of a job's processes.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "storage/job/ledger.h"
#include "storage/pool/observer.h"

namespace mxpool {

class MXPOOL_API Census {
 public:
  // From now on every request of this process is counted, and takes its pool's lock. Outside a job
  // the ledger is the process's own. A forked child is counted only if it calls this too.
  static void Start();
  // Null until then.
  static Census* Get();

  PoolObserver& of_spill_files() { return spilled_; }
  // Empty for a device that was not used.
  std::string DescribePeak(Context context);
  // Counts what became of a wide tensor.
  void NoteTensor(const std::string& text);
  std::string DescribeTensors();

 private:
  class Observer final : public PoolObserver {
   public:
    explicit Observer(bool is_spilled) : is_spilled_(is_spilled) {}
    void Observe(const PoolEvent& event) noexcept override;

   private:
    const bool is_spilled_;
  };

  struct Book {
    int account;
    // The blocks that are worth naming, by size and address, and whether each is spilled.
    std::map<std::pair<size_t, uintptr_t>, std::pair<const BlockOwner*, bool>> live;
  };

  explicit Census(Ledger& ledger) : ledger_(ledger) {}
  Book* BookOf(Context context);
  void Count(const PoolEvent& event, bool is_spilled);
  void NoteLargest(const Book& book);
  void NotePeak(int account);

  Ledger& ledger_;
  Observer pooled_{false};
  Observer spilled_{true};
  // A fork holds every pool's lock, and so never finds this one taken.
  std::mutex mutex_;
  unsigned generation_ = 0;
  bool has_gpus_ = true;
  int member_ = 0;
  std::string process_;
  std::map<int, Book> books_;  // by GPU, and -1 for the host
  std::map<const char*, int> frameworks_;
};

// These start with a line break.
std::string DescribeTensors(Ledger& ledger);
std::string DescribePeak(Ledger& ledger, int account);
// "mxpool served 5 requests of NumPy's." and a line break.
std::string DescribeServed(const char* framework, uint64_t num_requests, size_t most_spilled);

}  // namespace mxpool
