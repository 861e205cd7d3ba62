#include "storage/job/footprint.h"

#include <sys/resource.h>
#include <unistd.h>

#include "storage/base/reentry.h"
#include "storage/device/host/host_memory.h"
#include "storage/device/host/process.h"

namespace mxpool {
namespace {

// For a process's stacks and buffers.
constexpr int64_t kIdleAllowance = 2 * kMiB;
// A forked child soon copies some of its parent's interpreter, merely by counting references.
constexpr int64_t kParentsIdlePerChild = 8;
constexpr int64_t kLeastIdleOfChild = 8 * kMiB;
constexpr std::chrono::milliseconds kEstimateLasts(1);

int64_t ReadAnonymous() { return static_cast<int64_t>(ReadResidentMemory().anonymous); }

// No more than this can have been copied on a write.
size_t BytesFaultedIn() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt * getpagesize();
}

}  // namespace

void Footprint::Start(Member& member) {
  member_ = &member;
  ForgiveAll();
}

void Footprint::ForgiveAll() {
  const std::lock_guard lock(mutex_);
  idle_ = AnonymousLessPool() + kIdleAllowance;
  member_->unpooled_estimate = member_->unpooled_count = 0;
}

void Footprint::StartInChild(Member& member) {
  member_ = &member;
  is_paused_ = false;
  shares_pages_ = true;
  idle_ = std::max(idle_ / kParentsIdlePerChild, std::min(idle_, kLeastIdleOfChild));
  member.may_be_copied = discount_ = at_fork_ = ReadAnonymous();
  given_back_by_then_ = BytesGivenBack();
  faulted_by_then_ = 0;
}

void Footprint::NoteFork() {
  const std::lock_guard lock(mutex_);
  if (!shares_pages_.exchange(true)) faulted_by_then_ = BytesFaultedIn();
  member_->may_be_copied = ReadAnonymous();
}

int64_t Footprint::AnonymousLessPool() const {
  return ReadAnonymous() - static_cast<int64_t>(member_->rows[kHostAccount].committed);
}

int64_t Footprint::Unpooled(int64_t anonymous) const {
  const size_t discount = SaturatingSub(discount_, BytesGivenBack() - given_back_by_then_);
  const int64_t bytes = anonymous - static_cast<int64_t>(discount) - idle_;
  return shares_pages_ ? bytes : std::max<int64_t>(bytes, 0);
}

void Footprint::Estimate() {
  const Clock::time_point now = Clock::now();
  if (is_paused_ || now < estimated_at_.load() + kEstimateLasts) return;
  estimated_at_ = now;
  const InsidePools inside;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  const size_t copied =
      shares_pages_ ? std::min(BytesFaultedIn() - faulted_by_then_, member_->may_be_copied.load())
                    : 0;
  member_->unpooled_estimate = Unpooled(ReadAnonymous() + static_cast<int64_t>(copied));
}

bool Footprint::is_counted() const {
  return !shares_pages_ && member_->shared == 0 &&
         std::abs(member_->unpooled_estimate - member_->unpooled_count) < int64_t{kMiB};
}

void Footprint::Count() {
  const InsidePools inside;
  const std::lock_guard lock(mutex_);
  if (is_paused_) return;
  const size_t given_back = BytesGivenBack();
  faulted_by_then_ = BytesFaultedIn();
  const size_t anonymous = ReadAnonymous();
  size_t of_others = 0;
  member_->shared = 0;
  if (shares_pages_ || MapsSharedMemory()) {
    const std::optional<ProportionalMemory> own = ReadProportionalMemory();
    if (own) member_->shared = own->shared;
    if (shares_pages_) of_others = own ? SaturatingSub(anonymous, own->anonymous) : at_fork_;
    shares_pages_ = of_others > kMiB;
  }
  discount_ =
      of_others + std::min(CountResidentBytes(), member_->rows[kHostAccount].committed.load());
  given_back_by_then_ = given_back;
  member_->may_be_copied = of_others;
  member_->unpooled_estimate = member_->unpooled_count = Unpooled(static_cast<int64_t>(anonymous));
  estimated_at_ = Clock::now();
}

void Footprint::BeginImport() {
  const std::lock_guard lock(mutex_);
  before_import_ = AnonymousLessPool();
  is_paused_ = true;
}

void Footprint::EndImport(bool is_library) {
  const std::lock_guard lock(mutex_);
  const int64_t now = AnonymousLessPool();
  if (is_library) idle_ += std::max<int64_t>(now - before_import_, 0);
  before_import_ = now;  // for an import on another thread, or around this one
  is_paused_ = false;
}

}  // namespace mxpool
