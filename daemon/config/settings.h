// Every setting's name, and how its value is read and shown.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "daemon/base/json_file.h"
#include "daemon/config/config.h"

namespace shuffled {

struct Setting {
  // A dot separates a section from a key in it.
  std::string_view name;
  // A relative path is taken from `base`.
  std::function<Status(const Json& value, const std::filesystem::path& base, Config& config)> read;
  std::function<Json(const Config& config)> show;
  // In place of `read`, for a section whose keys are not known beforehand.
  Status (*read_entry)(const std::string& key, const Json& value, Config& config) = nullptr;
};

struct Topic {
  std::string_view title;
  std::vector<Setting> settings;
};

std::span<const Topic> all_topics();
std::span<const Setting> all_settings();

}  // namespace shuffled
