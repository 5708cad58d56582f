#include "daemon/base/json_file.h"

#include <set>
#include <vector>

#include "common/posix.h"

namespace shuffled {
namespace {

// Windows PowerShell and Notepad's "Unicode" write UTF-16.
Result<std::string> as_utf8(std::string text) {
  if (!text.starts_with("\xff\xfe") && !text.starts_with("\xfe\xff")) return text;
  const std::size_t high = text.starts_with('\xfe') ? 0 : 1;
  std::u16string units;
  for (std::size_t at = 2; at + 1 < text.size(); at += 2) {
    const auto byte = [&](std::size_t which) {
      return static_cast<unsigned char>(text[at + which]);
    };
    units += static_cast<char16_t>(byte(high) << 8 | byte(1 - high));
  }
  try {
    // A path is the standard library's one remaining way to convert it.
    return std::filesystem::path(units).string();
  } catch (const std::filesystem::filesystem_error&) {
    return fail(Code::kInvalidArgument, "it is not valid UTF-16; save it as UTF-8");
  }
}

// The parser knows // and /* */, so a # that is outside those and outside strings becomes a //.
std::string with_hash_comments_converted(std::string_view text) {
  std::string converted;
  // What ends the string or comment that we are in.
  std::string_view closer;
  while (!text.empty()) {
    std::size_t step = 1;
    if (closer == "\"" && text.starts_with('\\')) {
      step = 2;
    } else if (!closer.empty()) {
      if (text.starts_with(closer)) step = std::exchange(closer, {}).size();
    } else if (text.starts_with('"')) {
      closer = "\"";
    } else if (text.starts_with("/*")) {
      closer = "*/";
      step = 2;
    } else if (text.starts_with("//") || text.starts_with('#')) {
      closer = "\n";
      if (text.starts_with('#')) converted += "//";
    }
    converted += text.substr(0, step);
    text.remove_prefix(std::min(step, text.size()));
  }
  return converted;
}

Result<Json> parse(const std::string& text) {
  constexpr int kDeepest = 32;
  std::vector<std::set<std::string>> keys;
  Status outcome;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kDeepest) outcome = fail(Code::kInvalidArgument, "it is nested too deeply");
    if (!outcome) return false;
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second) {
      outcome = fail(Code::kInvalidArgument, "'{}' is given twice", value.get<std::string>());
    }
    return true;
  };
  try {
    Json json = Json::parse(text, watch, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    SHUFFLED_TRY(outcome);
    return json;
  } catch (const Json::exception& error) {
    // What follows the library's "[json.exception...] " names the line and the column.
    const std::string_view message = error.what();
    return fail(Code::kInvalidArgument, "{}", message.substr(message.find("] ") + 2));
  }
}

}  // namespace

Result<Json> read_json_file(const std::filesystem::path& path) {
  auto text = read_file(path);
  SHUFFLED_TRY(text);
  auto json = as_utf8(std::move(*text)).transform(with_hash_comments_converted).and_then(parse);
  if (!json) return fail_in(path.string(), json.error());
  return json;
}

}  // namespace shuffled
