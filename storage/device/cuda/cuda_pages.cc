#include "storage/device/cuda/cuda_pages.h"

#include <atomic>

#include "storage/base/arithmetic.h"
#include "storage/device/cuda/cuda_device.h"
#include "storage/device/cuda/cuda_stream.h"
#include "storage/device/host/host_memory.h"

// A memory checker that is linked in defines this, to learn the bounds of the pool's blocks.
extern "C" __attribute__((weak, visibility("hidden"))) void MxpoolMarkGpuBlock(void* block,
                                                                               size_t bytes,
                                                                               bool live,
                                                                               cudaStream_t stream);

namespace mxpool {
namespace {

constexpr size_t kUsualPageSize = 2 * kMiB;
// The driver's calls cost time for each handle. With larger pages the middle of a block needs fewer
// handles, but its ends need more small pages. Must be a power of two.
constexpr size_t kLargePageSize = 32 * kMiB;

// The GPU whose context is used to pin memory. Pinning needs a context, and a thread without one
// would otherwise start gpu(0).
std::atomic<int> pinning_device{0};

// Pinned memory comes only in whole segments, because a copy may not span two pinned ranges.
class PinnedSegments final : public PageSource {
 public:
  size_t page_size() const override { return 64 * kKiB; }

  void* AllocateSegment(size_t bytes) override {
    const CurrentDevice current(pinning_device);
    void* base = nullptr;
    const bool granted =
        AdmitHostBytes(bytes) &&
        Granted(cudaHostAlloc(&base, bytes, cudaHostAllocPortable), "cudaHostAlloc");
    return granted ? base : nullptr;
  }

  void FreeSegment(void* base) override {
    if (ForkedAfterCudaStarted()) return;
    const CurrentDevice current(pinning_device);
    MXPOOL_CUDA(cudaFreeHost, base);
  }
};

// The other GPUs that can reach this one's memory.
std::vector<int> PeersOf(int id) {
  CUdevice owner = 0;
  MXPOOL_CUDA(Driver().cuDeviceGet, &owner, id);
  std::vector<int> peers;
  for (int other = 0, count = CountCudaDevices(); other < count; ++other) {
    CUdevice peer = 0;
    int reaches = 0;
    if (other != id && Driver().cuDeviceGet(&peer, other) == CUDA_SUCCESS &&
        Driver().cuDeviceCanAccessPeer(&reaches, peer, owner) == CUDA_SUCCESS && reaches != 0) {
      peers.push_back(other);
    }
  }
  return peers;
}

}  // namespace

PageSource& CudaPinnedPages() {
  static auto* const pages = new PinnedSegments;  // outlives the pool, which is never destroyed
  return *pages;
}

CudaPages::CudaPages(const Device& device, int id)
    : device_(device), id_(id), small_{kUsualPageSize, {}} {
  const CurrentDevice current(id);
  pinning_device = id;
  CUdevice handle = 0;
  int supported = 0;
  MXPOOL_CUDA(Driver().cuDeviceGet, &handle, id);
  MXPOOL_CUDA(Driver().cuDeviceGetAttribute, &supported,
              CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, handle);
  has_virtual_memory_ = supported != 0;
  if (!has_virtual_memory_) return;
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties_.location.id = id;
  MXPOOL_CUDA(Driver().cuMemGetAllocationGranularity, &small_.handle_bytes, &properties_,
              CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  if (small_.handle_bytes < kLargePageSize) large_.handle_bytes = kLargePageSize;
}

void* CudaPages::Reserve(size_t bytes) {
  if (!has_virtual_memory_) return nullptr;
  const CurrentDevice current(id_);
  CUdeviceptr base = 0;
  const CUresult status = Driver().cuMemAddressReserve(&base, bytes, small_.handle_bytes, 0, 0);
  // Systems with little address space answer a large request in any of these ways.
  if (status == CUDA_ERROR_INVALID_VALUE || status == CUDA_ERROR_NOT_SUPPORTED) return nullptr;
  return Granted(status, "cuMemAddressReserve") ? PointerTo(base) : nullptr;
}

void CudaPages::Unreserve(void* base, size_t bytes) {
  const CurrentDevice current(id_);
  MXPOOL_CUDA(Driver().cuMemAddressFree, AddressOf(base), bytes);
}

bool CudaPages::HasRoomFor(size_t bytes) const {
  return bytes <= SaturatingSub(device_.memory().free, device_.headroom());
}

bool CudaPages::Stock(Spare& spare, size_t count) {
  if (spare.handles.size() >= count) return true;
  const size_t missing = (count - spare.handles.size()) * spare.handle_bytes;
  // The budget does not count spare handles, so release those of the other size to make room.
  Release(&spare == &small_ ? large_ : small_, missing);
  if (!HasRoomFor(missing)) return false;
  spare.handles.reserve(count);
  while (spare.handles.size() < count) {
    CUmemGenericAllocationHandle handle = 0;
    if (!Granted(Driver().cuMemCreate(&handle, spare.handle_bytes, &properties_, 0),
                 "cuMemCreate")) {
      return false;
    }
    spare.handles.push_back(handle);
  }
  return true;
}

// Releases spare handles until `enough_bytes` have been released or none is left.
void CudaPages::Release(Spare& spare, size_t enough_bytes) {
  for (size_t done = 0; done < enough_bytes && !spare.handles.empty(); done += spare.handle_bytes) {
    MXPOOL_CUDA(Driver().cuMemRelease, spare.handles.back());
    spare.handles.pop_back();
  }
}

void CudaPages::MakeSpare(CUdeviceptr pages, size_t bytes) {
  for (size_t offset = 0; offset < bytes;) {
    const Mapping mapping = mapped_.extract(pages + offset).mapped();
    mapping.home->handles.push_back(mapping.handle);
    offset += mapping.home->handle_bytes;
  }
}

bool CudaPages::Back(void* pages, size_t bytes) { return Map(small_, AddressOf(pages), bytes); }

bool CudaPages::BackLarge(void* pages, size_t bytes) {
  return Map(large_, AddressOf(pages), bytes);
}

bool CudaPages::Map(Spare& spare, CUdeviceptr base, size_t bytes) {
  const CurrentDevice current(id_);
  if (!Stock(spare, bytes / spare.handle_bytes)) return false;

  CUresult status = CUDA_SUCCESS;
  const char* call = "cuMemMap";
  size_t done = 0;
  for (; done < bytes; done += spare.handle_bytes) {
    status = Driver().cuMemMap(base + done, spare.handle_bytes, 0, spare.handles.back(), 0);
    if (status != CUDA_SUCCESS) break;
    mapped_[base + done] = {spare.handles.back(), &spare};
    spare.handles.pop_back();
  }
  if (status == CUDA_SUCCESS) {
    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    status = Driver().cuMemSetAccess(base, bytes, &access, 1);
    call = "cuMemSetAccess";
  }
  if (status != CUDA_SUCCESS && done > 0) {
    IgnoreFailure(Driver().cuMemUnmap(base, done));
    MakeSpare(base, done);
  }
  return Granted(status, call);
}

// One call may cover several whole mappings, as in NVIDIA's sample vectorAddMMAP.
void CudaPages::Unback(void* pages, size_t bytes) {
  const CurrentDevice current(id_);
  MXPOOL_CUDA(Driver().cuMemUnmap, AddressOf(pages), bytes);
  MakeSpare(AddressOf(pages), bytes);
}

void CudaPages::ReleaseSpare() {
  if (small_.handles.empty() && large_.handles.empty()) return;
  const CurrentDevice current(id_);
  Release(small_, SIZE_MAX);
  Release(large_, SIZE_MAX);
}

// cudaDeviceEnablePeerAccess covers only cudaMalloc's memory.
void CudaPages::OpenToPeers(void* pages, size_t bytes) {
  const CurrentDevice current(id_);
  if (!peers_) peers_ = PeersOf(id_);
  // One call for each peer, so that a peer that refuses does not shut out the others.
  for (const int peer : *peers_) {
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, peer},
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    IgnoreFailure(Driver().cuMemSetAccess(AddressOf(pages), bytes, &access, 1));
  }
}

void* CudaPages::AllocateSegment(size_t bytes) {
  ReleaseSpare();
  const CurrentDevice current(id_);
  void* base = nullptr;
  return HasRoomFor(bytes) && Granted(cudaMalloc(&base, bytes), "cudaMalloc") ? base : nullptr;
}

void CudaPages::FreeSegment(void* base) {
  const CurrentDevice current(id_);
  MXPOOL_CUDA(cudaFree, base);
}

bool CudaPages::has_checker() const { return MxpoolMarkGpuBlock != nullptr; }

void CudaPages::MarkBlock(void* block, size_t bytes, bool live, Stream& stream) {
  if (!ForkedAfterCudaStarted()) MxpoolMarkGpuBlock(block, bytes, live, CudaStream::Native(stream));
}

}  // namespace mxpool
