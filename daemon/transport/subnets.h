#pragma once

#include <boost/asio/ip/address.hpp>
#include <string>
#include <vector>

#include "common/error.h"

namespace shuffled {

// IPv4 for an address that is mapped into IPv6, as in a GID or on a listener on "::".
boost::asio::ip::address unmapped(const boost::asio::ip::address& address);
// Such as "10.1.0.0/16".
std::string subnet_of(const std::string& ip, int prefix_length);

// A set of IP addresses.
class Subnets {
 public:
  // Each is an address, or a subnet such as "10.1.0.0/16".
  static Result<Subnets> parse(const std::vector<std::string>& texts);

  bool contains(boost::asio::ip::address address) const;

 private:
  struct Subnet {
    boost::asio::ip::address network;
    std::uint16_t prefix_length;
  };

  std::vector<Subnet> subnets_;
};

}  // namespace shuffled
