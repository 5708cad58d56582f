// The machines here are made up. tests/rdma has the checks on real verbs devices.
#include "daemon/doctor/doctor.h"

#include "tests/support/testing.h"

namespace shuffled::testing {
namespace {

using doctor::Machine;
using doctor::Setup;

Machine machine_with_rdma() {
  return {{{"lo", "127.0.0.1", true, {}, 8},
           {"eth0", "10.0.0.5", false, {}, 24},
           {"ib0", "10.1.0.5", false, {"mlx5_0:1"}, 16}},
          {{"mlx5_0:1", "ACTIVE", "null"}},
          "/dev"};
}

Setup listening_on(const std::string& host, const Machine& machine) {
  const Binding binding = must(resolve_listen({host}, machine.addresses));
  return {.binding = binding,
          .ucx = {{"TLS", binding.has_rdma ? "rc,tcp" : "tcp"},
                  {"NET_DEVICES", binding.has_rdma ? "mlx5_0:1,ib0" : binding.interface}}};
}

void expect(const v1::Finding& found, v1::Verdict verdict, const std::string& text) {
  CAPTURE(found.detail(), text);
  CHECK(found.verdict() == verdict);
  CHECK(found.detail().contains(text));
  CHECK(found.remedy().empty() == (verdict == v1::VERDICT_OK));
}

TEST_CASE("each reason why an RDMA port is not used is named") {
  Machine machine = machine_with_rdma();
  Setup setup = listening_on("rdma", machine);
  const auto last = [&] { return doctor::check_rdma(setup, machine).back(); };
  expect(last(), v1::VERDICT_OK, "mlx5_0:1 on ib0 is in use");
  setup.ucx["TLS"] = "tcp";
  expect(last(), v1::VERDICT_WARNING, "left out by UCX's TLS=tcp");
  machine.addresses.pop_back();
  expect(last(), v1::VERDICT_FAULT, "no interface with an IP address");
  machine.rdma_ports[0].verbs_file = "absent";
  expect(last(), v1::VERDICT_FAULT, "/dev/absent");
  machine.rdma_ports[0].verbs_file = "";
  expect(last(), v1::VERDICT_FAULT, "no verbs device");
  machine.rdma_ports[0].state = "INIT";
  expect(last(), v1::VERDICT_FAULT, "is INIT");
  machine.rdma_ports.emplace_back("mlx5_0:2", "DOWN");
  expect(last(), v1::VERDICT_WARNING, "mlx5_0:2 is DOWN");
}

TEST_CASE("a port that came up late needs a restart") {
  Machine machine = machine_with_rdma();
  machine.addresses.back().rdma_ports.clear();
  const Setup setup = listening_on("ib0", machine);
  expect(doctor::check_rdma(setup, machine_with_rdma()).front(), v1::VERDICT_FAULT,
         "came up after");
}

TEST_CASE("a listen address on the wrong device is named") {
  Machine machine = machine_with_rdma();
  Setup setup = listening_on("eth0", machine);
  const auto found = [&] { return doctor::check_listen(setup, machine).front(); };
  expect(found(), v1::VERDICT_FAULT, "on eth0, which has no RDMA port");
  setup = listening_on("ib0", machine);
  expect(found(), v1::VERDICT_OK, "10.1.0.5 is on ib0");
  setup.ucx["NET_DEVICES"] = "^mlx5_0:1,ib0";
  expect(found(), v1::VERDICT_FAULT, "UCX may use only");
  setup.advertise = HostPort{"10.0.0.5"};
  expect(found(), v1::VERDICT_FAULT, "peers are sent to 10.0.0.5 on eth0");
  machine.addresses.pop_back();
  expect(found(), v1::VERDICT_FAULT, "ib0 is down");
  setup = listening_on("lo", machine);
  expect(found(), v1::VERDICT_WARNING, "other nodes cannot reach");
}

}  // namespace
}  // namespace shuffled::testing
