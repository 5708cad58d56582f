#include "daemon/store/node_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "common/posix.h"
#include "daemon/base/log.h"
#include "daemon/store/format.h"

namespace shuffled {

namespace fs = std::filesystem;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeFile, format, node_id, generation, directory_id,
                                   directory_ids, boot_id, running, place, former_node_ids,
                                   unlabelled_node_id)

Result<std::optional<NodeFile>> read_node_file(const fs::path& directory) {
  const fs::path path = node_file_in(directory);
  const auto text = read_file(path, kMiB, O_NOFOLLOW);
  if (!text && text.error().code == Code::kNotFound) return std::nullopt;
  SHUFFLED_TRY(text);
  try {
    auto json = nlohmann::json::parse(*text);
    const auto version = json.at("format").get<std::uint64_t>();
    if (version > format::kVersion) return newer_format(path, version, format::kVersion);
    json.emplace("place", "");
    json.emplace("former_node_ids", nlohmann::json::array());
    json.emplace("unlabelled_node_id", json.at("node_id"));
    return json.get<NodeFile>();
  } catch (const nlohmann::json::exception& damage) {
    log::warning("{} is damaged, and will be replaced: {}", path.string(), damage.what());
    return std::nullopt;
  }
}

Status write_node_file(const fs::path& directory, const NodeFile& content) {
  const fs::path path = node_file_in(directory);
  const fs::path draft = path.string() + ".new";
  // Made anew, so that it cannot be a link of either kind.
  ::unlink(draft.c_str());
  const auto file = open_file(draft, O_WRONLY | O_CREAT | O_EXCL);
  SHUFFLED_TRY(file);
  SHUFFLED_TRY(write_all(file->get(), bytes_of(nlohmann::json(content).dump(2) + "\n")));
  const auto parent = open_file(directory, O_RDONLY | O_DIRECTORY);
  SHUFFLED_TRY(parent);
  if (::fsync(file->get()) != 0 || ::rename(draft.c_str(), path.c_str()) != 0 ||
      ::fsync(parent->get()) != 0) {
    return fail_errno(errno, "cannot save the node's identity");
  }
  return {};
}

Failure newer_format(const fs::path& path, std::uint64_t version, std::uint32_t newest_known) {
  return fail(Code::kFailedPrecondition,
              "{} has format version {}, and this release reads up to {}; run a newer shuffled or "
              "use another directory",
              path.string(), version, newest_known);
}

}  // namespace shuffled
