// Runs gRPC's calls as tasks on the loops. gRPC's callbacks only hand over.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <functional>
#include <memory>

#include "daemon/api/stream.h"
#include "daemon/loop/cancellation.h"
#include "daemon/store/accounts.h"

namespace shuffled {

// Messages arrive as bytes, because gRPC reports one that does not parse as the end of the stream.
using StreamReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;
using StreamHandler = std::function<Task<Status>(std::shared_ptr<Stream>)>;

// The call ends with the status that the handler returns.
StreamReactor* serve_stream(grpc::CallbackServerContext& context, Loop& loop,
                            StreamHandler handler);

struct UnaryCall {
  // Says whether the caller may call at all, and whose memory pays.
  std::function<Result<std::shared_ptr<Account>>(const Caller&)> admit;
  std::unique_ptr<Message> request;
  std::unique_ptr<Message> response;
  std::function<Task<Status>(const Caller&, Cancellation&)> handle;
};

grpc::ServerUnaryReactor* serve_unary(grpc::CallbackServerContext& context, Loop& loop,
                                      const grpc::ByteBuffer& request, grpc::ByteBuffer& response,
                                      UnaryCall call);

}  // namespace shuffled
