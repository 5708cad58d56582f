#pragma once

#include <boost/asio/ip/address.hpp>
#include <string>
#include <vector>

#include "common/error.h"

namespace shuffled {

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
