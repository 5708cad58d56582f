// gRPC does not say who is calling on a Unix socket. So the daemon accepts each connection itself,
// and hands it to gRPC as an endpoint whose peer address spells out the caller.
#pragma once

#include <grpc/event_engine/event_engine.h>

#include <memory>
#include <string_view>
#include <vector>

#include "daemon/api/admission.h"
#include "daemon/api/client_socket.h"

namespace shuffled {

using GrpcEndpoint = grpc_event_engine::experimental::EventEngine::Endpoint;

// The endpoints that are open. It belongs to `loop`, which is the sockets', and keeps running until
// gRPC has destroyed them all.
class GrpcEndpoints {
 public:
  explicit GrpcEndpoints(Loop& loop) : loop_(loop) {}

  std::unique_ptr<GrpcEndpoint> make(UnixSocket socket, std::shared_ptr<Admission::Ticket> ticket);
  // gRPC's own shutdown would wait forever for a client that has stopped reading.
  void hang_up_on_all();

 private:
  Loop& loop_;
  std::vector<std::weak_ptr<UnixSocket>> sockets_;
};

// Reads the caller back from ServerContext::peer().
Caller caller_named_by(std::string_view peer);

}  // namespace shuffled
