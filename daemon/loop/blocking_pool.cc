#include "daemon/loop/blocking_pool.h"

#include <boost/asio/post.hpp>

namespace shuffled {

Task<> BlockingPool::run(Loop& loop, std::function<void()> job) {
  Signal finished(loop);
  // The hold keeps the loop alive until post() has returned.
  asio::post(pool_, [&, hold = loop.hold()] {
    job();
    loop.post([&finished] { finished.notify_all(); });
  });
  co_await finished.wait();
}

}  // namespace shuffled
