#pragma once

#include <cstdint>
#include <format>
#include <string_view>
#include <utility>

namespace shuffled::log {

enum class Level : std::uint8_t { kDebug, kInfo, kWarning, kError };

// kAuto is kJournal under systemd, and else kText.
enum class Format : std::uint8_t { kAuto, kText, kJournal, kJson };

void set_level(Level level);
// Call it before any thread is started.
void set_format(Format format);

// Writes one line to standard error, with control characters escaped. It never waits long.
void write(Level level, std::string_view message);

// A warning for a request that failed. Since anyone can cause those, a flood of them is cut short.
void failure(std::string_view message);

template <typename... Args>
void debug(std::format_string<Args...> format, Args&&... args) {
  write(Level::kDebug, std::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void info(std::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, std::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(std::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, std::format(format, std::forward<Args>(args)...));
}

}  // namespace shuffled::log
