#include "daemon/peer/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>

namespace shuffled {
namespace {

constexpr std::chrono::milliseconds kStuckAfter{200};
constexpr std::size_t kSmallSpareBytes = 256 * kKiB;
constexpr std::size_t kShareForSpares = 16;

}  // namespace

Result<std::unique_ptr<BufferPool>> BufferPool::create(std::size_t largest_loan, Budget& budget) {
  largest_loan = largest_loan / kPageBytes * kPageBytes;
  const std::size_t count = std::clamp<std::size_t>(budget.limit() / 8 / largest_loan, 4, 64);
  auto memory = budget.reserve(count * largest_loan, "the send buffers");
  SHUFFLED_TRY(memory);
  auto arena = Mapping::anonymous(memory->size());
  SHUFFLED_TRY(arena);
  ::madvise(arena->bytes().data(), arena->bytes().size(), MADV_HUGEPAGE);
  return std::make_unique<BufferPool>(largest_loan, budget, std::move(*memory), std::move(*arena));
}

BufferPool::BufferPool(std::size_t largest_loan, Budget& budget, Reservation memory, Mapping arena)
    : largest_loan_(largest_loan),
      useful_size_(std::min(largest_loan, kMiB)),
      budget_(budget),
      memory_(std::move(memory)),
      arena_(std::move(arena)),
      registration_(arena_.bytes()),
      free_(arena_.bytes().size()) {}

Task<std::shared_ptr<BufferPool::Loan>> BufferPool::take(Loop& loop, std::string peer, Flow flow,
                                                         std::size_t wanted) {
  wanted = std::min(whole_pages(wanted), largest_loan_);
  const auto loan = std::make_shared<Loan>(*this, peer);
  Signal changed(loop);
  bool is_funded = false;
  {
    const Lock lock(mutex_);
    is_funded = fund(*loan, wanted);
    const auto on_funded = [&] {
      loop.post([&] {
        is_funded = true;
        changed.notify_all();
      });
    };
    if (!is_funded) waiters_.push(flow, {loan.get(), wanted, on_funded});
  }
  while (!is_funded) {
    co_await changed.wait_until(Clock::now() + kStuckAfter);
    const Lock lock(mutex_);
    if (!held_by_.contains(peer)) serve_waiters();
  }
  co_return loan;
}

bool BufferPool::fund(Loan& loan, std::size_t wanted) {
  const auto found = held_by_.find(loan.peer_);
  const std::size_t held = found != held_by_.end() ? found->second : 0;
  if (held >= free_.size() + replaceable()) {
    if (held > 0) return false;
  } else if (free_.has_run_of(useful_size_)) {
    const auto run = free_.take(std::min(wanted, useful_size_), wanted);
    SHUFFLED_CHECK(run.has_value());
    loan.buffer_ = {arena_.bytes().subspan(run->offset, run->size), &registration_};
    held_by_[loan.peer_] += run->size;
    return true;
  } else if (replaceable() >= useful_size_) {
    return fund_with_spare(loan, budget_.charge(std::min(wanted, replaceable())));
  }
  return held == 0 && may_add_small_spare() &&
         fund_with_spare(loan, budget_.reserve(kSmallSpareBytes, "a spare send buffer"));
}

bool BufferPool::fund_with_spare(Loan& loan, Result<Reservation> memory) {
  if (!memory) return false;
  auto mapping = Mapping::anonymous(memory->size());
  if (!mapping) return false;
  spare_bytes_ += memory->size();
  held_by_[loan.peer_] += memory->size();
  loan.memory_ = std::move(*memory);
  loan.spare_ = std::move(*mapping);
  loan.buffer_ = {loan.spare_.bytes()};
  return true;
}

// Of what hung disks hold, the part that no spare stands in for.
std::size_t BufferPool::replaceable() const {
  return written_off_bytes_ - std::min(written_off_bytes_, spare_bytes_);
}

bool BufferPool::may_add_small_spare() const {
  return Clock::now() - last_return_ >= kStuckAfter &&
         spare_bytes_ < budget_.limit() / kShareForSpares;
}

void BufferPool::discharge(const std::string& peer, std::size_t size) {
  std::size_t& held = held_by_[peer];
  held -= size;
  if (held == 0) held_by_.erase(peer);
}

void BufferPool::take_back(Loan& loan, std::size_t kept) {
  const MutableBytes bytes = loan.buffer_.bytes;
  const bool is_spare = loan.memory_.size() > 0;
  if (kept >= bytes.size() || (is_spare && kept > 0)) return;
  const std::size_t size = bytes.size() - kept;
  loan.buffer_.bytes = bytes.first(kept);
  loan.spare_ = Mapping();
  loan.memory_ = Reservation();
  const Lock lock(mutex_);
  if (is_spare) {
    spare_bytes_ -= size;
  } else {
    free_.put_back({static_cast<std::size_t>(&bytes[kept] - arena_.bytes().data()), size});
    last_return_ = Clock::now();
  }
  if (loan.is_written_off_) {
    written_off_bytes_ -= size;
  } else {
    discharge(loan.peer_, size);
  }
  serve_waiters();
}

void BufferPool::write_off(Loan& loan) {
  const Lock lock(mutex_);
  loan.is_written_off_ = true;
  written_off_bytes_ += loan.buffer_.bytes.size();
  discharge(loan.peer_, loan.buffer_.bytes.size());
  serve_waiters();
}

void BufferPool::serve_waiters() {
  const auto can_fund = [this](const Waiter& waiter)
                            SHUFFLED_REQUIRES(mutex_) { return fund(*waiter.loan, waiter.wanted); };
  while (!waiters_.empty() && (free_.has_run_of(useful_size_) || replaceable() >= useful_size_ ||
                               may_add_small_spare())) {
    const auto next = waiters_.take_first(can_fund);
    if (!next) return;
    next->on_funded();
  }
}

}  // namespace shuffled
