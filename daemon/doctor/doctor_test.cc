// The machines here are made up. tests/rdma has the checks on real verbs devices.
#include "daemon/doctor/doctor.h"

#include "tests/support/testing.h"

namespace shuffled::testing {
namespace {

using doctor::Setup;

Machine machine_with_rdma() {
  return {{{"lo", "127.0.0.1", true, 8},
           {"eth0", "10.0.0.5", false, 24},
           {"eth1", "10.1.0.5", false, 16}},
          {{"mlx5_0:1", "ACTIVE", "null", RdmaPort::Fabric::kRoce, {{"eth1", "10.1.0.5", 3}}}},
          "/dev"};
}

Setup listening_on(const std::string& host, const Machine& machine) {
  return {.binding = must(resolve_listen({host}, machine))};
}

void expect(const v1::Finding& found, v1::Verdict verdict, const std::string& text) {
  CAPTURE(found.detail(), text);
  CHECK(found.verdict() == verdict);
  CHECK(found.detail().contains(text));
  CHECK(found.remedy().empty() == (verdict == v1::VERDICT_OK));
}

TEST_CASE("each reason why an RDMA port is not used is named") {
  Machine machine = machine_with_rdma();
  Setup setup = listening_on("eth0", machine);
  doctor::RailProblems rails{{"mlx5_0:1", ""}};
  const auto last = [&] { return doctor::check_rdma(setup, machine, rails).back(); };
  expect(last(), v1::VERDICT_OK, "mlx5_0:1 on eth1 is in use");
  rails["mlx5_0:1"] = "cannot start UCX";
  expect(last(), v1::VERDICT_FAULT, "is not in use: cannot start UCX");
  rails.clear();
  setup.ucx["NET_DEVICES"] = "eth0";
  expect(last(), v1::VERDICT_WARNING, "left out by UCX's NET_DEVICES=eth0");
  machine.addresses.pop_back();
  expect(last(), v1::VERDICT_FAULT, "no interface with an IP address");
  machine.rdma_ports[0].verbs_file = "absent";
  expect(last(), v1::VERDICT_FAULT, "/dev/absent");
  machine.rdma_ports[0].verbs_file = "";
  expect(last(), v1::VERDICT_FAULT, "no verbs device");
  machine.rdma_ports[0].state = "INIT";
  expect(last(), v1::VERDICT_FAULT, "is INIT");
  rails["mlx5_1:1"] = "";
  expect(last(), v1::VERDICT_WARNING, "is INIT");
  machine.rdma_ports.clear();
  setup.transport = TransportKind::kRdma;
  expect(last(), v1::VERDICT_FAULT, "no RDMA device yet");
}

TEST_CASE("a listen address on the wrong device is named") {
  Machine machine = machine_with_rdma();
  Setup setup = listening_on("eth1", machine);
  const auto found = [&] { return doctor::check_listen(setup, machine).front(); };
  expect(found(), v1::VERDICT_OK, "10.1.0.5 is on eth1");
  setup.advertise = HostPort{"10.0.0.5"};
  expect(found(), v1::VERDICT_FAULT, "peers are sent to 10.0.0.5 on eth0");
  machine.addresses.pop_back();
  expect(found(), v1::VERDICT_FAULT, "eth1 is down");
  setup = listening_on("lo", machine);
  expect(found(), v1::VERDICT_WARNING, "other nodes cannot reach");
}

}  // namespace
}  // namespace shuffled::testing
