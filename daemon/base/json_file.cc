#include "daemon/base/json_file.h"

#include <re2/re2.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <set>
#include <vector>

#include "common/posix.h"

namespace shuffled {
namespace {

// A byte-order mark names the encoding. Windows PowerShell and Notepad's "Unicode" write UTF-16.
Result<std::string> as_utf8(const std::string& bytes) {
  const auto size = static_cast<std::int32_t>(bytes.size());
  UErrorCode error = U_ZERO_ERROR;
  const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), size, nullptr, &error);
  if (encoding == nullptr) return bytes;
  const icu::LocalUConverterPointer decoder(ucnv_open(encoding, &error));
  ucnv_setToUCallBack(decoder.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &error);
  std::string text;
  icu::UnicodeString(bytes.data(), size, decoder.getAlias(), error).toUTF8String(text);
  if (error <= U_ZERO_ERROR) return text;
  return fail(Code::kInvalidArgument, "it is not valid {}; save it as UTF-8", encoding);
}

// The parser knows // and /* */. Those and strings are matched only to keep the # in them.
std::string without_hash_comments(std::string text) {
  const RE2 pattern(R"((?s)("(?:\\.|[^"\\])*"?|//[^\n]*|/\*.*?(?:\*/|$))|#[^\n]*)", RE2::Latin1);
  RE2::GlobalReplace(&text, pattern, R"(\1)");
  return text;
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
  const auto text = read_file(path);
  SHUFFLED_TRY(text);
  auto json = as_utf8(*text).transform(without_hash_comments).and_then(parse);
  if (!json) return fail_in(path.string(), json.error());
  return json;
}

}  // namespace shuffled
