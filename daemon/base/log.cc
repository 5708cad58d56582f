#include "daemon/base/log.h"

#include <spdlog/details/null_mutex.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/clock.h"
#include "common/text.h"
#include "common/threads.h"
#include "daemon/base/log_writer.h"

namespace shuffled::log {
namespace {

constexpr const char* kTextPattern = "%Y-%m-%dT%H:%M:%S.%eZ %l %v";
constexpr const char* kJsonPattern =
    R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%v})";

std::atomic<Format> format_in_use = Format::kText;

class Sink : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    {
      // Not held while the line is written, since the writer logs too.
      const Lock lock(formatting_);
      formatter_->format(message, line);
    }
    write_line({line.data(), line.size()});
  }
  void flush_() override {}

  // Guards the base class's formatter.
  Mutex formatting_;
};

// Never destroyed, since threads may log while the process exits.
spdlog::logger& logger() {
  static spdlog::logger& instance = [] -> spdlog::logger& {
    auto* made = new spdlog::logger("shuffled", std::make_shared<Sink>());
    made->set_pattern(kTextPattern, spdlog::pattern_time_type::utc);
    return *made;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err};
  return kLevels[std::to_underlying(level)];
}

// The variable is inherited, so it is compared with where standard error really goes.
bool goes_to_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat status{};
  return stream != nullptr && ::fstat(STDERR_FILENO, &status) == 0 &&
         std::format("{}:{}", status.st_dev, status.st_ino) == stream;
}

}  // namespace

void set_level(Level level) { logger().set_level(to_spdlog(level)); }

void set_format(Format format) {
  if (format == Format::kAuto) format = goes_to_journal() ? Format::kJournal : Format::kText;
  const char* pattern = format == Format::kText   ? kTextPattern
                        : format == Format::kJson ? kJsonPattern
                                                  : "%v";
  logger().set_pattern(pattern, spdlog::pattern_time_type::utc);
  format_in_use = format;
}

void write(Level level, std::string_view message) {
  constexpr std::array kSyslogPriorities{"<7>", "<6>", "<4>", "<3>"};
  if (!logger().should_log(to_spdlog(level))) return;
  std::string line = printable(message);
  if (format_in_use == Format::kJson) line = nlohmann::json(line).dump();
  if (format_in_use == Format::kJournal)
    line.insert(0, kSyslogPriorities[std::to_underlying(level)]);
  logger().log(to_spdlog(level), spdlog::string_view_t(line));
}

void failure(std::string_view message) {
  constexpr int kMostInPeriod = 200;
  constexpr std::chrono::seconds kPeriod{10};
  static struct {
    Mutex mutex;
    Deadline end SHUFFLED_GUARDED_BY(mutex);
    int count SHUFFLED_GUARDED_BY(mutex) = 0;
  } period;
  const Lock lock(period.mutex);
  if (const auto now = Clock::now(); now >= period.end) {
    period.end = now + kPeriod;
    period.count = 0;
  }
  if (period.count < kMostInPeriod) write(Level::kWarning, message);
  if (period.count == kMostInPeriod) {
    warning("further failed requests are not logged for up to {}", kPeriod);
  }
  if (period.count <= kMostInPeriod) ++period.count;
}

}  // namespace shuffled::log
