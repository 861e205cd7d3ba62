#include "storage/io/checked_file.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "storage/base/arithmetic.h"
#include "storage/base/checksum.h"
#include "storage/base/error.h"
#include "storage/device/host/threads.h"

namespace mxpool {
namespace {

constexpr size_t kWord = sizeof(uint64_t);

uint64_t WordAt(const std::byte* place) {
  uint64_t word = 0;
  std::memcpy(&word, place, kWord);
  return word;
}

}  // namespace

CheckedFile::CheckedFile(std::shared_ptr<const MappedFile> file) : file_(std::move(file)) {
  const std::byte* const end = file_->data() + file_->size();
  size_ = file_->size() >= 2 * kWord ? WordAt(end - 2 * kWord) : SIZE_MAX;
  const size_t blocks = CeilDiv(size_, kBlockBytes);
  if (size_ > file_->size() || size_ + (blocks + 2) * kWord != file_->size())
    Refuse("it is not as long as it was written");
  if (Checksum(file_->data() + size_, (blocks + 1) * kWord) != WordAt(end - kWord))
    Refuse("its checksums have changed");
  is_checked_ = std::vector<std::atomic<bool>>(blocks);
}

void CheckedFile::Check(const std::byte* first, size_t bytes) const {
  constexpr int64_t kBlocksWorthAThread = 64;
  if (bytes == 0) return;
  const size_t offset = first - file_->data();
  const size_t first_block = offset / kBlockBytes;
  const auto count = static_cast<int64_t>(CeilDiv(offset + bytes, kBlockBytes) - first_block);
  ParallelFor(count, kBlocksWorthAThread, [&](int64_t begin, int64_t end) {
    for (size_t block = first_block + begin; block < first_block + end; ++block) {
      if (is_checked_[block].load(std::memory_order_relaxed)) continue;
      const size_t start = block * kBlockBytes;
      if (Checksum(file_->data() + start, std::min(kBlockBytes, size_ - start)) !=
          WordAt(file_->data() + size_ + block * kWord)) {
        Refuse(StrCat("the block at byte ", start, " does not match its checksum"));
      }
      is_checked_[block].store(true, std::memory_order_relaxed);
    }
  });
}

void CheckedFile::Refuse(const std::string& cause) const {
  file_->CheckUnchanged();
  throw FileError(StrCat("'", file_->path(), "' is damaged: ", cause), 0);
}

void CheckedFileWriter::Write(const void* data, size_t bytes) {
  constexpr size_t kBlock = CheckedFile::kBlockBytes;
  const auto* next = static_cast<const char*>(data);
  const size_t head = std::min(bytes, RoundUp(size_, kBlock) - size_);
  const size_t body = RoundDown(bytes - head, kBlock);
  size_ += bytes;
  open_block_.append(next, head);
  if (open_block_.size() == kBlock) {
    WriteBlocks(open_block_.data(), kBlock);
    open_block_.clear();
  }
  WriteBlocks(next + head, body);
  open_block_.append(next + head + body, bytes - head - body);
}

void CheckedFileWriter::WriteBlocks(const char* data, size_t bytes) {
  for (size_t done = 0; done < bytes; done += CheckedFile::kBlockBytes)
    checksums_.push_back(Checksum(data + done, std::min(CheckedFile::kBlockBytes, bytes - done)));
  file_.Write(data, bytes);
}

void CheckedFileWriter::Commit() {
  WriteBlocks(open_block_.data(), open_block_.size());
  checksums_.push_back(size_);
  checksums_.push_back(Checksum(checksums_.data(), checksums_.size() * kWord));
  file_.Write(checksums_.data(), checksums_.size() * kWord);
  file_.Commit();
}

}  // namespace mxpool
