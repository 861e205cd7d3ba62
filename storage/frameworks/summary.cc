#include "storage/frameworks/summary.h"

#include "storage/frameworks/budget.h"
#include "storage/frameworks/client.h"
#include "storage/job/census.h"

namespace mxpool {

std::string Summary() {
  std::string text;
  for (const Client* client : Client::All()) {
    const ClientStats stats = client->stats();
    text += DescribeServed(client->framework(), stats.num_allocs, stats.peak_spilled);
  }
  if (text.empty()) text = "mxpool served no framework's requests.\n";
  const auto describe = [](Context context) {
    Census* census = Census::Get();
    return Pool::Get(context).Report() + (census != nullptr ? census->DescribePeak(context) : "");
  };
  text += describe(Context::Cpu());
  for (const Context gpu : AdoptedGpus()) text += "\n" + describe(gpu);
  if (Census* census = Census::Get()) text += census->DescribeTensors();
  return text;
}

}  // namespace mxpool
