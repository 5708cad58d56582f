// Programs that lease devices, and the model of what they hold.
#pragma once

#include <list>

#include "shuffled/v1/lease.pb.h"
#include "tests/sim/cluster.h"

namespace shuffled::sim {

class Leasing {
 public:
  explicit Leasing(Cluster& cluster) : cluster_(cluster) {}

  // One program takes a lease, holds it, and then releases it or dies.
  void run_a_holder();
  // Call it once all holders have ended.
  void take_everything(Machine& machine);

 private:
  // What its holder is sure to have, which may be less than the daemon keeps for it.
  struct Held {
    const Machine* machine;
    std::uint64_t boot;
    v1::AcquireResponse lease;
    Time until;
  };

  Caller start_program(Machine& machine);
  void end_program(Machine& machine, const Caller& program);
  void hold(Machine& machine, const Caller& program, const v1::AcquireRequest& request, Held& held);
  void check_capacity(const Machine& machine) const;

  Cluster& cluster_;
  std::list<Held> held_;
  // Above any that Linux gives out, so that none is a real process.
  pid_t last_pid_ = 1 << 23;
};

}  // namespace shuffled::sim
