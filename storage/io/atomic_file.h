#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "storage/base/api.h"

namespace mxpool {

// A file that takes the place of `path` only when it is complete. Until Commit, whatever goes
// wrong, the old file stays whole. A device, a pipe or one of the process's open descriptors is
// written directly.
class MXPOOL_API AtomicFile {
 public:
  // Claims `bytes` of disk first, so that a file that cannot fit fails before any work is done.
  AtomicFile(std::string path, size_t bytes);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() { Discard(); }

  void Write(const void* data, size_t bytes);
  void Commit() { CommitTogether({this}); }
  // If any of the files cannot take its place, all the old ones are put back.
  static void CommitTogether(const std::vector<AtomicFile*>& files);
  void Discard() noexcept;

 private:
  std::string FreshName() const;
  void OpenReplacement();
  void Seal();
  void Install(bool is_alone);
  void Revert() noexcept;
  [[noreturn]] void Fail(int error_number);

  std::string path_;
  std::string target_;     // with symbolic links followed
  std::string temporary_;  // the replacement's name, once it has one
  std::string backup_;     // another name of the old file, during a commit
  bool replaces_ = false;
  bool is_new_ = false;  // installed where there was no file
  int descriptor_ = -1;
};

}  // namespace mxpool
