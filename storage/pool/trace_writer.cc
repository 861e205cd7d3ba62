#include "storage/pool/trace_writer.h"

#include <fcntl.h>

#include <iomanip>
#include <new>
#include <utility>

#include "storage/base/arithmetic.h"
#include "storage/base/file_descriptor.h"
#include "storage/pool/report.h"

namespace mxpool {

TraceWriter::TraceWriter(std::string path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) throw FileFailure("write the trace", path_, errno);
  pending_ = "action,id,bytes,context,seconds,in_use,committed,budget,framework\n";
}

TraceWriter::~TraceWriter() { close(descriptor_); }

void TraceWriter::Observe(const PoolEvent& event) noexcept {
  const std::lock_guard lock(mutex_);
  if (error_number_ != 0) return;
  try {
    const uint64_t id =
        event.allocated ? ids_[event.address] = next_id_++ : ids_.extract(event.address).mapped();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    pending_ +=
        StrCat(event.allocated ? "alloc," : "free,", id, ',', event.bytes, ',', event.context, ',',
               &std::fixed, std::setprecision(6), elapsed.count(), ',', event.in_use, ',',
               event.committed, ',', event.budget, ',', FrameworkOf(event.owner), '\n');
  } catch (const std::bad_alloc&) {
    error_number_ = ENOMEM;
  }
  if (pending_.size() >= 16 * kKiB) Flush();
}

void TraceWriter::Flush() {
  if (error_number_ == 0) error_number_ = WriteFully(descriptor_, pending_.data(), pending_.size());
  pending_.clear();
}

void TraceWriter::Finish() {
  const std::lock_guard lock(mutex_);
  Flush();
  if (error_number_ != 0) throw FileFailure("write the trace", path_, error_number_);
}

}  // namespace mxpool
