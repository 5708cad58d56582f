#pragma once

#include "daemon/loop/loop.h"
#include "daemon/store/store.h"

namespace shuffled {

// Before a gather. Reading a merge's sources block by block would starve the very merge that puts
// an end to that. The wait is short, so the fetch still shows progress.
inline Task<> give_way_to_merge(Loop& loop, Store& store, const Selection& selection) {
  const Deadline end = Clock::now() + std::chrono::milliseconds(500);
  for (Signal pause(loop); store.would_hinder_merge(selection) && Clock::now() < end;) {
    co_await pause.wait_until(Clock::now() + std::chrono::milliseconds(10));
  }
}

}  // namespace shuffled
