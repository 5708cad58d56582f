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

Task<Buffer> BufferPool::take(Loop& loop) {
  Signal granted(loop);
  Buffer buffer;
  {
    const std::scoped_lock lock(mutex_);
    if (!free_.empty()) {
      buffer = free_.back();
      free_.pop_back();
      co_return buffer;
    }
    waiters_.emplace_back([&](Buffer given) {
      loop.post([&, given] {
        buffer = given;
        granted.notify_all();
      });
    });
  }
  co_await granted.wait();
  co_return buffer;
}

void BufferPool::put_back(Buffer buffer) {
  const std::scoped_lock lock(mutex_);
  if (waiters_.empty()) {
    free_.push_back(buffer);
    return;
  }
  waiters_.front()(buffer);
  waiters_.pop_front();
}

}  // namespace shuffled
