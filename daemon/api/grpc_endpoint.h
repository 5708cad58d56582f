// gRPC does not say who is calling on a Unix socket. So the daemon accepts each connection itself,
// and hands it to gRPC as an endpoint whose peer address spells out the caller.
#pragma once

#include <grpc/event_engine/event_engine.h>

#include <memory>
#include <string_view>

#include "daemon/api/admission.h"
#include "daemon/api/client_socket.h"

namespace shuffled {

using GrpcEndpoint = grpc_event_engine::experimental::EventEngine::Endpoint;

// `loop` is the socket's, and keeps running until gRPC has destroyed the endpoint.
std::unique_ptr<GrpcEndpoint> make_grpc_endpoint(Loop& loop, UnixSocket socket,
                                                 std::shared_ptr<Admission::Ticket> ticket);

// Reads the caller back from ServerContext::peer().
Caller caller_named_by(std::string_view peer);

}  // namespace shuffled
