#include "daemon/peer/peer_table.h"

#include "daemon/base/log.h"
#include "tests/support/testing.h"

namespace shuffled::testing {

TEST_CASE("traffic keeps a bounded number of names, and loses no byte") {
  log::set_level(log::Level::kWarning);
  PeerTable table;
  for (int round = 0; round < 2; ++round) {
    for (int peer = 0; peer < 300; ++peer) {
      const Location location{std::format("10.0.0.1:{}", peer)};
      table.connected(location, "1", {"tcp"});
      table.transferred(location.address, {"tcp"}, 10, 1);
    }
  }
  table.read_traffic([](const TrafficByName& by_peer, const TrafficByName& by_transport) {
    CHECK(by_peer.size() == 257);
    CHECK(by_peer.at("10.0.0.1:0").sent_bytes == 20);
    CHECK(by_peer.at("other").sent_bytes == 44 * 20UL);
    CHECK(by_transport.at("tcp").received_bytes == 600);
  });
}

}  // namespace shuffled::testing
