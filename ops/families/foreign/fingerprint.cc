#include "ops/families/foreign/fingerprint.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "ops/families/foreign/fingerprint_kernel.h"
#include "storage/device/device.h"
#include "storage/device/for_each.h"

namespace mxpool {

// A GPU's threads read neighbouring words, and each of the host's threads a run of its own.
uint64_t Fingerprint(const DenseArray& array) {
  const bool on_gpu = array.context().is_gpu();
  const auto size = static_cast<int64_t>(array.bytes());
  const int64_t parts = std::min<int64_t>(size / 8 + 1, on_gpu ? 1 << 17 : 1 << 8);
  const int64_t length = size / 8 / parts + 1;
  const DenseArray sums(array.context(), {parts}, DType::kInt64, "a fingerprint");
  Stream& stream = ComputeStream(array.context());
  ForEach(stream, parts,
          HashWords{array.data(), size, on_gpu ? 1 : length, on_gpu ? parts : 1, length,
                    sums.data_as<uint64_t>()},
          length);
  std::vector<uint64_t> on_host(parts);
  stream.Download(on_host.data(), sums.data(), sums.bytes());
  return std::accumulate(on_host.begin(), on_host.end(), uint64_t{0});
}

}  // namespace mxpool
