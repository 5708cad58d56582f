#include "daemon/inventory/topology.h"

#include "tests/support/testing.h"

namespace shuffled::inventory {
namespace {

TEST_CASE("a NIC is withheld while its port or its link is down") {
  const testing::TempDirectory directory;
  const auto problem_with = [&](const lease::Device& nic, const char* file, const char* state) {
    std::filesystem::create_directories((directory / file).parent_path());
    testing::write_file(directory / file, state);
    return link_problem(nic, directory / "");
  };
  const lease::Device port{.rdma_port = "mlx5_0:2", .interface = "ib0"};
  const lease::Device plain{.interface = "eth0"};
  CHECK(link_problem(port, directory / "") == "it is gone");
  CHECK(problem_with(port, "class/infiniband/mlx5_0/ports/2/state", "1: DOWN\n") ==
        "its port is down");
  CHECK(problem_with(port, "class/infiniband/mlx5_0/ports/2/state", "4: ACTIVE\n").empty());
  CHECK(problem_with(plain, "class/net/eth0/operstate", "down\n") == "its link is down");
  CHECK(problem_with(plain, "class/net/eth0/operstate", "up\n").empty());
}

}  // namespace
}  // namespace shuffled::inventory
