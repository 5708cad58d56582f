// A data directory's node.json. docs/storage-format.md describes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/error.h"

namespace shuffled {

struct NodeFile {
  std::uint32_t format = 0;
  std::string node_id;
  std::uint64_t generation = 0;
  std::string directory_id;
  // Every directory that the node used, so that the loss of one is noticed.
  std::vector<std::string> directory_ids;
  std::string boot_id;
  bool running = false;

  // The file may lack these.
  std::string place;
  std::vector<std::string> former_node_ids;
  std::string unlabelled_node_id;
};

inline std::filesystem::path node_file_in(const std::filesystem::path& directory) {
  return directory / "node.json";
}

// Nothing for a new, wiped or damaged directory.
Result<std::optional<NodeFile>> read_node_file(const std::filesystem::path& directory);
Status write_node_file(const std::filesystem::path& directory, const NodeFile& content);

// The error for a file that a later release wrote.
Failure newer_format(const std::filesystem::path& path, std::uint64_t version,
                     std::uint32_t newest_known);

}  // namespace shuffled
