#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "storage/device/cuda/runtime.h"
#include "storage/device/device.h"

namespace mxpool {

// A GPU's memory. With virtual memory, each page, small or large, is one physical allocation.
// Without it, memory comes as cudaMalloc segments. Neither kind uses the device's headroom.
class CudaPages final : public PageSource {
 public:
  CudaPages(const Device& device, int id);

  size_t page_size() const override { return small_.handle_bytes; }
  void* Reserve(size_t bytes) override;
  void Unreserve(void* base, size_t bytes) override;
  bool Back(void* pages, size_t bytes) override;
  size_t large_page_size() const override { return large_.handle_bytes; }
  bool BackLarge(void* pages, size_t bytes) override;
  void Unback(void* pages, size_t bytes) override;
  void ReleaseSpare() override;
  void OpenToPeers(void* pages, size_t bytes) override;
  void* AllocateSegment(size_t bytes) override;
  void FreeSegment(void* base) override;
  bool has_checker() const override;
  void MarkBlock(void* block, size_t bytes, bool live, Stream& stream) override;

 private:
  // The handles of one size that are unmapped but not released: creating one costs far more than
  // mapping it.
  struct Spare {
    size_t handle_bytes = 0;
    std::vector<CUmemGenericAllocationHandle> handles;
  };
  struct Mapping {
    CUmemGenericAllocationHandle handle;
    Spare* home;
  };

  bool HasRoomFor(size_t bytes) const;
  bool Stock(Spare& spare, size_t count);
  void Release(Spare& spare, size_t enough_bytes);
  bool Map(Spare& spare, CUdeviceptr base, size_t bytes);
  void MakeSpare(CUdeviceptr pages, size_t bytes);

  const Device& device_;
  int id_;
  bool has_virtual_memory_ = false;
  CUmemAllocationProp properties_{};
  std::optional<std::vector<int>> peers_;  // found when they are first needed
  std::unordered_map<CUdeviceptr, Mapping> mapped_;
  Spare small_;
  Spare large_;
};

}  // namespace mxpool
