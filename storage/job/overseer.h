// The command's side of a job: it makes the ledger, and outlives the processes that use it.
#pragma once

#include <string>
#include <vector>

#include "storage/base/file_descriptor.h"
#include "storage/job/ledger.h"

namespace mxpool {

class MXPOOL_API Overseer {
 public:
  // An empty text stands for the default. JobSettings has the meanings.
  struct Settings {
    std::string budget;
    std::string spill_folder;
    std::string frameworks;
    std::string preload;
    std::string python_path;
    bool is_watched;
    Laziness laziness;
  };

  // The most on one device since the last sample.
  struct Sample {
    std::string device;
    size_t budget;
    size_t in_use;
    size_t committed;
    size_t spilled;
    size_t unpooled;
  };

  explicit Overseer(const Settings& settings);

  // What Job::kVariable must hold. It can be opened while this object lives.
  std::string path() const;
  std::vector<Sample> TakeSamples();
  std::string Summary() const;

  // Each returns an explanation once, or an empty text.
  std::string TakeRefusalBeforeCrash();
  std::string TakeUnexplainedRefusal();

 private:
  FileDescriptor file_;
  Ledger& ledger_;
  size_t most_unpooled_ = 0;
};

}  // namespace mxpool
