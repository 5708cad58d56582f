#include "daemon/transport/address.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>

namespace shuffled {
namespace {

bool is_host_character(unsigned char c) {
  return std::isalnum(c) != 0 || std::string_view(".-_:/%").contains(static_cast<char>(c));
}

}  // namespace

Result<HostPort> HostPort::parse(std::string_view text, std::uint16_t default_port) {
  std::string_view host = text;
  std::optional<std::string_view> port;
  const std::size_t colon = text.rfind(':');
  if (std::ranges::count(text, ':') == 1 ||
      (colon != std::string_view::npos && text.substr(0, colon).ends_with(']'))) {
    host = text.substr(0, colon);
    port = text.substr(colon + 1);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const bool is_ipv6 =
      host.substr(0, host.find('%')).find_first_not_of("0123456789abcdefABCDEF:./") ==
      std::string_view::npos;
  if (host.empty() || host.size() > 255 || (host.contains(':') && !is_ipv6) ||
      !std::ranges::all_of(host, is_host_character)) {
    return fail(Code::kInvalidArgument, "'{}' is not an address; write it as HOST:PORT",
                text.substr(0, 300));
  }
  HostPort result{std::string(host), default_port};
  if (port) {
    const auto [end, error] = std::from_chars(port->begin(), port->end(), result.port);
    if (error != std::errc() || end != port->end()) {
      return fail(Code::kInvalidArgument, "the port in '{}' must be a number from 0 to 65535",
                  text.substr(0, 300));
    }
  }
  return result;
}

std::string HostPort::to_string() const {
  return host.contains(':') ? std::format("[{}]:{}", host, port) : std::format("{}:{}", host, port);
}

}  // namespace shuffled
