#include <atomic>
#include <cmath>
#include <filesystem>
#include <fstream>

#include "storage/base/byte_size.h"
#include "storage/device/host/machine.h"
#include "storage/device/host/threads.h"
#include "tests/support.h"

namespace mxpool {
namespace {

// A folder laid out as a machine's /proc and /sys.
struct FakeMachine {
  FakeMachine() {
    Write("/proc/meminfo", "MemTotal: 8388608 kB\nMemAvailable: 4194304 kB\n");
    Write("/proc/self/mountinfo",
          "21 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
          "30 21 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
          "31 30 0:27 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
          "32 30 0:28 /docker/abc /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n");
  }
  ~FakeMachine() { std::filesystem::remove_all(root); }

  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }

  std::string root = std::filesystem::temp_directory_path() / StrCat("mxpool-machine-", getpid());
};

BOOST_AUTO_TEST_SUITE(host)

BOOST_FIXTURE_TEST_CASE(memory_without_a_cgroup_is_what_is_available, FakeMachine) {
  BOOST_TEST(ReadMachineMemory(root).free == 4 * kGiB);
  BOOST_TEST(ReadMachineMemory(root).total == 8 * kGiB);
}

BOOST_FIXTURE_TEST_CASE(the_tightest_v2_ancestor_limits_memory, FakeMachine) {
  Write("/proc/self/cgroup", "0::/pod/job\n");
  Write("/sys/fs/cgroup/pod/job/memory.max", "max\n");
  Write("/sys/fs/cgroup/pod/memory.max", StrCat(kGiB, '\n'));
  Write("/sys/fs/cgroup/pod/memory.current", StrCat(600 * kMiB, '\n'));
  Write("/sys/fs/cgroup/pod/memory.stat",
        StrCat("anon 1\ninactive_file ", 100 * kMiB, "\nactive_file ", 50 * kMiB, '\n'));
  BOOST_TEST(ReadMachineMemory(root).total == kGiB);
  BOOST_TEST(ReadMachineMemory(root).free == (1024 - 600 + 150) * kMiB);
}

BOOST_FIXTURE_TEST_CASE(a_v1_container_sees_its_group_at_the_mount_point, FakeMachine) {
  Write("/proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n");
  Write("/sys/fs/cgroup/memory/memory.limit_in_bytes", StrCat(512 * kMiB));
  Write("/sys/fs/cgroup/memory/memory.usage_in_bytes", StrCat(112 * kMiB));
  Write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  Write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  BOOST_TEST(ReadMachineMemory(root).free == 400 * kMiB);
  BOOST_TEST(ReadUsableProcessors(root) == 1);
}

BOOST_FIXTURE_TEST_CASE(a_v1_parent_that_is_out_of_sight_limits_memory, FakeMachine) {
  Write("/proc/self/cgroup", "4:memory:/docker/abc\n");
  Write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  Write("/sys/fs/cgroup/memory/memory.stat", StrCat("rss 1\nhierarchical_memory_limit ", kGiB));
  BOOST_TEST(ReadMachineMemory(root).total == kGiB);
}

BOOST_FIXTURE_TEST_CASE(memory_high_counts_wherever_the_hierarchy_is_mounted, FakeMachine) {
  Write("/proc/self/mountinfo", "30 21 0:26 /pod /mnt/unified rw - cgroup2 none rw\n");
  Write("/proc/self/cgroup", "0::/pod/job\n");
  Write("/mnt/unified/job/memory.max", StrCat(2 * kGiB));
  Write("/mnt/unified/job/memory.high", StrCat(kGiB));
  Write("/mnt/unified/job/memory.current", StrCat(24 * kMiB));
  BOOST_TEST(ReadMachineMemory(root).free == 1000 * kMiB);
}

BOOST_FIXTURE_TEST_CASE(a_v2_quota_limits_processors, FakeMachine) {
  const int unlimited = ReadUsableProcessors(root);
  Write("/proc/self/cgroup", "0::/\n");
  Write("/sys/fs/cgroup/cpu.max", "max 100000\n");
  BOOST_TEST(ReadUsableProcessors(root) == unlimited);
  Write("/sys/fs/cgroup/cpu.max", "100000 100000\n");
  BOOST_TEST(ReadUsableProcessors(root) == 1);
}

BOOST_AUTO_TEST_CASE(parallel_for_visits_each_index_once) {
  for (const int threads : {1, 2, 7}) {
    SetNumThreads(threads);
    for (const int64_t count : {0, 1, 63, 64, 65, 10007}) {
      std::vector<int> visits(count);
      ParallelFor(count, 32, [&](int64_t begin, int64_t end) {
        for (; begin < end; ++begin) ++visits[begin];
      });
      BOOST_TEST(std::count(visits.begin(), visits.end(), 1) == count);
    }
  }
}

BOOST_AUTO_TEST_CASE(parallel_for_passes_on_what_any_thread_throws) {
  for (const int threads : {1, 2, 7}) {
    SetNumThreads(threads);
    for (const int64_t bad : {0, 5000, 10006}) {
      const auto fail_there = [&](int64_t begin, int64_t end) {
        if (begin <= bad && bad < end) throw std::bad_alloc();
      };
      BOOST_CHECK_THROW(ParallelFor(10007, 32, fail_there), std::bad_alloc);
    }
    std::atomic<int64_t> visits{0};
    ParallelFor(10007, 32, [&](int64_t begin, int64_t end) { visits += end - begin; });
    BOOST_TEST(visits == 10007);
  }
}

BOOST_AUTO_TEST_CASE(sizes_are_read_exactly) {
  BOOST_TEST(ParseByteSize("256MiB", 0) == 268435456U);
  BOOST_TEST(ParseByteSize(" 1.5 GB ", 0) == 1500000000U);
  BOOST_TEST(ParseByteSize("0.3gb", 0) == 300000000U);
  BOOST_TEST(ParseByteSize("512M", 0) == 536870912U);
  BOOST_TEST(ParseByteSize("12.5%", 800) == 100U);
  for (const char* bad : {"", "MiB", "-1", "1,5 GB", "1.2.3", "101%", "1.5", "9999999999 TiB"}) {
    BOOST_CHECK_THROW(ParseByteSize(bad, 100), InvalidArgument);
  }
}

BOOST_AUTO_TEST_CASE(half_rounds_to_nearest_even) {
  for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const double low = Half{bits}.ToFloat();
    const double middle = (low + Half{static_cast<uint16_t>(bits + 1)}.ToFloat()) / 2;
    const int exponent = bits >> 10;
    const int significand = bits % 1024 + (exponent > 0 ? 1024 : 0);
    BOOST_REQUIRE(low == std::ldexp(significand, std::max(exponent, 1) - 25));
    BOOST_REQUIRE(Half::From(-low).bits == (bits | 0x8000));
    BOOST_REQUIRE(Half::From(middle).bits == bits + bits % 2);
    BOOST_REQUIRE(Half::From(std::nextafter(middle, 0)).bits == bits);
    BOOST_REQUIRE(Half::From(std::nextafter(middle, 1e9)).bits == bits + 1);
  }
  BOOST_TEST(Half::From(65520).bits == 0x7C00);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
