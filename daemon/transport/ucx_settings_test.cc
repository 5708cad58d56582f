#include "daemon/transport/ucx_settings.h"

#include "tests/support/testing.h"

namespace shuffled::testing {

TEST_CASE("a UCX setting is checked against UCX's tables, and against what a rail can use") {
  must(check_ucx_setting("IB_TRAFFIC_CLASS", "106"));
  must(check_ucx_setting("RCACHE_ENABLE", "n"));
  for (const auto& [name, value, cause] : std::to_array<std::array<const char*, 3>>(
           {{"IB_TRAFIC_CLASS", "1", "UCX has no such setting"},
            {"IB_SEG_SIZE", "big", "UCX does not accept the value 'big'"},
            {"TCP_PORT_RANGE", "7740-7759", "the listen port is the only one; remove it"},
            {"TLS", "rc,tcp", "may use only rc, ud and srd"},
            {"TLS", "^tcp", "may use only rc, ud and srd"}})) {
    check_error(error_of(check_ucx_setting(name, value)), Code::kInvalidArgument, cause);
  }
}

}  // namespace shuffled::testing
