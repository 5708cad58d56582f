// A streaming call, as the task that handles it sees it. It hides gRPC from the handlers.
#pragma once

#include <google/protobuf/message_lite.h>

#include <functional>

#include "daemon/api/caller.h"
#include "daemon/loop/loop.h"

namespace shuffled {

using Message = google::protobuf::MessageLite;

// Belongs to its loop. One read and one write may be in progress at a time.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual Loop& loop() = 0;
  virtual const Caller& caller() const = 0;

  // False once the client has half-closed, or the call has ended. Fails if it does not parse.
  virtual Task<Result<bool>> read(Message& message) = 0;
  // Finishes when gRPC's flow control has let the message through.
  virtual Task<Status> write(const Message& message) = 0;
  // Runs when the client cancels the call or goes away, at once if it already has.
  virtual void on_cancel(std::function<void()> handler) = 0;

  // Reads the request that a call starts with.
  Task<Status> read_first(Message& message) {
    const auto got = co_await read(message);
    SHUFFLED_CO_TRY(got);
    if (!*got) co_return fail(Code::kInvalidArgument, "the call ended before its first request");
    co_return Status();
  }

  // For calls that hold something for as long as they are open.
  Task<Status> wait_for_end(Message& scratch) {
    const auto got = co_await read(scratch);
    SHUFFLED_CO_TRY(got);
    if (*got) co_return fail(Code::kInvalidArgument, "this call takes only one request");
    co_return Status();
  }
};

}  // namespace shuffled
