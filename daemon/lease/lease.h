#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/clock.h"
#include "daemon/lease/amount.h"

namespace shuffled::lease {

using Environment = std::map<std::string, std::string>;

// No two processes of one boot share both.
struct Process {
  pid_t pid = 0;
  std::uint64_t start_ticks = 0;

  auto operator<=>(const Process&) const = default;
};

struct Want {
  std::string resource;
  Amount amount = 0;

  bool operator==(const Want&) const = default;
};

struct Claim {
  std::string resource;
  std::string device;
  Amount amount = 0;

  bool operator==(const Claim&) const = default;
};

// A request, which has claims once it is granted.
struct Lease {
  std::string id;
  uid_t owner = 0;
  // In hexadecimal.
  std::string token;
  std::string label;
  std::vector<Want> wants;
  // Without one, it lasts for `ttl` after `renewed`.
  std::optional<Process> process;
  std::chrono::milliseconds ttl{};
  Clock::time_point renewed;
  // When it was asked for, and later when it was granted.
  Clock::time_point since;
  // The ids of the only GPUs that it may have.
  std::optional<std::vector<std::string>> confined_to;
  std::vector<Claim> claims;
};

}  // namespace shuffled::lease
