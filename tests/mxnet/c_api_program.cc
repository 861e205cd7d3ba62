// Knows nothing of mxpool. Forks amid queued work, then asks for 400 MB.
#include <mxnet/c_api.h>
#include <nnvm/c_api.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <vector>

int main() {
  const uint32_t size = 1 << 18;
  std::vector<float> values(size, 1);
  NDArrayHandle array = nullptr;
  OpHandle add = nullptr;
  if (MXNDArrayCreate(&size, 1, 1, 0, 0, &array) != 0 || NNGetOpHandle("_plus_scalar", &add) != 0 ||
      MXNDArraySyncCopyFromCPU(array, values.data(), size) != 0) {
    return 1;
  }
  for (int step = 0; step < 200; ++step) {
    const char* key = "scalar";
    const char* one = "1";
    int count = 0;
    NDArrayHandle* sum = nullptr;
    if (MXImperativeInvoke(add, 1, &array, &count, &sum, 1, &key, &one) != 0) return 1;
    MXNDArrayFree(array);
    array = sum[0];
  }
  if (fork() == 0) _exit(0);
  wait(nullptr);
  if (MXNDArraySyncCopyToCPU(array, values.data(), size) != 0) return 1;
  std::printf("%g\n", values.back());

  const uint32_t large = 100'000'000;
  std::puts(MXNDArrayCreate(&large, 1, 1, 0, 0, &array) == 0 ? "granted" : MXGetLastError());
  return MXNotifyShutdown();
}
