#include "storage/device/host/process.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "storage/base/arithmetic.h"
#include "storage/device/host/proc_text.h"

namespace mxpool {
namespace {

std::string FolderOfProcess(pid_t process) { return "/proc/" + std::to_string(process); }

// Their sizes, by inode.
std::map<ino_t, size_t> AnonymousSharedMappings(pid_t process) {
  constexpr std::string_view kName = " /dev/zero (deleted)";
  const std::string text = ReadText(FolderOfProcess(process) + "/maps");
  std::map<ino_t, size_t> sizes;
  for (size_t at = 0; (at = text.find(kName, at + 1)) != std::string::npos;) {
    const char* line = text.c_str() + (text.rfind('\n', at) + 1);
    if (!StartsWith(FromWord(line, 1), "rw-s")) continue;
    char* dash = nullptr;
    const size_t begin = std::strtoull(line, &dash, 16);
    sizes[LeadingNumber(FromWord(line, 4)).value_or(0)] +=
        std::strtoull(dash + 1, nullptr, 16) - begin;
  }
  return sizes;
}

}  // namespace

ResidentMemory ReadResidentMemory() {
  const std::string pages = ReadText("/proc/self/statm");
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t all = LeadingNumber(FromWord(pages, 1)).value_or(0) * page;
  const size_t mapped = LeadingNumber(FromWord(pages, 2)).value_or(0) * page;
  return {SaturatingSub(all, mapped), mapped};
}

bool MapsSharedMemory() {
  return Field(ReadText("/proc/self/status"), "RssShmem:").value_or(0) * kKiB > kMiB;
}

std::optional<ProportionalMemory> ReadProportionalMemory() {
  const std::string text = ReadText("/proc/self/smaps_rollup");
  const std::optional<size_t> anonymous = Field(text, "Pss_Anon:");
  if (!anonymous) return std::nullopt;
  return ProportionalMemory{*anonymous * kKiB, Field(text, "Pss_Shmem:").value_or(0) * kKiB};
}

std::optional<ProcessState> ReadProcessState(pid_t process) {
  const std::string text = ReadText(FolderOfProcess(process) + "/stat");
  const size_t name_end = text.rfind(") ");  // the name may hold anything
  if (name_end == std::string::npos) return std::nullopt;
  const std::string_view fields = std::string_view(text).substr(name_end + 2);
  const char state = fields.front();
  // The state is the first thread's, which others may outlive.
  if ((state == 'Z' || state == 'X') && LeadingNumber(FromWord(fields, 17)) <= 1U) return {};
  return ProcessState{LeadingNumber(FromWord(fields, 19)).value_or(0),
                      state == 'T' || state == 't'};
}

std::string NameOfThisProcess() {
  constexpr size_t kLongest = 40;
  const std::string line = ReadText("/proc/self/cmdline");
  std::string words;
  for (size_t at = 0; at < line.size() && words.size() < kLongest;) {
    const std::string_view word(line.c_str() + at);
    words += (at > 0 ? " " : "") + std::string(word.substr(word.rfind('/') + 1));
    at += word.size() + 1;
  }
  words = words.substr(0, std::min(words.find('\n'), kLongest));
  return "process " + std::to_string(getpid()) + " (" + words + ")";
}

size_t CountSharedMemory(const std::vector<pid_t>& processes, time_t start) {
  struct stat usual{};
  stat("/dev/shm", &usual);
  std::set<std::pair<dev_t, ino_t>> seen;
  size_t bytes = 0;
  for (const pid_t process : processes) {
    std::error_code ended;
    std::filesystem::directory_iterator entry(FolderOfProcess(process) + "/fd", ended);
    for (; entry != end(entry); entry.increment(ended)) {
      struct stat file{};
      struct statfs system{};
      if (stat(entry->path().c_str(), &file) == 0 && S_ISREG(file.st_mode) &&
          file.st_mtime >= start && (file.st_nlink == 0 || file.st_dev == usual.st_dev) &&
          statfs(entry->path().c_str(), &system) == 0 && system.f_type == TMPFS_MAGIC &&
          seen.emplace(file.st_dev, file.st_ino).second) {
        bytes += file.st_size;
      }
    }
    for (const auto& [inode, size] : AnonymousSharedMappings(process))
      if (seen.emplace(0, inode).second) bytes += size;
  }
  return bytes;
}

}  // namespace mxpool
