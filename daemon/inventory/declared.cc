#include "daemon/inventory/declared.h"

#include <algorithm>

#include "daemon/base/json_file.h"
#include "daemon/inventory/names.h"
#include "daemon/inventory/script.h"

namespace shuffled::inventory {
namespace {

Status add(const Json& name, const Json& entry, Declared& declared) {
  const Json addresses = entry.value("addresses", Json());
  if (!addresses.is_array()) return fail(Code::kInvalidArgument, "'addresses' must be a list");
  std::vector<std::string> ids;
  for (const Json& address : addresses) {
    if (!address.is_string() && !address.is_number_unsigned()) {
      return fail(Code::kInvalidArgument, "each of 'addresses' must be a string");
    }
    ids.push_back(address.is_string() ? address.get<std::string>() : address.dump());
  }
  SHUFFLED_TRY(check_resource_name(name));
  SHUFFLED_TRY(check_device_ids(ids));
  std::vector<std::string>& known = declared[name];
  for (const std::string& id : ids) {
    if (!std::ranges::contains(known, id)) known.push_back(id);
  }
  return check_device_ids(known);
}

Status add_allocation(const Json& entry, Declared& declared) {
  const Json::json_pointer name("/id/resourceName");
  if (!entry.is_object() || !entry.contains(name) || !entry[name].is_string()) {
    return fail(Code::kInvalidArgument, "it has no 'id' with a 'resourceName'");
  }
  return add(entry[name], entry, declared);
}

Status add_discovered(const std::string& output, Declared& declared) {
  const Json json = Json::parse(output, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object() || !json.value("name", Json()).is_string()) {
    return fail(Code::kInvalidArgument,
                R"(it must print {{"name": "gpu", "addresses": ["0", "1"]}}, not '{:.80}')",
                output);
  }
  return add(json["name"], json, declared);
}

Status add_resources_file(const std::filesystem::path& path, Declared& declared) {
  const auto json = read_json_file(path);
  SHUFFLED_TRY(json);
  if (!json->is_array()) {
    return fail(Code::kInvalidArgument, "{}: it must hold a list of resources", path.string());
  }
  for (std::size_t i = 0; i < json->size(); ++i) {
    const Status added = add_allocation((*json)[i], declared);
    if (!added) return fail_in(std::format("{}: entry {}", path.string(), i + 1), added.error());
  }
  return {};
}

Status add_discovery_script(const std::filesystem::path& path, Declared& declared) {
  const Status added = run_script(path, std::chrono::seconds(30)).and_then([&](const auto& output) {
    return add_discovered(output, declared);
  });
  if (!added) return fail_in(path.string(), added.error());
  return {};
}

}  // namespace

Result<Declared> gather_declared(Declared listed, const std::filesystem::path& resources_file,
                                 const std::vector<std::filesystem::path>& discovery_scripts) {
  if (!resources_file.empty()) {
    const Status added = add_resources_file(resources_file, listed);
    if (!added) return fail_in("'devices.resources_file'", added.error());
  }
  for (const std::filesystem::path& script : discovery_scripts) {
    const Status added = add_discovery_script(script, listed);
    if (!added) return fail_in("'devices.discovery_scripts'", added.error());
  }
  return listed;
}

}  // namespace shuffled::inventory
