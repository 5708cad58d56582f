#include "daemon/lease/journal.h"

#include <unistd.h>

#include "daemon/lease/process.h"
#include "tests/support/testing.h"

namespace shuffled::lease {
namespace {

namespace fs = std::filesystem;
using testing::check_error;
using testing::error_of;
using testing::must;
using testing::write_file;

// As the first release wrote it. Every later one must read it.
constexpr std::string_view kVersionOne =
    R"({"boot_id":"boot","format":1}
{"claims":[{"amount":3003000000,"device":"0","resource":"gpu"}],"grant":"kept","label":"train","process":{"pid":7,"start_ticks":9},"since_ms":5,"token":"ab","ttl_ms":0,"uid":1000,"wants":[{"amount":3003000000,"resource":"gpu"}]}
{"claims":[],"grant":"gone","label":"","process":null,"since_ms":6,"token":"cd","ttl_ms":10,"uid":0,"wants":[]}
{"release":"gone"}
)";

struct Fixture {
  testing::TempDirectory directory;
  fs::path path = directory / "leases";
  Journal journal{path, "boot"};
};

TEST_CASE_METHOD(Fixture, "format 1 is read, up to a record that was cut short") {
  write_file(path, std::string(kVersionOne) + R"({"release":"ke)");
  const std::vector<Lease> leases = must(journal.load());
  REQUIRE(leases.size() == 1);
  CHECK(leases[0].id == "kept");
  CHECK(leases[0].owner == 1000);
  CHECK(leases[0].process == Process{7, 9});
  CHECK(leases[0].claims == std::vector<Claim>{{"gpu", "0", kWhole / 3}});
  CHECK(must(Journal(path, "another boot").load()).empty());
}

TEST_CASE_METHOD(Fixture,
                 "a damaged or newer table is refused, unless it is from before the boot") {
  write_file(path, R"({"boot_id":"boot","format":2})"
                   "\n");
  check_error(error_of(journal.load()), Code::kFailedPrecondition, "format version 2");
  write_file(path, std::string(kVersionOne) + "nonsense\n");
  check_error(error_of(journal.load()), Code::kDataLoss, "line 5 of");
  fs::last_write_time(path, fs::last_write_time(path) - std::chrono::years(10));
  CHECK(must(journal.load()).empty());
}

TEST_CASE_METHOD(Fixture, "the file does not grow without limit") {
  const std::list<Lease> held{{.id = "kept", .label = "two\nlines"}};
  must(journal.rewrite(held));
  for (int round = 0; round < 5000; ++round) {
    must(journal.record_grant({.id = "brief"}, held));
    must(journal.record_release("brief", held));
  }
  CHECK(fs::file_size(path) < 400'000);
  const std::vector<Lease> leases = must(journal.load());
  REQUIRE(leases.size() == 1);
  CHECK(leases[0].label == "two\nlines");
}

TEST_CASE("a process that only has the holder's pid is not the holder") {
  const auto now = std::chrono::ceil<std::chrono::milliseconds>(uptime());
  Process self = must(find_process(::getpid(), now, std::nullopt));
  check_error(error_of(find_process(::getpid(), {}, std::nullopt)), Code::kNotFound, "has exited");
  CHECK(is_alive(self));
  --self.start_ticks;
  CHECK_FALSE(is_alive(self));
  check_error(error_of(find_process(0, now, std::nullopt)), Code::kFailedPrecondition,
              "time limit");
}

}  // namespace
}  // namespace shuffled::lease
