#include "daemon/config/config.h"

#include <absl/strings/ascii.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <set>

#include "common/unix_socket.h"
#include "daemon/config/settings.h"
#include "daemon/config/sizing.h"

namespace shuffled {
namespace {

namespace fs = std::filesystem;

fs::path default_data_dir() {
  if (::geteuid() == 0) return "/var/lib/shuffled";
  // Not under HOME, which on a cluster is often shared between nodes.
  return std::format("/var/tmp/shuffled-{}", ::geteuid());
}

Config default_config(const fs::path& here) {
  const char* hwloc_file = std::getenv("HWLOC_XMLFILE");
  return {
      .socket = default_daemon_socket(),
      .data_dirs = {default_data_dir()},
      .topology_file =
          hwloc_file != nullptr && *hwloc_file != '\0' ? here / hwloc_file : fs::path(),
  };
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replace = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replace, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

Failure unknown_setting(const std::string& name) {
  static const std::map<std::string, std::string_view> retired{
      {"fetch_timeout",
       "a fetch waits for a busy source, and for one that is away as long as its client's retry "
       "time says"},
      {"peers.direct", "everything that goes by TCP uses the listen port"}};
  if (const auto found = retired.find(name); found != retired.end()) {
    return fail(Code::kInvalidArgument, "there is no setting '{}' any more: {}; remove it", name,
                found->second);
  }
  const auto distance = [&](const Setting& setting) { return edit_distance(name, setting.name); };
  const Setting& nearest = *std::ranges::min_element(all_settings(), {}, distance);
  if (distance(nearest) > 2) return fail(Code::kInvalidArgument, "there is no setting '{}'", name);
  return fail(Code::kInvalidArgument, "there is no setting '{}'; did you mean '{}'?", name,
              nearest.name);
}

// The section whose keys are not known beforehand that `name` lies in, or null.
const Setting* open_section_of(std::string_view name) {
  for (const Setting& setting : all_settings()) {
    if (setting.read_entry != nullptr && name.starts_with(std::format("{}.", setting.name))) {
      return &setting;
    }
  }
  return nullptr;
}

bool is_section(const std::string& name) {
  return std::ranges::any_of(all_settings(), [&](const Setting& setting) {
    return setting.read_entry != nullptr ? setting.name == name
                                         : setting.name.starts_with(name + ".");
  });
}

// The names of resources and permits are the operator's own, and keep their case.
std::string usual_spelling(const std::string& typed) {
  std::string name = absl::AsciiStrToLower(typed);
  const Setting* section = open_section_of(name);
  if (section == nullptr) return name;
  const std::string prefix = std::format("{}.", section->name);
  if (prefix != "ucx.") return prefix + typed.substr(prefix.size());
  return prefix + absl::AsciiStrToUpper(name.substr(name.starts_with("ucx.ucx_") ? 8 : 4));
}

// One file, or one flag.
struct Source {
  fs::path base;
  std::set<std::string> names;
};

Status set(const std::string& typed, const Json& value, Source& source, Config& config) {
  const std::string name = usual_spelling(typed);
  if (is_section(name)) {
    if (!value.is_object()) {
      return fail(Code::kInvalidArgument, "'{}' must be an object of settings", name);
    }
    for (const auto& [key, entry] : value.items()) {
      SHUFFLED_TRY(set(std::format("{}.{}", name, key), entry, source, config));
    }
    return {};
  }
  if (!source.names.insert(name).second) {
    return fail(Code::kInvalidArgument, "'{}' is given twice", name);
  }
  Status outcome;
  if (const Setting* section = open_section_of(name)) {
    outcome = section->read_entry(name.substr(section->name.size() + 1), value, config);
  } else {
    const auto setting = std::ranges::find(all_settings(), name, &Setting::name);
    if (setting == all_settings().end()) return unknown_setting(name);
    outcome = setting->read(value, source.base, config);
  }
  if (!outcome) return fail_in(std::format("'{}'", name), outcome.error());
  return {};
}

Status set_from_file(const fs::path& path, std::set<std::string>& given, Config& config) {
  const auto json = read_json_file(path);
  SHUFFLED_TRY(json);
  if (!json->is_object()) {
    return fail(Code::kInvalidArgument, "{}: it must hold one JSON object", path.string());
  }
  Source source{path.parent_path()};
  for (const auto& [name, value] : json->items()) {
    const Status outcome = set(name, value, source, config);
    if (!outcome) return fail_in(path.string(), outcome.error());
  }
  given.merge(source.names);
  return {};
}

}  // namespace

Result<Config> load_config(const std::optional<fs::path>& file,
                           const std::vector<Override>& overrides, const fs::path& here,
                           const Capacity& machine) {
  Config config = default_config(here);
  std::set<std::string> given;
  if (file) SHUFFLED_TRY(set_from_file(here / *file, given, config));
  for (const Override& flag : overrides) {
    Source source{here};
    const Status outcome =
        set(flag.key, flag.values.size() == 1 ? Json(flag.values[0]) : Json(flag.values), source,
            config);
    if (!outcome) return fail_in(flag.flag, outcome.error());
    given.merge(source.names);
  }
  if (config.advertise && !config.listen) {
    return fail(Code::kInvalidArgument, "'advertise' needs 'listen'");
  }
  const bool has_certificate = !config.tls_certificate.empty();
  if (config.tls_key.empty() == has_certificate ||
      config.tls_authority.empty() == has_certificate ||
      (!config.tls_peer_name.empty() && !has_certificate)) {
    return fail(Code::kInvalidArgument,
                "any 'tls' setting needs all of 'tls.certificate', 'tls.key' and 'tls.authority'");
  }
  if (has_certificate && !config.cluster_key_file.empty()) {
    return fail(Code::kInvalidArgument,
                "peers prove either 'peers.key_file' or 'tls.certificate'; remove one of the two");
  }
  size_to(machine, given, config);
  return config;
}

std::vector<TopicNames> settings_by_topic() {
  std::vector<TopicNames> topics;
  for (const Topic& topic : all_topics()) {
    TopicNames& listed = topics.emplace_back(topic.title);
    for (const Setting& setting : topic.settings) listed.names.push_back(setting.name);
  }
  return topics;
}

std::vector<std::string> changed_settings(const Config& before, const Config& after) {
  std::vector<std::string> names;
  for (const Setting& setting : all_settings()) {
    if (setting.show(before) != setting.show(after)) names.emplace_back(setting.name);
  }
  return names;
}

std::string describe_config(const Config& config) {
  Json json;
  for (const Setting& setting : all_settings()) {
    std::string pointer = std::format("/{}", setting.name);
    std::ranges::replace(pointer, '.', '/');
    json[Json::json_pointer(pointer)] = setting.show(config);
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace shuffled
