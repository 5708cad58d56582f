#include "daemon/transport/subnets.h"

#include <algorithm>
#include <boost/asio/ip/network_v4.hpp>
#include <boost/asio/ip/network_v6.hpp>
#include <charconv>

namespace shuffled {
namespace {

namespace ip = boost::asio::ip;

ip::address network_of(const ip::address& address, std::uint16_t prefix_length) {
  if (address.is_v4()) return ip::network_v4(address.to_v4(), prefix_length).network();
  return ip::address_v6(ip::network_v6(address.to_v6(), prefix_length).network().to_bytes());
}

}  // namespace

ip::address unmapped(const ip::address& address) {
  if (address.is_v4() || !address.to_v6().is_v4_mapped()) return address;
  return ip::make_address_v4(ip::v4_mapped, address.to_v6());
}

std::string subnet_of(const std::string& ip, int prefix_length) {
  return std::format("{}/{}", network_of(ip::make_address(ip), prefix_length).to_string(),
                     prefix_length);
}

Result<Subnets> Subnets::parse(const std::vector<std::string>& texts) {
  Subnets parsed;
  for (const std::string& text : texts) {
    const std::size_t slash = text.find('/');
    boost::system::error_code error;
    const ip::address address = ip::make_address(text.substr(0, slash), error);
    const std::uint16_t bits = address.is_v4() ? 32 : 128;
    std::uint16_t length = bits;
    bool has_valid_length = true;
    if (slash != std::string::npos) {
      const char* end = text.data() + text.size();
      const auto [stop, problem] = std::from_chars(text.data() + slash + 1, end, length);
      has_valid_length = problem == std::errc() && stop == end && length <= bits;
    }
    if (error || !has_valid_length || text.contains('\0')) {
      return fail(Code::kInvalidArgument, "'{}' is not a subnet; write it like 10.1.0.0/16", text);
    }
    parsed.subnets_.emplace_back(network_of(address, length), length);
  }
  return parsed;
}

bool Subnets::contains(ip::address address) const {
  address = unmapped(address);
  return std::ranges::any_of(subnets_, [&](const Subnet& subnet) {
    return subnet.network.is_v4() == address.is_v4() &&
           network_of(address, subnet.prefix_length) == subnet.network;
  });
}

}  // namespace shuffled
