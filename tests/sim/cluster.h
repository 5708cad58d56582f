#pragma once

#include <deque>
#include <map>
#include <string>

#include "tests/sim/model.h"

namespace shuffled::sim {

struct Cluster {
  Machine& any_machine() { return dice().pick(machines); }
  Caller caller(Uid uid, pid_t pid = 0) { return {uid, pid, ++connections}; }

  Network network;
  std::deque<Machine> machines;
  Model model;
  // Set once the faults have stopped, and the cluster has had time to recover.
  bool must_work = false;
  std::uint64_t connections = 0;
  // How often each fault and each outcome came up.
  std::map<std::string, std::uint64_t> counts;
};

}  // namespace shuffled::sim
