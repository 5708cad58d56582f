// Every setting's name, and how its value is read and shown.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

#include "daemon/config/config.h"
#include "daemon/config/json_file.h"

namespace shuffled {

struct Setting {
  // A dot separates a section from a key in it.
  std::string_view name;
  // A relative path is taken from `base`.
  std::function<Status(const Json& value, const std::filesystem::path& base, Config& config)> read;
  std::function<Json(const Config& config)> show;
};

std::span<const Setting> all_settings();

// For the sections whose keys are the operator's own names.
Status set_resource(const std::string& name, const Json& value, Config& config);
Status set_permits(const std::string& name, const Json& value, Config& config);

// A string as it is, and a number or a boolean as it was written.
Result<std::string> scalar_text(const Json& value);

}  // namespace shuffled
