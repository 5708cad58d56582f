// One connection of a client, with its window if it has one.
#pragma once

#include "proto/convert.h"
#include "tests/sim/cluster.h"

namespace shuffled::sim {

class Client {
 public:
  // Whether it opens a window, and whether it will die in mid-call, is left to chance.
  Client(Cluster& cluster, Machine& machine, Uid uid);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  std::shared_ptr<Call> stream(Front::Streaming handler);
  // Takes the error that a response holds for the call's own.
  template <typename Response>
  Result<bool> receive(Call& call, Response& response) const {
    const Result<bool> got = call.receive(response, dies_at);
    if (got && *got && response.has_error()) return Failure(from_proto(response.error()));
    return got;
  }

  MutableBytes bytes_of(const v1::Region& region) const;

  Machine& machine;
  const Caller caller;
  Time dies_at = kNever;
  std::uint64_t window_id = 0;

 private:
  void open_window();

  Node* node_;
  std::vector<std::shared_ptr<Call>> calls_;
  Mapping window_;
};

inline bool is_own_doing(const Error& error) {
  return error.message == client_gave_up().error().message;
}

// Whether it says only that something is away, slow or full.
bool is_passing(const Error& error);

}  // namespace shuffled::sim
