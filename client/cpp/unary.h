// Calls that take one request and one response.
#pragma once

#include <memory>
#include <string>

#include "client/cpp/connector.h"

namespace shuffled::client {

// Sends one request and reads one response. The call is left open.
inline Result<std::unique_ptr<Call>> exchange(Connector& connector, const std::string& method,
                                              const Message& request, Message& response,
                                              bool is_unary) {
  return with_retries(connector.options(), [&]() -> Result<std::unique_ptr<Call>> {
    const auto channel = connector.channel();
    SHUFFLED_TRY(channel);
    std::unique_ptr<Call> call = (*channel)->start(method);
    SHUFFLED_TRY(call->write(request));
    SHUFFLED_TRY(call->read(response));
    if (is_unary) SHUFFLED_TRY(call->finish());
    return call;
  });
}

template <typename Response>
Result<Response> unary(Connector& connector, const std::string& method, const Message& request) {
  Response response;
  SHUFFLED_TRY(exchange(connector, method, request, response, true));
  return response;
}

}  // namespace shuffled::client
