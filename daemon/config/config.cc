#include "daemon/config/config.h"

#include <absl/strings/ascii.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <set>

#include "common/unix_socket.h"
#include "daemon/config/settings.h"
#include "daemon/inventory/declared.h"
#include "daemon/transport/ucx_settings.h"

namespace shuffled {
namespace {

namespace fs = std::filesystem;

fs::path default_data_dir() {
  if (::geteuid() == 0) return "/var/lib/shuffled";
  // Not under HOME, which on a cluster is often shared between nodes.
  return std::format("/var/tmp/shuffled-{}", ::geteuid());
}

Config default_config(const fs::path& here) {
  cpu_set_t allowed{};
  const std::size_t cores =
      ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  const auto ram = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  const char* hwloc_file = std::getenv("HWLOC_XMLFILE");
  return {
      .socket = default_daemon_socket(),
      .data_dirs = {default_data_dir()},
      .memory = std::clamp(std::bit_floor(ram / 16), 128 * kMiB, 4 * kGiB),
      .workers = std::clamp<std::size_t>(cores / 8, 2, 8),
      .disk_threads = std::clamp<std::size_t>(cores / 2, 4, 32),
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

Status set_ucx(const std::string& name, const Json& value, Config& config) {
  const auto text =
      value.is_boolean() ? Result<std::string>(value.get<bool>() ? "y" : "n") : scalar_text(value);
  SHUFFLED_TRY(text);
  SHUFFLED_TRY(check_ucx_setting(name, *text));
  config.ucx[name] = *text;
  return {};
}

// A section whose keys are not known beforehand.
struct OpenSection {
  std::string_view prefix;
  Status (*set)(const std::string& key, const Json& value, Config& config);
};

const OpenSection* open_section_of(std::string_view name) {
  static constexpr auto kSections = std::to_array<OpenSection>(
      {{"ucx.", set_ucx}, {"resources.", set_resource}, {"permits.", set_permits}});
  const auto* found = std::ranges::find_if(
      kSections, [&](const OpenSection& section) { return name.starts_with(section.prefix); });
  return found == kSections.end() ? nullptr : found;
}

bool is_section(const std::string& name) {
  return (!name.contains('.') && open_section_of(name + ".") != nullptr) ||
         std::ranges::any_of(all_settings(), [&](const Setting& setting) {
           return setting.name.starts_with(name + ".");
         });
}

// The names of resources and permits are the operator's own, and keep their case.
std::string usual_spelling(const std::string& typed) {
  std::string name = absl::AsciiStrToLower(typed);
  const OpenSection* section = open_section_of(name);
  if (section == nullptr) return name;
  const std::string prefix(section->prefix);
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
  if (const OpenSection* section = open_section_of(name)) {
    outcome = section->set(name.substr(section->prefix.size()), value, config);
  } else {
    const auto setting = std::ranges::find(all_settings(), name, &Setting::name);
    if (setting == all_settings().end()) return unknown_setting(name);
    outcome = setting->read(value, source.base, config);
  }
  if (!outcome) return fail_in(std::format("'{}'", name), outcome.error());
  return {};
}

Status set_from_file(const fs::path& path, Config& config) {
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
  return {};
}

}  // namespace

Result<Config> load_config(const std::optional<fs::path>& file,
                           const std::vector<Override>& overrides, const fs::path& here) {
  Config config = default_config(here);
  if (file) SHUFFLED_TRY(set_from_file(here / *file, config));
  for (const Override& given : overrides) {
    Source source{here};
    const Status outcome =
        set(given.key, given.values.size() == 1 ? Json(given.values[0]) : Json(given.values),
            source, config);
    if (!outcome) return fail_in(given.flag, outcome.error());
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
  // The fewest send buffers that will do must fit in an eighth of the budget.
  config.batch_size = std::min(config.batch_size, std::bit_floor(config.memory / 32));

  return config;
}

Result<inventory::Declared> declared_resources(const Config& config) {
  inventory::Declared declared = config.resources;
  if (!config.resources_file.empty()) {
    const Status added = inventory::add_resources_file(config.resources_file, declared);
    if (!added) return fail_in("'devices.resources_file'", added.error());
  }
  for (const fs::path& script : config.discovery_scripts) {
    const Status added = inventory::add_discovery_script(script, declared);
    if (!added) return fail_in("'devices.discovery_scripts'", added.error());
  }
  for (const auto& [name, count] : config.permits) {
    if (declared.contains(name)) {
      return fail(Code::kInvalidArgument, "'{}' is the name of both permits and a resource", name);
    }
  }
  return declared;
}

std::vector<std::string> changed_settings(const Config& before, const Config& after) {
  std::vector<std::string> names;
  for (const Setting& setting : all_settings()) {
    if (setting.show(before) != setting.show(after)) names.emplace_back(setting.name);
  }
  if (before.ucx != after.ucx) names.emplace_back("ucx");
  if (before.resources != after.resources) names.emplace_back("resources");
  if (before.permits != after.permits) names.emplace_back("permits");
  return names;
}

std::string describe_config(const Config& config) {
  Json json;
  for (const Setting& setting : all_settings()) {
    std::string pointer = std::format("/{}", setting.name);
    std::ranges::replace(pointer, '.', '/');
    json[Json::json_pointer(pointer)] = setting.show(config);
  }
  json["ucx"] = config.ucx;
  json["resources"] = config.resources;
  json["permits"] = config.permits;
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace shuffled
