#include "mxpool/storage.h"

#include "storage/base/byte_size.h"
#include "storage/pool/pool.h"

namespace mxpool::storage {

int NumGpus() { return mxpool::NumGpus(); }

void SetBudget(Context context, size_t bytes) { Pool::Get(context).SetBudget(bytes); }

void SetBudget(Context context, const std::string& size) {
  SetBudget(context, ParseByteSize(size, Device::Get(context).memory().total));
}

size_t Budget(Context context) { return Pool::Get(context).budget(); }
size_t InUse(Context context) { return Pool::Get(context).stats().in_use; }
size_t PeakCommitted(Context context) { return Pool::Get(context).stats().peak_committed; }
std::string Report(Context context) { return Pool::Get(context).Report(); }

}  // namespace mxpool::storage
