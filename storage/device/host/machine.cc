#include "storage/device/host/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <sstream>
#include <vector>

#include "storage/base/arithmetic.h"
#include "storage/base/error.h"
#include "storage/base/text.h"
#include "storage/device/host/proc_text.h"

namespace mxpool {
namespace {

bool Lists(const std::string& list, const std::string& name) {
  return ("," + list + ",").find("," + name + ",") != std::string::npos;
}

struct CgroupMount {
  std::string group;  // the cgroup that lies at the mount point
  std::string point;
  std::string controllers;  // empty for version 2
};

std::vector<CgroupMount> ReadCgroupMounts(const std::string& root) {
  std::vector<CgroupMount> mounts;
  std::istringstream lines(ReadText(root + "/proc/self/mountinfo"));
  for (std::string line; std::getline(lines, line);) {
    const size_t type_at = line.find(" - cgroup");
    if (type_at == std::string::npos) continue;
    CgroupMount mount;
    std::string type;
    std::string skipped;
    std::istringstream(line) >> skipped >> skipped >> skipped >> mount.group >> mount.point;
    std::istringstream(line.substr(type_at)) >> skipped >> type >> skipped >> mount.controllers;
    if (type == "cgroup2") mount.controllers.clear();
    mounts.push_back(mount);
  }
  return mounts;
}

// The folders of the process's cgroup and its ancestors, in both hierarchies. A container sees its
// own group at the mount point, under whatever name, and the walk upwards ends there too.
std::vector<std::string> CgroupFolders(const std::string& root, const std::string& controller) {
  static const auto* const kOwnMounts = new std::vector(ReadCgroupMounts(""));
  std::vector<std::string> folders;
  for (const CgroupMount& mount : root.empty() ? *kOwnMounts : ReadCgroupMounts(root)) {
    const bool is_v1 = !mount.controllers.empty();
    if (is_v1 && !Lists(mount.controllers, controller)) continue;
    std::istringstream lines(ReadText(root + "/proc/self/cgroup"));
    for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                            std::getline(lines, controllers, ':') &&
                                            std::getline(lines, path);) {
      if (is_v1 ? !Lists(controllers, controller) : !controllers.empty()) continue;
      if (StartsWith(path + "/", mount.group + "/")) path.erase(0, mount.group.size());
      for (; path.size() > 1 && path.front() == '/'; path.erase(path.rfind('/'))) {
        folders.push_back(StrCat(root, mount.point, path, '/'));
      }
      folders.push_back(StrCat(root, mount.point, '/'));
    }
  }
  return folders;
}

struct MemoryFiles {
  const char* limit;
  const char* usage;
  const char* stat_prefix;
};
constexpr MemoryFiles kMemoryFiles[] = {
    {"memory.max", "memory.current", ""},
    {"memory.high", "memory.current", ""},  // past it, the group is throttled to a crawl
    {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
};

int AffinityCount() {
  std::vector<cpu_set_t> mask(16);  // one cpu_set_t holds only 1024 processors
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) != 0) {
    return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  }
  return CPU_COUNT_S(bytes, mask.data());
}

}  // namespace

MemoryInfo ReadMachineMemory(const std::string& root) {
  const std::string meminfo = ReadText(root + "/proc/meminfo");
  const size_t physical_kib = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / kKiB;
  MemoryInfo memory;
  memory.total = Field(meminfo, "MemTotal:").value_or(physical_kib) * kKiB;
  memory.free = Field(meminfo, "MemAvailable:").value_or(memory.total / kKiB) * kKiB;

  const size_t physical = memory.total;
  for (const std::string& folder : CgroupFolders(root, "memory")) {
    for (const MemoryFiles& files : kMemoryFiles) {
      std::optional<size_t> limit = LeadingNumber(ReadText(folder + files.limit));
      if (!limit) continue;
      // In version 1, only this shows the limit of a parent that a container cannot see.
      const std::string stat = ReadText(folder + "memory.stat");
      limit = std::min(*limit, Field(stat, "hierarchical_memory_limit ").value_or(*limit));
      if (*limit >= physical) continue;
      // The kernel drops a group's file cache before it kills anything.
      const std::string prefix = files.stat_prefix;
      const size_t file_cache = Field(stat, prefix + "inactive_file ").value_or(0) +
                                Field(stat, prefix + "active_file ").value_or(0);
      const size_t usage = LeadingNumber(ReadText(folder + files.usage)).value_or(0);
      memory.total = std::min(memory.total, *limit);
      memory.free = std::min(memory.free, SaturatingSub(*limit, SaturatingSub(usage, file_cache)));
    }
  }
  return memory;
}

bool IsAddressSpaceLimited() {
  static const bool kIsStrict = LeadingNumber(ReadText("/proc/sys/vm/overcommit_memory")) == 2;
  const auto is_limited = [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  };
  return kIsStrict || is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA);
}

int ReadUsableProcessors(const std::string& root) {
  size_t processors = std::max(AffinityCount(), 1);
  const auto limit = [&](std::optional<size_t> quota, std::optional<size_t> period) {
    if (quota && period && *quota > 0 && *period > 0) {
      processors = std::min(processors, CeilDiv(*quota, *period));
    }
  };
  for (const std::string& folder : CgroupFolders(root, "cpu")) {
    const std::string max = ReadText(folder + "cpu.max");
    limit(LeadingNumber(max), LeadingNumber(max.substr(max.find(' ') + 1)));
    limit(LeadingNumber(ReadText(folder + "cpu.cfs_quota_us")),
          LeadingNumber(ReadText(folder + "cpu.cfs_period_us")));
  }
  return static_cast<int>(processors);
}

}  // namespace mxpool
