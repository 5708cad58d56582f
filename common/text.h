// Turning values into text for people, and back.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/error.h"
#include "common/types.h"

namespace shuffled {

// Escapes control characters and invalid UTF-8 as \xNN, so that a user's text cannot forge a log
// line or drive a terminal.
std::string printable(std::string_view text);

bool is_utf8(std::string_view text);

std::string to_hex(Bytes bytes);

// "4096", "4g", "4GiB", "512 MB", "1.5g". A bare letter and the "iB" forms are powers of 1,024, as
// in the JVM and Spark. "kB", "MB", "GB" and "TB" are powers of 1,000. Case is ignored.
Result<std::uint64_t> parse_size(std::string_view text);

// "250ms", "30s", "30 min", "2 hours", "1h30m". A bare number is seconds. Case is ignored.
Result<std::chrono::milliseconds> parse_duration(std::string_view text);

// Rounded: "1.5 GiB".
std::string format_size(std::uint64_t bytes);

// In the largest unit that loses nothing, so that the parsers read them back: "1536MiB", "90s".
std::string format_exact_size(std::uint64_t bytes);
std::string format_duration(std::chrono::milliseconds duration);

}  // namespace shuffled
