#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/error.h"

namespace shuffled {

inline constexpr std::uint16_t kDefaultPort = 7733;

struct HostPort {
  std::string host;
  std::uint16_t port = 0;

  // "host:port", "[::1]:port", or a host alone, which gets `default_port`.
  static Result<HostPort> parse(std::string_view text, std::uint16_t default_port = kDefaultPort);
  std::string to_string() const;
};

}  // namespace shuffled
