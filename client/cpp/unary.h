// Calls that take one request and one response.
#pragma once

#include <memory>
#include <string>

#include "client/cpp/connector.h"

namespace shuffled::client {

// One attempt at sending a request and reading its response. The call is left open.
inline Result<std::unique_ptr<Call>> exchange(Connector& connector, const std::string& method,
                                              const Message& request, Message& response,
                                              Patience& patience) {
  const auto channel = connector.channel(patience);
  SHUFFLED_TRY(channel);
  std::unique_ptr<Call> call = (*channel)->start(method);
  SHUFFLED_TRY(call->write(request, patience));
  SHUFFLED_TRY(call->read(response, patience));
  return call;
}

// With `is_shared`, the request holds the client's timeout.
template <typename Response>
Result<Response> unary(Connector& connector, const std::string& method, const Message& request,
                       bool is_shared = false) {
  Patience patience(connector.options(), {}, is_shared);
  Response response;
  SHUFFLED_TRY(patience.retry([&] {
    return exchange(connector, method, request, response, patience).and_then([&](const auto& call) {
      return call->finish(patience);
    });
  }));
  return response;
}

}  // namespace shuffled::client
