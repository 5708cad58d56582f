// Parsed once, and then put before every source. It may include only the environment's headers.

// Abseil and Protobuf change their layouts and symbols when they see a sanitizer, and then no
// longer match the prebuilt libraries.
#include <absl/base/config.h>
#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER

#include <google/protobuf/extension_set.h>
#include <google/protobuf/generated_message_reflection.h>
#include <google/protobuf/map_field.h>
#include <google/protobuf/message.h>
#include <algorithm>
#include <array>
#include <atomic>
#include <boost/unordered/unordered_flat_map.hpp>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <coroutine>
#include <cstring>
#include <deque>
#include <expected>
#include <filesystem>
#include <format>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <ranges>
#include <set>
#include <shared_mutex>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <unordered_map>
#include <variant>
#include <vector>

// Has the templates that most sources need instantiated here.
inline std::string instantiate_common_templates(std::string_view text) {
  const std::vector<std::byte> bytes(std::as_bytes(std::span(text)).size());
  const std::map<std::string, std::string> map{{"", ""}};
  const nlohmann::json json = nlohmann::json::parse(text);
  return std::format("{}{}{}", std::span<const std::byte>(bytes).size(), map.size(), json.dump());
}
