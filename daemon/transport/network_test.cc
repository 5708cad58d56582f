#include "daemon/transport/network.h"

#include "tests/support/testing.h"

namespace shuffled::testing {
namespace {

Result<Binding> bind(const std::string& listen) {
  return resolve_listen(must(HostPort::parse(listen)),
                        {{"lo", "127.0.0.1", true, {}},
                         {"eth0", "192.0.2.7", false, {}},
                         {"ib0", "198.51.100.7", false, {"mlx5_0:1"}},
                         {"eth0", "2001:db8::7", false, {}}});
}

}  // namespace

TEST_CASE("addresses are parsed and printed") {
  for (const char* text : {"node-1.example:80", "[2001:db8::1]:80", "192.0.2.0/24:80"}) {
    CHECK(must(HostPort::parse(text)).to_string() == text);
  }
  CHECK(must(HostPort::parse("2001:db8::1")).to_string() == "[2001:db8::1]:7733");
  for (const char* text :
       {"", ":80", "host:", "host:65536", "host:-1", "a b:80", "http://host:80/"}) {
    CHECK_FALSE(HostPort::parse(text));
  }
}

TEST_CASE("every form of listen address finds this node's own address and devices") {
  for (const char* listen : {"rdma:9", "ib0:9", "198.51.100.0/24:9", "198.51.100.7:9"}) {
    const Binding binding = must(bind(listen));
    CHECK(binding.address.to_string() == "198.51.100.7:9");
    CHECK(binding.devices == std::vector<std::string>{"mlx5_0:1", "ib0"});
    CHECK(binding.has_rdma);
  }
  CHECK(must(bind("eth0")).address.to_string() == "192.0.2.7:7733");
  CHECK_FALSE(must(bind("eth0")).has_rdma);
  CHECK(must(bind("[2001:db8::/32]:9")).address.host == "2001:db8::7");
  CHECK(must(bind("127.0.0.9:9")).devices == std::vector<std::string>{"lo"});
  CHECK(must(bind("localhost:9")).address.host == "127.0.0.1");
  CHECK(must(bind("0.0.0.0:9")).reachable_ip == "192.0.2.7");
}

TEST_CASE("a listen address that fits nothing says what the node has") {
  check_error(error_of(bind("203.0.113.0/24")), Code::kFailedPrecondition, "192.0.2.7 on eth0");
  check_error(error_of(bind("192.0.2.8")), Code::kFailedPrecondition,
              "'192.0.2.8' matches no address");
  check_error(error_of(bind("192.0.2.0/99")), Code::kInvalidArgument, "is not a subnet");
  check_error(error_of(resolve_listen({"rdma"}, {{"lo", "127.0.0.1", true, {}}})),
              Code::kFailedPrecondition, "active RDMA port");
}

TEST_CASE("RoCE and InfiniBand ports are matched to their interfaces") {
  const TempDirectory root;
  const auto add_port = [&](const std::string& port, const std::string& layer,
                            const std::string& state) {
    write_file(root / ("class/infiniband/" + port + "/link_layer"), layer + "\n");
    write_file(root / ("class/infiniband/" + port + "/state"), state + "\n");
  };
  add_port("mlx5_0/ports/1", "Ethernet", "4: ACTIVE");
  add_port("mlx5_1/ports/1", "Ethernet", "1: DOWN");
  write_file(root / "class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/3", "eth0.100\n");
  write_file(root / "class/infiniband/mlx5_1/ports/1/gid_attrs/ndevs/0", "eth1\n");
  add_port("mlx4_0/ports/1", "InfiniBand", "4: ACTIVE");
  add_port("mlx4_0/ports/2", "InfiniBand", "4: ACTIVE");
  write_file(root / "pci/0/vendor", "");
  write_file(root / "class/net/ib1/dev_port", "1\n");
  std::filesystem::create_symlink(root / "pci/0", root / "class/net/ib1/device");
  std::filesystem::create_symlink(root / "pci/0", root / "class/infiniband/mlx4_0/device");

  CHECK(rdma_ports_of("eth0.100", root / "") == std::vector<std::string>{"mlx5_0:1"});
  CHECK(rdma_ports_of("ib1", root / "") == std::vector<std::string>{"mlx4_0:2"});
  CHECK(rdma_ports_of("eth1", root / "").empty());
}

}  // namespace shuffled::testing
