#include "storage/frameworks/budget.h"

#include <atomic>
#include <mutex>

#include "storage/base/byte_size.h"
#include "storage/base/fork.h"
#include "storage/pool/pool.h"

namespace mxpool {
namespace {

std::atomic<uint64_t> adopted{0};  // a bit for each GPU
const bool kForkHandler = OnFork({nullptr, nullptr, [] { adopted = 0; }});

struct Setting {
  static Setting& Get() {
    static auto* const setting = new Setting;  // clients allocate during the exit
    return *setting;
  }

  ResetByFork<std::mutex> mutex;
  std::string size;
};

void Apply(Context context, const std::string& size) {
  Pool& pool = Pool::Get(context);
  pool.SetBudget(ParseByteSize(size, pool.device().memory().total), "from --budget or install()");
}

}  // namespace

void SetClientBudget(const std::string& size) {
  Setting& setting = Setting::Get();
  const std::lock_guard lock(setting.mutex);
  Apply(Context::Cpu(), size);
  setting.size = size;
  for (const Context gpu : AdoptedGpus()) Apply(gpu, size);
}

void AdoptGpu(Context gpu) {
  Pool& pool = Pool::Get(gpu);  // throws if there is no such GPU
  const uint64_t bit = uint64_t{1} << gpu.id;
  if ((adopted & bit) != 0) return;
  Setting& setting = Setting::Get();
  const std::lock_guard lock(setting.mutex);
  pool.OpenToPeers();
  if (!setting.size.empty() && !pool.budget_was_set()) Apply(gpu, setting.size);
  adopted |= bit;
}

std::vector<Context> AdoptedGpus() {
  std::vector<Context> gpus;
  for (uint64_t mask = adopted; mask != 0; mask &= mask - 1)
    gpus.push_back(Context::Gpu(__builtin_ctzll(mask)));
  return gpus;
}

}  // namespace mxpool
