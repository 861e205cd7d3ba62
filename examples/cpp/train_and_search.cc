// Learns which item follows which, and then searches the items for each one's successor.
#include <mxpool/mxpool.h>

#include <iostream>

int main() try {
  using namespace mxpool;
  using nd::Array;
  constexpr int64_t kItems = 500;
  constexpr int64_t kDepth = 16;

  const Context context = storage::NumGpus() > 0 ? Context::Gpu() : Context::Cpu();
  storage::SetBudget(context, "64MiB");

  std::vector<int64_t> items;
  for (int64_t item = 0; item < kItems; ++item) items.push_back(item);
  const Array seen(items, {kItems}, context);
  const Array next = nd::Modulo(seen * 7 + 3, kItems);

  nd::Seed(0);
  const Array queries = autograd::Variable(nd::Normal({kItems, kDepth}, context) * 0.1);
  const Array table = autograd::Variable(nd::Normal({kItems, kDepth}, context) * 0.1);
  Optimizer adam(Method::kAdam, {queries, table});
  adam.rates.lr = 0.05;
  const auto loss = [&] {
    const Array scores = nd::Linear(nd::Embedding(seen, queries), table);
    return -nd::Mean(nd::Pick(nd::LogSoftmax(scores), next));
  };
  for (int step = 0; step < 50; ++step) {
    const autograd::Recording recording;
    const auto gradients = autograd::Gradients(loss(), {queries, table});
    adam.Step(gradients);  // in place, since no lazy result of the weights is left
  }

  const search::Index index(table);
  const Array best = nd::Reshape(index.TopK(queries, 1).indices, {kItems});
  const Array right = nd::Sum(nd::Equal(best.CopyTo(context), next));
  std::cout << right.ToVector<int64_t>()[0] << " of " << kItems << " successors found\n";
} catch (const mxpool::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
