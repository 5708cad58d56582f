#include "daemon/peer/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>

namespace shuffled {

Result<std::unique_ptr<BufferPool>> BufferPool::create(std::size_t buffer_size,
                                                       MemoryBudget& budget, Registrar& registrar) {
  auto pool = std::make_unique<BufferPool>();
  pool->count_ = std::clamp<std::size_t>(budget.limit() / 8 / buffer_size, 4, 64);
  auto memory = budget.reserve(pool->count_ * buffer_size, "the send buffers");
  SHUFFLED_TRY(memory);
  auto arena = Mapping::anonymous(memory->size());
  SHUFFLED_TRY(arena);
  ::madvise(arena->bytes().data(), arena->bytes().size(), MADV_HUGEPAGE);
  auto registration = registrar.register_memory(arena->bytes());
  SHUFFLED_TRY(registration);
  pool->memory_ = std::move(*memory);
  pool->arena_ = std::move(*arena);
  pool->registration_ = std::move(*registration);
  for (std::size_t i = 0; i < pool->count_; ++i) {
    pool->free_.emplace_back(pool->arena_.bytes().subspan(i * buffer_size, buffer_size),
                             pool->registration_.get());
  }
  return pool;
}

Task<Buffer> BufferPool::take(Loop& loop, const std::string& peer) {
  Signal granted(loop);
  Buffer buffer;
  {
    const std::scoped_lock lock(mutex_);
    if (!free_.empty() && is_below_share(peer)) co_return hand_to(peer);
    waiters_.emplace_back(peer, [&](Buffer given) {
      loop.post([&, given] {
        buffer = given;
        granted.notify_all();
      });
    });
  }
  co_await granted.wait();
  co_return buffer;
}

void BufferPool::put_back(Buffer buffer, const std::string& peer) {
  const std::scoped_lock lock(mutex_);
  free_.push_back(buffer);
  held_by_.erase(held_by_.find(peer));
  const auto next = std::ranges::find_if(
      waiters_, [this](const Waiter& waiter) { return is_below_share(waiter.peer); });
  if (next == waiters_.end()) return;
  next->grant(hand_to(next->peer));
  waiters_.erase(next);
}

Buffer BufferPool::hand_to(const std::string& peer) {
  held_by_.insert(peer);
  const Buffer buffer = free_.back();
  free_.pop_back();
  return buffer;
}

}  // namespace shuffled
