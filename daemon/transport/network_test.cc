#include "daemon/transport/network.h"

#include "daemon/transport/rails.h"
#include "tests/support/testing.h"

namespace shuffled::testing {
namespace {

Result<Binding> bind(const std::string& listen) {
  return resolve_listen(must(HostPort::parse(listen)),
                        {{{"lo", "127.0.0.1", true},
                          {"eth0", "192.0.2.7"},
                          {"ib0", "198.51.100.7"},
                          {"eth0", "2001:db8::7"}},
                         {{"mlx5_0:1", "ACTIVE", "", RdmaPort::Fabric::kInfiniBand, {{"ib0"}}}}});
}

// As Linux lays its RDMA devices out.
struct Sysfs {
  void add_port(const std::string& device, const std::string& layer, const std::string& state,
                const std::string& number = "1") const {
    const auto port = root / std::format("class/infiniband/{}/ports/{}", device, number);
    write_file(port / "link_layer", layer + "\n");
    write_file(port / "state", state + "\n");
    write_file(root / std::format("class/infiniband_verbs/{}/ibdev", device), device + "\n");
    write_file(root / ("dev/" + device), "");
  }

  void add_gid(const std::string& device, int index, const std::string& interface,
               const std::string& gid, const std::string& type) const {
    const auto port = root / std::format("class/infiniband/{}/ports/1", device);
    write_file(port / std::format("gids/{}", index), gid + "\n");
    write_file(port / std::format("gid_attrs/ndevs/{}", index), interface + "\n");
    write_file(port / std::format("gid_attrs/types/{}", index), type + "\n");
  }

  void link(const std::string& from, const std::string& to) const {
    std::filesystem::create_directories(root / to);
    std::filesystem::create_directories((root / from).parent_path());
    std::filesystem::create_symlink(root / to, root / from);
  }

  Machine machine(std::vector<InterfaceAddress> addresses) const {
    return {std::move(addresses), all_rdma_ports(/*with_uses=*/true, root / ""), root / "dev"};
  }

  TempDirectory root;
};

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

TEST_CASE("every form of listen address finds this node's own address") {
  for (const char* listen : {"rdma:9", "ib0:9", "198.51.100.0/24:9", "198.51.100.7:9"}) {
    const Binding binding = must(bind(listen));
    CHECK(binding.address.to_string() == "198.51.100.7:9");
    CHECK(binding.interface == "ib0");
  }
  CHECK(must(bind("eth0")).address.to_string() == "192.0.2.7:7733");
  CHECK(must(bind("[2001:db8::/32]:9")).address.host == "2001:db8::7");
  CHECK(must(bind("127.0.0.9:9")).interface == "lo");
  CHECK(must(bind("localhost:9")).address.host == "127.0.0.1");
  CHECK(must(bind("0.0.0.0:9")).reachable_ip == "192.0.2.7");
}

TEST_CASE("a listen address that fits nothing says what the node has") {
  check_error(error_of(bind("203.0.113.0/24")), Code::kFailedPrecondition, "192.0.2.7 on eth0");
  check_error(error_of(bind("192.0.2.8")), Code::kFailedPrecondition,
              "'192.0.2.8' matches no address");
  check_error(error_of(bind("192.0.2.0/99")), Code::kInvalidArgument, "is not a subnet");
  check_error(error_of(resolve_listen({"rdma"}, Machine{{{"lo", "127.0.0.1", true}}})),
              Code::kFailedPrecondition, "active RDMA port");
}

TEST_CASE_METHOD(Sysfs, "each RoCE rail has the v2 GID of its own interface's address") {
  add_port("mlx5_0", "Ethernet", "4: ACTIVE");
  add_gid("mlx5_0", 1, "eth0", "fe80:0000:0000:0000:0000:0000:0000:0001", "RoCE v2");
  add_gid("mlx5_0", 2, "eth0", "0000:0000:0000:0000:0000:ffff:0a00:0005", "IB/RoCE v1");
  add_gid("mlx5_0", 3, "eth0", "0000:0000:0000:0000:0000:ffff:0a00:0005", "RoCE v2");
  add_gid("mlx5_0", 5, "eth0.100", "0000:0000:0000:0000:0000:ffff:0a64:0005", "RoCE v2");
  add_port("mlx5_1", "Ethernet", "4: ACTIVE");
  add_gid("mlx5_1", 11, "eth1", "fd00:0000:0000:0000:0000:0000:0000:0005", "RoCE v2");
  add_port("mlx5_2", "Ethernet", "1: DOWN");
  add_port("mlx5_3", "Ethernet", "4: ACTIVE");
  add_gid("mlx5_3", 1, "eth3", "fe80:0000:0000:0000:0000:0000:0000:0003", "RoCE v2");
  const Machine node = machine({{"eth0", "10.0.0.5", false, 24},
                                {"eth0.100", "10.100.0.5", false, 16},
                                {"eth1", "fd00::5", false, 64}});
  const auto rail = [](const std::string& port, const std::string& network,
                       const std::string& gid) {
    return RailPlan{port, network, {{"NET_DEVICES", port}, {"TLS", "rc"}, {"IB_GID_INDEX", gid}}};
  };
  const RailPlan second = rail("mlx5_1:1", "fd00::/64", "11");
  CHECK(plan_rails(node, "192.0.2.7", {}) ==
        std::vector{rail("mlx5_0:1", "10.0.0.0/24", "3"), second});
  CHECK(plan_rails(node, "10.100.0.5", {}) ==
        std::vector{rail("mlx5_0:1", "10.100.0.0/16", "5"), second});
  CHECK(plan_rails(node, "", {{"NET_DEVICES", "mlx5_1:1,eth0"}}) == std::vector{second});
  CHECK(plan_rails(node, "", {{"NET_DEVICES", "^mlx5_0:1"}}) == std::vector{second});
  CHECK_FALSE(
      plan_rails(node, "", {{"IB_GID_INDEX", "1"}}).at(0).settings.contains("IB_GID_INDEX"));
  std::filesystem::remove(root / "dev/mlx5_0");
  CHECK(plan_rails(machine(node.addresses), "", {}) == std::vector{second});
}

TEST_CASE_METHOD(Sysfs, "an InfiniBand rail has its interface's partition key, and needs none") {
  add_port("mlx4_0", "InfiniBand", "4: ACTIVE", "1");
  add_port("mlx4_0", "InfiniBand", "4: ACTIVE", "2");
  write_file(root / "class/infiniband/mlx4_0/ports/1/gids/0",
             "fe80:0000:0000:0000:0002:c903:00a1:b2c1\n");
  write_file(root / "class/infiniband/mlx4_0/ports/2/gids/0",
             "fe80:0000:0000:0000:0002:c903:00a1:b2c2\n");
  write_file(root / "class/net/ib1.8012/address",
             "80:00:02:09:fe:80:00:00:00:00:00:00:00:02:c9:03:00:a1:b2:c2\n");
  write_file(root / "class/net/ib1.8012/broadcast",
             "00:ff:ff:ff:ff:12:40:1b:80:12:00:00:00:00:00:00:ff:ff:ff:ff\n");
  CHECK(plan_rails(machine({{"ib1.8012", "10.1.0.5", false, 16}}), "", {}) ==
        std::vector<RailPlan>{{"mlx4_0:1", "", {{"NET_DEVICES", "mlx4_0:1"}, {"TLS", "rc"}}},
                              {"mlx4_0:2",
                               "10.1.0.0/16",
                               {{"NET_DEVICES", "mlx4_0:2"}, {"TLS", "rc"}, {"IB_PKEY", "0x12"}}}});
}

TEST_CASE_METHOD(Sysfs, "an EFA device is known by its driver, and goes with any interface") {
  add_port("rdmap0s6", "Unknown", "4: ACTIVE");
  link("class/infiniband/rdmap0s6/device/driver", "bus/pci/drivers/efa");
  const Machine node = machine({{"lo", "127.0.0.1", true}, {"ens5", "10.0.0.5"}});
  CHECK(plan_rails(node, "10.0.0.5", {}) ==
        std::vector<RailPlan>{
            {"rdmap0s6:1", "", {{"NET_DEVICES", "rdmap0s6:1"}, {"TLS", "srd"}}, false}});
  CHECK(must(resolve_listen({"rdma"}, node)).interface == "ens5");
}

}  // namespace shuffled::testing
