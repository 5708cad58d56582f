#include "daemon/window/window.h"

#include <unistd.h>

#include <algorithm>
#include <list>
#include <random>

#include "tests/support/testing.h"

namespace shuffled::testing {

TEST_CASE("borrowers leave half of the budget to requests") {
  Budget budget(100);
  const auto borrowed = budget.borrow(50);
  CHECK(borrowed);
  CHECK_FALSE(budget.borrow(1));
  {
    const Reservation reserved = must(budget.reserve(50, "a test"));
    check_error(error_of(budget.reserve(1, "one more")), Code::kResourceExhausted,
                "no memory for one more");
  }
  CHECK(budget.used() == 50);
  CHECK(budget.peak() == 100);
}

TEST_CASE("a window shrinks to what the budget can spare, and cannot be resized by its client") {
  Budget budget(8 * kMiB);
  Counter open = 0;
  {
    const auto created = must(Window::create(16 * kMiB, budget, open));
    CHECK(created.window->size() == kMiB);
    CHECK(::ftruncate(created.descriptor.get(), 0) != 0);
    CHECK(::ftruncate(created.descriptor.get(), 2 * kMiB) != 0);
    const Reservation crowd = must(budget.reserve(3 * kMiB, "a test"));
    check_error(error_of(Window::create(kMiB, budget, open)), Code::kResourceExhausted,
                "no memory for a window");
  }
  CHECK(budget.used() == 0);
  CHECK(open == 0);
}

TEST_CASE("regions never overlap, and all their space comes back") {
  Budget budget(64 * kMiB);
  Counter open = 0;
  const auto window = must(Window::create(kMiB, budget, open)).window;
  const WindowShare share(window);
  in_parallel(4, [&](std::size_t thread) {
    std::mt19937 random(thread);
    const auto mark = static_cast<std::byte>(thread + 1);
    std::list<Region> held;
    for (int step = 0; step < 500; ++step) {
      if (auto region = share.lend(4 * kKiB, random() % (64 * kKiB))) {
        region->shrink(1 + random() % region->size());
        std::ranges::fill(region->buffer().bytes, mark);
        held.push_back(std::move(*region));
      }
      if (held.size() < 6) continue;
      expect(std::ranges::all_of(held.front().buffer().bytes,
                                 [&](std::byte byte) { return byte == mark; }),
             "a region to itself");
      held.pop_front();
    }
  });
  const auto whole = share.lend(kMiB, kMiB);
  CHECK(whole);
  CHECK_FALSE(share.lend(1, 1));
  CHECK(share.size() == kMiB / 2);
  const std::array others{WindowShare(window), WindowShare(window), WindowShare(window)};
  CHECK(share.size() == kMiB / 4);
}

}  // namespace shuffled::testing
