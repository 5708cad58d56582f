// Blocking gRPC calls, which tell a busy daemon from a frozen one. The rest of the client does not
// include gRPC.
#pragma once

#include <google/protobuf/message_lite.h>

#include <cstdint>
#include <memory>
#include <string>

#include "client/cpp/patience.h"

namespace shuffled::client {

using Message = google::protobuf::MessageLite;

// After a failure, only destroy it. Destroying it cancels the call if it has not ended.
class Call {
 public:
  virtual ~Call() = default;

  // If the call has ended, these two return the error that it ended with.
  virtual Status write(const Message& message, Patience& patience) = 0;
  virtual Status read(Message& message, Patience& patience) = 0;

  // Half-closes, drops any responses that are left, and returns the call's outcome.
  virtual Status finish(Patience& patience) = 0;
};

// Exactly one connection to the daemon. It never reconnects, because a window is tied to it.
class Channel {
 public:
  static Result<std::shared_ptr<Channel>> connect(const Options& options, const Patience& patience);
  virtual ~Channel() = default;

  // `method` is like "ShuffleService/Fetch". Nothing is sent before the first write.
  virtual std::unique_ptr<Call> start(const std::string& method) = 0;
  // Whether the daemon has hung up, or a call has found it gone.
  virtual bool is_broken() const = 0;
  // It rises whenever the daemon shows a waiting call that it is only busy.
  virtual std::uint64_t times_heard() const = 0;
};

}  // namespace shuffled::client
