// Has a source send its batches over each rail that is known to reach it, and else by TCP.
#pragma once

#include <map>
#include <memory>

#include "common/threads.h"
#include "daemon/peer/connection.h"
#include "daemon/transport/rails.h"

namespace shuffled {

// Safe to use from any loop. A rail carries test bytes from a peer before it carries that peer's
// batches, so a fabric that drops everything delays no fetch.
class RdmaReader : public std::enable_shared_from_this<RdmaReader> {
 public:
  RdmaReader(const Rails& rails, PeerTable& table, PeerTimeouts timeouts)
      : rails_(rails), table_(table), patience_(timeouts.silence / 2) {}

  // For a request that is answered with bulk. If the call or its bulk fails with kAborted, a rail
  // has been set aside, and asking again takes another way.
  Task<Result<Reply>> call(std::shared_ptr<Connection> connection, wire::Frame request,
                           GoesOn goes_on);

 private:
  class RailBulk;

  // From one peer, through one of our ports.
  struct Path {
    enum class State : std::uint8_t { kInDoubt, kBeingTested, kGood };

    std::weak_ptr<Rail> rail;
    State state = State::kInDoubt;
    Deadline next_test;
    Clock::duration pause{};
    std::uint64_t last_turn = 0;
  };

  struct Way {
    std::shared_ptr<Rail> rail;
    std::size_t rank = 0;
  };

  std::vector<Task<>> due_tests(const std::shared_ptr<Connection>& connection, bool hurries);
  Way choose(const std::string& address, bool needs_rdma);
  Task<Result<Reply>> call_by(Way way, std::shared_ptr<Connection> connection, wire::Frame request,
                              GoesOn goes_on);
  static Task<> test(std::shared_ptr<RdmaReader> self, Way way,
                     std::shared_ptr<Connection> connection);
  Failure set_aside(const Connection& connection, const std::shared_ptr<Rail>& rail,
                    const std::string& why, bool has_stalled = false);
  Path& path_of(const std::string& address, const std::shared_ptr<Rail>& rail)
      SHUFFLED_REQUIRES(mutex_);

  const Rails& rails_;
  PeerTable& table_;
  // For one batch. Less than a connection gives it, so that the rail is blamed first.
  std::chrono::milliseconds patience_;
  Mutex mutex_;
  std::map<std::pair<std::string, std::string>, Path> paths_ SHUFFLED_GUARDED_BY(mutex_);
  std::uint64_t turn_ SHUFFLED_GUARDED_BY(mutex_) = 0;
};

}  // namespace shuffled
