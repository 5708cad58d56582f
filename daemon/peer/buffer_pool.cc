#include "daemon/peer/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>

namespace shuffled {
namespace {

constexpr std::chrono::milliseconds kStuckAfter{200};
constexpr std::size_t kSmallSpareBytes = 256 * kKiB;
constexpr std::size_t kShareForSpares = 16;

}  // namespace

Result<std::unique_ptr<BufferPool>> BufferPool::create(std::size_t buffer_size, Budget& budget) {
  auto pool = std::make_unique<BufferPool>();
  const std::size_t count = std::clamp<std::size_t>(budget.limit() / 8 / buffer_size, 4, 64);
  auto memory = budget.reserve(count * buffer_size, "the send buffers");
  SHUFFLED_TRY(memory);
  auto arena = Mapping::anonymous(memory->size());
  SHUFFLED_TRY(arena);
  ::madvise(arena->bytes().data(), arena->bytes().size(), MADV_HUGEPAGE);
  pool->budget_ = &budget;
  pool->memory_ = std::move(*memory);
  pool->arena_ = std::move(*arena);
  pool->registration_.emplace(pool->arena_.bytes());
  const Lock lock(pool->mutex_);
  for (std::size_t i = 0; i < count; ++i) {
    pool->free_.emplace_back(pool->arena_.bytes().subspan(i * buffer_size, buffer_size),
                             &*pool->registration_);
  }
  return pool;
}

Task<std::shared_ptr<BufferPool::Loan>> BufferPool::take(Loop& loop, std::string peer, Flow flow) {
  Signal granted(loop);
  Buffer buffer;
  {
    const Lock lock(mutex_);
    if (is_below_share(peer)) {
      buffer = hand_to(peer);
    } else {
      waiters_.push(flow, {peer, [&](Buffer given) {
                             loop.post([&, given] {
                               buffer = given;
                               granted.notify_all();
                             });
                           }});
      if (!held_by_.contains(peer)) serve_waiters();
    }
  }
  while (buffer.bytes.empty()) {
    co_await granted.wait_until(Clock::now() + kStuckAfter);
    const Lock lock(mutex_);
    if (!held_by_.contains(peer)) serve_waiters();
  }
  co_return std::make_shared<Loan>(*this, buffer, std::move(peer));
}

void BufferPool::put_back(const Loan& loan) {
  const Lock lock(mutex_);
  free_.push_back(loan.buffer_);
  if (!spares_.contains(loan.buffer_.bytes.data())) last_return_ = Clock::now();
  if (loan.is_written_off_) {
    --written_off_;
  } else {
    held_by_.erase(held_by_.find(loan.peer_));
  }
  std::erase_if(free_, [this](const Buffer& buffer) SHUFFLED_REQUIRES(mutex_) {
    return spares_.size() > written_off_ && spares_.erase(buffer.bytes.data()) > 0;
  });
  serve_waiters();
}

void BufferPool::replace(Loan& loan) {
  const Lock lock(mutex_);
  if (!add_spare(budget_->charge(loan.buffer_.bytes.size()))) return;
  loan.is_written_off_ = true;
  ++written_off_;
  held_by_.erase(held_by_.find(loan.peer_));
  serve_waiters();
}

bool BufferPool::add_spare(Result<Reservation> memory) {
  if (!memory) return false;
  auto mapping = Mapping::anonymous(memory->size());
  if (!mapping) return false;
  const MutableBytes bytes = mapping->bytes();
  spares_.try_emplace(bytes.data(), std::move(*mapping), std::move(*memory));
  free_.insert(free_.begin(), Buffer{bytes});
  return true;
}

void BufferPool::serve_waiters() {
  const auto can_be_served = [this](const Waiter& waiter) SHUFFLED_REQUIRES(mutex_) {
    if (!free_.empty()) return is_below_share(waiter.peer);
    return !held_by_.contains(waiter.peer) &&
           add_spare(budget_->reserve(kSmallSpareBytes, "a spare send buffer"));
  };
  const auto may_add_spare = [this]() SHUFFLED_REQUIRES(mutex_) {
    return Clock::now() - last_return_ >= kStuckAfter &&
           spares_.size() * kSmallSpareBytes < budget_->limit() / kShareForSpares;
  };
  while (!free_.empty() || may_add_spare()) {
    const auto next = waiters_.take_first(can_be_served);
    if (!next) return;
    next->grant(hand_to(next->peer));
  }
}

Buffer BufferPool::hand_to(const std::string& peer) {
  held_by_.insert(peer);
  const Buffer buffer = free_.back();
  free_.pop_back();
  return buffer;
}

}  // namespace shuffled
