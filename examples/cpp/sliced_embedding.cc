// Reads ten values of a (1000, 2997129) sparse embedding inside 64 MiB.
#include <mxpool/mxpool.h>

#include <iostream>
#include <numeric>

int main() try {
  using mxpool::Context;
  using mxpool::nd::Array;
  using mxpool::nd::Invoke;
  constexpr int64_t kWidth = 2'997'129;

  const Context context = mxpool::storage::NumGpus() > 0 ? Context::Gpu() : Context::Cpu();
  mxpool::storage::SetBudget(context, "64MiB");

  std::vector<float> row(kWidth);
  std::iota(row.begin(), row.end(), 1.0F);
  const Array row_ids(std::vector<int64_t>{1}, {1});
  const Array weight =
      Array::RowSparse(Array(row, {1, kWidth}), row_ids, {100'000, kWidth}, context);

  std::vector<int64_t> ids(1000);
  std::iota(ids.begin(), ids.end(), 0);
  const Array out = Invoke("Embedding", {Array(ids, {1000}, context), weight},
                           {{"input_dim", "100000"}, {"output_dim", std::to_string(kWidth)}})[0];

  const Array ten = Invoke("slice", {out}, {{"begin", "(1, 0)"}, {"end", "(2, 10)"}})[0];
  for (const float value : ten.ToVector<float>()) std::cout << value << ' ';
  std::cout << "of " << out.shape()[0] << " x " << out.shape()[1] << '\n';
} catch (const mxpool::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
