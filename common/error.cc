#include "common/error.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace shuffled {
namespace {

Code code_for_errno(int number) {
  switch (number) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case ENOMEM:
    case EMFILE:
    case ENFILE:
      return Code::kResourceExhausted;
    case EACCES:
    case EPERM:
      return Code::kPermissionDenied;
    case ENOENT:
      return Code::kNotFound;
    default:
      return Code::kInternal;
  }
}

}  // namespace

std::string_view name_of(Code code) {
  switch (code) {
    case Code::kCancelled:
      return "CANCELLED";
    case Code::kUnknown:
      break;
    case Code::kInvalidArgument:
      return "INVALID_ARGUMENT";
    case Code::kDeadlineExceeded:
      return "DEADLINE_EXCEEDED";
    case Code::kNotFound:
      return "NOT_FOUND";
    case Code::kAlreadyExists:
      return "ALREADY_EXISTS";
    case Code::kPermissionDenied:
      return "PERMISSION_DENIED";
    case Code::kResourceExhausted:
      return "RESOURCE_EXHAUSTED";
    case Code::kFailedPrecondition:
      return "FAILED_PRECONDITION";
    case Code::kAborted:
      return "ABORTED";
    case Code::kOutOfRange:
      return "OUT_OF_RANGE";
    case Code::kInternal:
      return "INTERNAL";
    case Code::kUnavailable:
      return "UNAVAILABLE";
    case Code::kDataLoss:
      return "DATA_LOSS";
  }
  return "UNKNOWN";
}

std::string_view name_of(Scope scope) {
  switch (scope) {
    case Scope::kRequest:
      return "request";
    case Scope::kLocalDaemon:
      break;
    case Scope::kLocation:
      return "location";
    case Scope::kOutput:
      return "output";
  }
  return "local_daemon";
}

Error make_error(Code code, std::string message) {
  const bool request = code == Code::kInvalidArgument || code == Code::kOutOfRange ||
                       code == Code::kAlreadyExists || code == Code::kAborted ||
                       code == Code::kCancelled;
  return {code, request ? Scope::kRequest : Scope::kLocalDaemon, std::move(message)};
}

Failure fail_errno(int number, std::string_view action) {
  return fail(code_for_errno(number), "{}: {}", action, std::generic_category().message(number));
}

Failure fail_in(std::string_view context, Error error) {
  error.message = std::format("{}: {}", context, error.message);
  return Failure(std::move(error));
}

void check_failed(const char* condition, std::source_location where) {
  std::fprintf(stderr, "%s:%u: check failed: %s\n", where.file_name(), where.line(), condition);
  std::abort();
}

}  // namespace shuffled
