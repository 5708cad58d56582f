#pragma once

#include <algorithm>
#include <string>

#include "shuffled/v1/node.pb.h"

namespace shuffled {

// Why the node should be given no new work, or empty.
inline std::string why_not_ready(const v1::GetStatusResponse& status) {
  if (status.draining()) return "the node is draining";
  if (!status.run_directory_problem().empty()) {
    return "the socket's directory: " + status.run_directory_problem();
  }
  const auto is_usable = [](const auto& directory) { return directory.problem().empty(); };
  return std::ranges::any_of(status.data_directories(), is_usable)
             ? ""
             : "every data directory is set aside";
}

}  // namespace shuffled
