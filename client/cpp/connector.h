// A client's connection to its daemon, and the window that goes with it.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>

#include "client/cpp/call.h"
#include "client/cpp/client.h"
#include "common/posix.h"
#include "common/threads.h"
#include "shuffled/v1/shuffle.pb.h"

namespace shuffled::client {

// Calls that are between two fetches, or two outputs. Safe to use from any thread.
class IdleCalls {
 public:
  // Null if there is none.
  std::unique_ptr<Call> take();
  void put(std::unique_ptr<Call> call);

 private:
  Mutex mutex_;
  std::deque<std::unique_ptr<Call>> calls_ SHUFFLED_GUARDED_BY(mutex_);
};

struct Window {
  std::uint64_t id = 0;
  Mapping mapping;
  // The daemon keeps the window while this call is open.
  std::unique_ptr<Call> call;
  IdleCalls idle_fetches;
  IdleCalls idle_publishes;

  Result<MutableBytes> bytes_of(const v1::Region& region) const;
};

struct Session {
  std::shared_ptr<Channel> channel;
  // Null if there is none.
  std::shared_ptr<Window> window;

  std::uint64_t window_id() const { return window ? window->id : 0; }
};

// Safe to use from any thread.
class Connector {
 public:
  explicit Connector(Options options) : options_(std::move(options)) {}

  const Options& options() const { return options_; }

  // These connect again if the daemon was lost. The window is opened when it is first wanted.
  Result<std::shared_ptr<Channel>> channel();
  Result<Session> session();

 private:
  Status connect(std::chrono::steady_clock::time_point asked_at) SHUFFLED_REQUIRES(mutex_);
  Failure note(const Error& error) SHUFFLED_REQUIRES(mutex_);

  const Options options_;
  Mutex mutex_;
  Session session_ SHUFFLED_GUARDED_BY(mutex_);
  std::chrono::steady_clock::time_point next_window_attempt_ SHUFFLED_GUARDED_BY(mutex_);
  // Threads that queued behind a wait for a frozen daemon share its outcome.
  std::chrono::steady_clock::time_point gave_up_at_ SHUFFLED_GUARDED_BY(mutex_);
  Error given_up_ SHUFFLED_GUARDED_BY(mutex_);
};

// Paces the attempts of one call while the local daemon or a disk is away. The daemon itself waits
// for other nodes.
class Retries {
 public:
  explicit Retries(std::chrono::milliseconds limit) : limit_(limit) {}

  // Sleeps and returns true if another attempt is due. A lost local daemon always gets one at
  // once, because an idle connection does not notice a restart until it is used.
  bool pause_after(const Error& error);
  // The call has made progress.
  void reset() { attempts_ = 0; }

 private:
  std::chrono::milliseconds limit_;
  int attempts_ = 0;
  std::chrono::steady_clock::time_point first_failure_;
};

template <typename Attempt>
auto with_retries(const Options& options, Attempt attempt) {
  for (Retries retries(options.retry_for);;) {
    auto result = attempt();
    if (result || !retries.pause_after(result.error())) return result;
  }
}

v1::App to_proto(const App& app);
// For a request's field of 32 bits.
std::uint32_t milliseconds_in(std::chrono::milliseconds time);

}  // namespace shuffled::client
