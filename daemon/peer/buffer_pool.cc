#include "daemon/peer/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>

namespace shuffled {

Result<std::unique_ptr<BufferPool>> BufferPool::create(std::size_t buffer_size, Budget& budget,
                                                       Registrar& registrar) {
  auto pool = std::make_unique<BufferPool>();
  pool->count_ = std::clamp<std::size_t>(budget.limit() / 8 / buffer_size, 4, 64);
  auto memory = budget.reserve(pool->count_ * buffer_size, "the send buffers");
  SHUFFLED_TRY(memory);
  auto arena = Mapping::anonymous(memory->size());
  SHUFFLED_TRY(arena);
  ::madvise(arena->bytes().data(), arena->bytes().size(), MADV_HUGEPAGE);
  auto registration = registrar.register_memory(arena->bytes());
  SHUFFLED_TRY(registration);
  pool->budget_ = &budget;
  pool->memory_ = std::move(*memory);
  pool->arena_ = std::move(*arena);
  pool->registration_ = std::move(*registration);
  for (std::size_t i = 0; i < pool->count_; ++i) {
    pool->free_.emplace_back(pool->arena_.bytes().subspan(i * buffer_size, buffer_size),
                             pool->registration_.get());
  }
  return pool;
}

Task<std::shared_ptr<BufferPool::Loan>> BufferPool::take(Loop& loop, std::string peer, Flow flow) {
  Signal granted(loop);
  Buffer buffer;
  {
    const std::scoped_lock lock(mutex_);
    if (!free_.empty() && is_below_share(peer)) {
      buffer = hand_to(peer);
    } else {
      waiters_.push(flow, {peer, [&](Buffer given) {
                             loop.post([&, given] {
                               buffer = given;
                               granted.notify_all();
                             });
                           }});
    }
  }
  if (buffer.bytes.empty()) co_await granted.wait();
  co_return std::make_shared<Loan>(*this, buffer, std::move(peer));
}

void BufferPool::put_back(const Loan& loan) {
  const std::scoped_lock lock(mutex_);
  free_.push_back(loan.buffer_);
  if (loan.is_written_off_) {
    --written_off_;
  } else {
    held_by_.erase(held_by_.find(loan.peer_));
  }
  std::erase_if(free_, [this](const Buffer& buffer) {
    return spares_.size() > written_off_ && spares_.erase(buffer.bytes.data()) > 0;
  });
  serve_waiters();
}

void BufferPool::replace(Loan& loan) {
  const std::size_t size = loan.buffer_.bytes.size();
  auto mapping = Mapping::anonymous(size);
  if (!mapping) return;
  const std::scoped_lock lock(mutex_);
  loan.is_written_off_ = true;
  ++written_off_;
  held_by_.erase(held_by_.find(loan.peer_));
  const MutableBytes bytes = mapping->bytes();
  spares_.try_emplace(bytes.data(), std::move(*mapping), budget_->charge(size));
  free_.insert(free_.begin(), Buffer{bytes});
  serve_waiters();
}

void BufferPool::serve_waiters() {
  while (!free_.empty()) {
    const auto next =
        waiters_.take_first([this](const Waiter& waiter) { return is_below_share(waiter.peer); });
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
