// Errors are for the world's faults and travel as values. Our own bugs hit SHUFFLED_CHECK.
#pragma once

#include <cstdint>
#include <expected>
#include <format>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>

#include "common/types.h"

namespace shuffled {

// The numbers and meanings are those of v1::ErrorCode.
enum class Code : std::uint8_t {
  kCancelled = 1,
  kUnknown = 2,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kAlreadyExists = 6,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kAborted = 10,
  kOutOfRange = 11,
  kInternal = 13,
  kUnavailable = 14,
  kDataLoss = 15,
};

// The numbers and meanings are those of v1::ErrorScope.
enum class Scope : std::uint8_t { kRequest = 1, kLocalDaemon = 2, kLocation = 3, kOutput = 4 };

struct Error {
  Code code = Code::kUnknown;
  Scope scope = Scope::kLocalDaemon;
  std::string message;
  std::optional<Location> location;
  std::optional<MapId> map_id;
  std::optional<Output> winner;
  // Under which the daemons have logged a failed fetch.
  std::string id;
  // The time for retries was spent in waiting for this, so it is not tried again.
  bool was_waited_out = false;
};

template <typename T>
using Result = std::expected<T, Error>;
using Status = Result<void>;
using Failure = std::unexpected<Error>;

std::string_view name_of(Code code);
std::string_view name_of(Scope scope);

// Blames the request for the codes that only a request can cause, and else the local daemon.
Error make_error(Code code, std::string message);

template <typename... Args>
Failure fail(Code code, std::format_string<Args...> format, Args&&... args) {
  return Failure(make_error(code, std::format(format, std::forward<Args>(args)...)));
}

// "ACTION: strerror(number)", under the code that fits the number.
Failure fail_errno(int number, std::string_view action);

// The same error, with "CONTEXT: " before its message.
Failure fail_in(std::string_view context, Error error);

[[noreturn]] void check_failed(const char* condition,
                               std::source_location where = std::source_location::current());

}  // namespace shuffled

// The prebuilt Abseil forces NDEBUG on every build, which disables assert().
#define SHUFFLED_CHECK(condition) ((condition) ? void() : ::shuffled::check_failed(#condition))

#define SHUFFLED_DETAIL_TRY(leave, expression)                                         \
  do {                                                                                 \
    if (auto&& tried = (expression); !tried) leave ::shuffled::Failure(tried.error()); \
  } while (false)

// Passes a failed Result on to the caller, from a function or from a coroutine.
#define SHUFFLED_TRY(expression) SHUFFLED_DETAIL_TRY(return, expression)
#define SHUFFLED_CO_TRY(expression) SHUFFLED_DETAIL_TRY(co_return, expression)
