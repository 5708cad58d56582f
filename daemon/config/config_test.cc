#include "daemon/config/config.h"

#include "tests/support/testing.h"

namespace shuffled::testing {
namespace {

using namespace std::chrono_literals;

struct ConfigFile {
  Result<Config> load(std::string_view text, const std::vector<Override>& overrides = {}) const {
    write_file(root / "config.json", text);
    return load_config("config.json", overrides, root / "");
  }

  TempDirectory root;
};

}  // namespace

TEST_CASE_METHOD(ConfigFile,
                 "a file may have a byte-order mark, CRLF and comments, and flags override it") {
  const Config config = must(
      load("\xef\xbb\xbf# fleet\r\n{ // all nodes\r\n \"memory\": \"512 MB\", /* #1 */ "
           "\"workers\": 3, # \"\r\n"
           " \"data_dirs\": [\"a#\\\"#\", \"/b/\"], \"listen\": \"rdma\", \"peers\": {\"timeout\": "
           "5},\r\n"
           " \"ucx\": {\"UCX_IB_TRAFFIC_CLASS\": 106, \"IB_GID_INDEX\": \"3\", \"RCACHE_ENABLE\": "
           "false}}\r\n",
           {{"--workers", "workers", {"5"}}}));
  CHECK(config.memory == 512'000'000);
  CHECK(config.workers == 5);
  CHECK(config.data_dirs == std::vector<std::filesystem::path>{root / "a#\"#", "/b"});
  CHECK(config.listen.value_or(HostPort()).to_string() == "rdma:7733");
  CHECK(config.peer_timeout == 5s);
  CHECK(config.ucx == decltype(config.ucx){{"IB_GID_INDEX", "3"},
                                           {"IB_TRAFFIC_CLASS", "106"},
                                           {"RCACHE_ENABLE", "n"}});
  CHECK(describe_config(must(load(describe_config(config)))) == describe_config(config));
}

TEST_CASE_METHOD(ConfigFile, "settings as people type them mean what their tidy forms do") {
  const Config typed = must(load(
      R"({"Log_Level": " WARN ", "TRANSPORT": "Rdma", "busy_poll": "True", "listen": "RDMA",
          "Apps": {"Idle_Timeout": "1h30m"}, "data_dirs": "/a, b,", "disk_reserve": "AUTO",
          "UCX": {"ucx_ib_gid_index": 3}, "Resources": {"Fpga": "x, y"}})",
      {{"--set", "Log_Format", {"JSON"}}}));
  const Config tidy = must(load(
      R"({"log_level": "warning", "transport": "rdma", "busy_poll": true, "listen": "rdma",
          "apps": {"idle_timeout": "90min"}, "data_dirs": ["/a", "b"], "log_format": "json",
          "ucx": {"IB_GID_INDEX": 3}, "resources": {"Fpga": ["x", "y"]}})"));
  CHECK(describe_config(typed) == describe_config(tidy));
  CHECK(tidy.data_dirs == std::vector<std::filesystem::path>{"/a", root / "b"});
}

TEST_CASE_METHOD(ConfigFile, "a data directory that has a comma in its name already stays one") {
  std::filesystem::create_directory(root / "a,b");
  CHECK(must(load(R"({"data_dirs": "a,b"})")).data_dirs == std::vector{root / "a,b"});
}

TEST_CASE_METHOD(ConfigFile, "UTF-16 is read too") {
  std::string text = "\xff\xfe";
  for (const char letter : std::string_view(R"({"workers": 7})")) text += std::string{letter, '\0'};
  CHECK(must(load(text)).workers == 7);
  check_error(error_of(load(text + "\x01\xd8")), Code::kInvalidArgument, "not valid UTF-16");
}

TEST_CASE_METHOD(ConfigFile, "an unknown key or a bad value is refused by name") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"memroy": "4g"})", "no setting 'memroy'; did you mean 'memory'?"},
      {R"({"peers": {"colour": 1}})", "no setting 'peers.colour'"},
      {R"({"peers": 1})", "'peers' must be an object"},
      {R"({"memory": "lots"})", "'memory': 'lots' is not a size"},
      {R"({"memory": 4})", "'memory': it must be from 16MiB"},
      {R"({"memory": null})", "'memory': it takes one value"},
      {R"({"workers": 0})", "'workers': it must be from 1"},
      {R"({"workers": 1.5})", "'workers': '1.5' is not a whole number"},
      {R"({"busy_poll": "maybe"})", "'busy_poll': it must be true or false"},
      {R"({"socket_mode": "0999"})", "'socket_mode': '0999' is not an octal mode"},
      {R"({"listen": "eth0:http"})", "'listen': the port"},
      {R"({"advertise": "node7"})", "'advertise' needs 'listen'"},
      {R"({"data_dirs": []})", "'data_dirs': it needs at least one"},
      {R"({"data_dirs": ["/a", "/a/"]})", "/a is named twice"},
      {R"({"socket": ")" + std::string(120, 's') + "\"}", "'socket': the socket path"},
      {R"({"ucx": "fast"})", "'ucx' must be an object"},
      {R"({"permit": {"a": 1}})", "did you mean 'permits'?"},
      {R"({"log_level": "loud"})", "it must be debug, info, warning or error, not 'loud'"},
      {R"({"peers": {"direct": false}})", "no setting 'peers.direct' any more"},
      {R"({"tls": {"key": "k"}})", "needs all of 'tls.certificate'"},
      {R"({"tls": {"certificate": "c", "key": "k", "authority": "a"}, "peers": {"key_file": "k"}})",
       "remove one of the two"},
      {R"({"workers": 1, "workers": 2})", "'workers' is given twice"},
      {R"({"workers": 1, "Workers": 2})", "'workers' is given twice"},
      {R"({"fetch_timeout": 60})", "no setting 'fetch_timeout' any more"},
      {"{\n\"workers\": 1\n\"memory\": 2}", "line 3"},
      {"[]", "one JSON object"},
  };
  for (const auto& [text, cause] : cases) {
    check_error(error_of(load(text)), Code::kInvalidArgument, cause);
  }
  check_error(error_of(load("{}", {{"--memory", "memory", {"4x"}}})), Code::kInvalidArgument,
              "--memory: 'memory': '4x'");
  check_error(error_of(load_config(root / "absent.json", {}, "/")), Code::kNotFound, "absent.json");
}

}  // namespace shuffled::testing
