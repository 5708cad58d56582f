// Blocking gRPC calls, which tell a busy daemon from a frozen one. The rest of the client does not
// include gRPC.
#pragma once

#include <google/protobuf/message_lite.h>

#include <chrono>
#include <memory>
#include <string>

#include "client/cpp/client.h"

namespace shuffled::client {

using Message = google::protobuf::MessageLite;

// A healthy daemon can take this long to answer, so no shorter silence counts against it.
inline constexpr std::chrono::milliseconds kLeastSilence = std::chrono::seconds(2);

// How long a daemon may be silent.
inline std::chrono::milliseconds patience_of(const Options& options) {
  const auto patience = std::max(options.retry_for, kLeastSilence);
  return options.timeout.count() > 0 ? std::min(patience, options.timeout) : patience;
}

// After a failure, only destroy it. Destroying it cancels the call if it has not ended.
class Call {
 public:
  virtual ~Call() = default;

  // If the call has ended, these two return the error that it ended with.
  virtual Status write(const Message& message) = 0;
  // A timeout above 0 replaces the channel's.
  virtual Status read(Message& message, std::chrono::milliseconds timeout = {}) = 0;

  // Half-closes, drops any responses that are left, and returns the call's outcome.
  virtual Status finish() = 0;
};

// Exactly one connection to the daemon. It never reconnects, because a window is tied to it.
class Channel {
 public:
  static Result<std::shared_ptr<Channel>> connect(const Options& options);
  virtual ~Channel() = default;

  // `method` is like "ShuffleService/Fetch". Nothing is sent before the first write.
  virtual std::unique_ptr<Call> start(const std::string& method) = 0;
  // Whether a call has found the daemon gone.
  virtual bool is_broken() const = 0;
};

}  // namespace shuffled::client
