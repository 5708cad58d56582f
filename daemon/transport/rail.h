// Moves batches through one RDMA port. It carries no request, and listens for nobody: a source
// learns where to send from a pull, which came through the door.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "daemon/base/counters.h"
#include "daemon/loop/loop.h"
#include "daemon/transport/buffer.h"
#include "daemon/transport/ucx_settings.h"

namespace shuffled {

struct RailPlan {
  std::string port;
  // Rails with the same one face each other.
  std::string network;
  // What is particular to this port.
  UcxSettings settings;
  bool can_sleep = true;

  bool operator==(const RailPlan&) const = default;
};

struct RailOptions {
  bool busy_poll = false;
  // An endpoint is closed once its sends have made no progress, or it has had none, for so long.
  std::chrono::milliseconds stall = std::chrono::seconds(10);
  std::chrono::milliseconds idle = std::chrono::minutes(5);
};

// Safe to use from any thread.
class Rail {
 public:
  // Random, so that nobody else on the fabric can send in the source's place.
  using Ticket = std::array<std::uint64_t, 2>;
  // Runs on the rail's own loop, once the transfer has let go of its buffer.
  using Done = std::move_only_function<void(Status)>;
  // The same, with UCX's name for the transport.
  using Sent = std::move_only_function<void(Result<std::string>)>;

  // It blocks. The loop is the rail's alone, and `unfinished` counts the rail until it
  // has been closed and its last transfer has ended.
  static Result<std::shared_ptr<Rail>> open(Loop& loop, const RailPlan& plan, RailOptions options,
                                            Counter& unfinished);
  virtual ~Rail() = default;

  virtual const RailPlan& plan() const = 0;
  // Where a source sends to.
  virtual const std::string& address() const = 0;

  // A batch is dropped unless its ticket is expected. Each must be withdrawn in the end.
  virtual void expect(Ticket ticket) = 0;
  virtual void receive(Ticket ticket, Buffer into, Done done) = 0;
  virtual void withdraw(Ticket ticket) = 0;

  // Returns that name once the transfer has begun. Only then will `done` run.
  virtual Task<Result<std::string>> send(std::string address, Ticket ticket, Buffer from,
                                         Sent done) = 0;

  // Fails all new work. Reads that are under way get `grace` to end by themselves.
  virtual void close(std::chrono::milliseconds grace) = 0;
};

}  // namespace shuffled
