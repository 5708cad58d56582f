#include "daemon/inventory/names.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <set>

namespace shuffled::inventory {
namespace {

constexpr std::size_t kMostDevices = 1024;
constexpr std::size_t kLongestName = 64;

bool consists_of(const std::string& text, std::string_view signs) {
  return !text.empty() && text.size() <= kLongestName && std::ranges::all_of(text, [&](char one) {
    return absl::ascii_isalnum(one) || signs.contains(one);
  });
}

}  // namespace

Status check_resource_name(const std::string& name) {
  if (consists_of(name, "-_.")) return {};
  return fail(Code::kInvalidArgument,
              "'{:.80}' is not a resource's name, which is 1 to {} letters, digits and -_.", name,
              kLongestName);
}

Status check_device_ids(const std::vector<std::string>& ids) {
  if (ids.size() > kMostDevices) {
    return fail(Code::kInvalidArgument, "a resource may have {} devices", kMostDevices);
  }
  std::set<std::string> seen;
  for (const std::string& id : ids) {
    if (!consists_of(id, "-_.:/@")) {
      return fail(Code::kInvalidArgument,
                  "'{:.80}' is not a device's id, which is 1 to {} letters, digits and -_.:/@", id,
                  kLongestName);
    }
    if (!seen.insert(id).second) return fail(Code::kInvalidArgument, "'{}' is named twice", id);
  }
  return {};
}

}  // namespace shuffled::inventory
