// The parts of the daemon that calls are handled with.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>

#include "daemon/api/admission.h"
#include "daemon/api/draining.h"
#include "daemon/api/window_table.h"
#include "daemon/base/statistics.h"
#include "daemon/doctor/doctor.h"
#include "daemon/loop/blocking_pool.h"
#include "daemon/peer/peer_client.h"
#include "daemon/store/store.h"

namespace shuffled {

namespace lease {
class Keeper;
}  // namespace lease

struct Node {
  std::string address;
  std::string interface;
  std::string scratch_directory;
  std::size_t window_size;
  std::size_t batch_size;

  Loops& loops;
  DiskThreads& disk;
  Budget& budget;
  Counters& counters;
  Store& store;
  PeerClient& peers;
  PeerTable& peer_table;
  lease::Keeper& leases;
  const Rails& rails;

  std::shared_ptr<Admission> admission;
  Draining& draining;
  // Of the directory that the socket is in.
  const DirectoryHealth& run_directory;
  const doctor::Setup& setup;
  std::string status_url;

  std::shared_ptr<WindowTable> windows = std::make_shared<WindowTable>();
  Clock::time_point started = Clock::now();

  Location location() const {
    return {address, store.directories().node_id(), store.directories().generation()};
  }
};

}  // namespace shuffled
