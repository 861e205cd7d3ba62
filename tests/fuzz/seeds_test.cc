// A short, seeded stand-in for the fuzzer. Seeds that start with "bad" must be refused, and the
// others accepted. What the fuzzer finds becomes such a seed.
#include <filesystem>

#include "storage/device/host/mapped_file.h"
#include "tests/fuzz/parsers.h"
#include "tests/support.h"

namespace mxpool::fuzz {
namespace {

std::string Mutated(std::string bytes, Random& random) {
  for (int64_t changes = random.Between(1, 3); changes > 0 && !bytes.empty(); --changes) {
    const auto place = [&] {
      return static_cast<size_t>(random.Between(0, static_cast<int64_t>(bytes.size()) - 1));
    };
    const size_t at = place();
    switch (random.Between(0, 3)) {
      case 0: bytes[at] = static_cast<char>(random.Between(0, 255)); break;
      case 1: bytes[at] = bytes[place()]; break;
      case 2: bytes.insert(at, bytes.substr(place(), 8)); break;
      default: bytes.erase(at, random.Size(4));
    }
  }
  return bytes;
}

BOOST_AUTO_TEST_SUITE(fuzz)

BOOST_AUTO_TEST_CASE(seeds_and_their_mutations) {
  const Budget budget(Context::Cpu(), 64 * kMiB);
  for (const auto& [name, parser] : Parsers()) {
    for (const auto& seed : std::filesystem::directory_iterator(MXPOOL_FUZZ_SEEDS "/" + name)) {
      BOOST_TEST_INFO_SCOPE(seed.path());
      const std::string bytes(MappedFile(seed.path()).text());
      BOOST_TEST(Accepts(parser, bytes) != StartsWith(seed.path().filename().string(), "bad"));
      Random random(0);
      for (int i = 0; i < 200; ++i) Accepts(parser, Mutated(bytes, random));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool::fuzz
