#include "common/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <utf8_range.h>

#include <algorithm>
#include <array>
#include <boost/nowide/utf/utf.hpp>
#include <charconv>
#include <cmath>
#include <optional>

namespace shuffled {
namespace {

struct Unit {
  std::string_view name;
  std::uint64_t factor;
};

constexpr std::uint64_t kTiB = std::uint64_t{1} << 40;
constexpr auto kBinaryUnits =
    std::to_array<Unit>({{"TiB", kTiB}, {"GiB", kGiB}, {"MiB", kMiB}, {"KiB", kKiB}, {"B", 1}});
constexpr auto kSizeSpellings = std::to_array<Unit>({
    {"", 1},
    {"b", 1},
    {"k", kKiB},
    {"ki", kKiB},
    {"kib", kKiB},
    {"kb", 1'000},
    {"m", kMiB},
    {"mi", kMiB},
    {"mib", kMiB},
    {"mb", 1'000'000},
    {"g", kGiB},
    {"gi", kGiB},
    {"gib", kGiB},
    {"gb", 1'000'000'000},
    {"t", kTiB},
    {"ti", kTiB},
    {"tib", kTiB},
    {"tb", 1'000'000'000'000},
});
constexpr auto kTimeUnits = std::to_array<Unit>(
    {{"d", 86'400'000}, {"h", 3'600'000}, {"min", 60'000}, {"s", 1'000}, {"ms", 1}});
constexpr auto kTimeSpellings = std::to_array<Unit>({
    {"", 1'000},       {"ms", 1},           {"s", 1'000},         {"sec", 1'000},
    {"secs", 1'000},   {"second", 1'000},   {"seconds", 1'000},   {"m", 60'000},
    {"min", 60'000},   {"mins", 60'000},    {"minute", 60'000},   {"minutes", 60'000},
    {"h", 3'600'000},  {"hr", 3'600'000},   {"hour", 3'600'000},  {"hours", 3'600'000},
    {"d", 86'400'000}, {"day", 86'400'000}, {"days", 86'400'000},
});

std::optional<std::uint64_t> parse_quantity(std::string_view text, std::span<const Unit> units) {
  text = absl::StripLeadingAsciiWhitespace(text);
  if (text.empty() || !absl::ascii_isdigit(text[0])) return std::nullopt;
  double number = 0;
  const auto [rest, error] =
      std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace({rest, text.end()}));
  const auto unit = std::ranges::find(units, name, &Unit::name);
  if (error != std::errc() || unit == units.end()) return std::nullopt;
  // Beyond 2^53 a double no longer holds every integer.
  const double value = number * static_cast<double>(unit->factor);
  if (value > 0x1p53 || (unit->factor == 1 && value != std::floor(value))) return std::nullopt;
  return static_cast<std::uint64_t>(std::llround(value));
}

// Only a number that stands alone may go without a unit: "1h30" could be minutes or seconds.
std::optional<std::uint64_t> parse_milliseconds(std::string_view text) {
  if (const auto alone = parse_quantity(text, kTimeSpellings)) return alone;
  std::optional<std::uint64_t> total;
  while (!text.empty()) {
    const std::size_t end =
        text.find_first_of("0123456789", text.find_first_not_of("0123456789. \t"));
    const auto part = parse_quantity(text.substr(0, end), std::span(kTimeSpellings).subspan(1));
    if (!part || total > std::uint64_t{1} << 53) return std::nullopt;
    total = total.value_or(0) + *part;
    text.remove_prefix(std::min(end, text.size()));
  }
  return total;
}

std::string format_exact(std::uint64_t value, std::span<const Unit> units) {
  if (value == 0) return "0";
  const auto unit =
      std::ranges::find_if(units, [&](const Unit& u) { return value % u.factor == 0; });
  return std::format("{}{}", value / unit->factor, unit->name);
}

// Line separators and changes of writing direction count too.
bool is_control(char32_t point) {
  return point < 0x20 || (point >= 0x7f && point < 0xa0) || (point >= 0x2028 && point <= 0x202e) ||
         (point >= 0x2066 && point <= 0x2069);
}

}  // namespace

std::string printable(std::string_view text) {
  namespace utf = boost::nowide::utf;
  std::string result;
  while (!text.empty()) {
    const auto* next = text.begin();
    const char32_t point = utf::utf_traits<char>::decode(next, text.end());
    if (utf::is_valid_codepoint(point) && !is_control(point)) {
      result.append(text.begin(), next);
      text = {next, text.end()};
    } else {
      result += std::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
      text.remove_prefix(1);
    }
  }
  return result;
}

bool is_utf8(std::string_view text) { return utf8_range_IsValid(text.data(), text.size()) != 0; }

std::string to_hex(Bytes bytes) { return absl::BytesToHexString(text_of(bytes)); }

Result<std::uint64_t> parse_size(std::string_view text) {
  if (const auto size = parse_quantity(text, kSizeSpellings)) return *size;
  return fail(Code::kInvalidArgument, "'{}' is not a size; write it like 4g, 4GiB or 512 MB", text);
}

Result<std::chrono::milliseconds> parse_duration(std::string_view text) {
  // Clocks count nanoseconds in 63 bits, and some timeouts are kept as 32 bits of seconds.
  constexpr std::chrono::milliseconds kLongest = std::chrono::years(100);
  const auto count = parse_milliseconds(text);
  if (count && std::cmp_less_equal(*count, kLongest.count())) {
    return std::chrono::milliseconds(*count);
  }
  return fail(Code::kInvalidArgument, "'{}' is not a duration; write it like 500ms, 30s or 1h30m",
              text);
}

std::string format_size(std::uint64_t bytes) {
  for (const Unit& unit : kBinaryUnits) {
    if (unit.factor > 1 && bytes >= unit.factor) {
      return std::format("{:.1f} {}", static_cast<double>(bytes) / static_cast<double>(unit.factor),
                         unit.name);
    }
  }
  return std::format("{} B", bytes);
}

std::string format_exact_size(std::uint64_t bytes) { return format_exact(bytes, kBinaryUnits); }

std::string format_duration(std::chrono::milliseconds duration) {
  return format_exact(duration.count(), kTimeUnits);
}

}  // namespace shuffled
