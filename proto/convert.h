// Conversions between the C++ value types and their messages.
#pragma once

#include <cstddef>

#include "common/error.h"
#include "common/types.h"
#include "shuffled/v1/types.pb.h"

namespace shuffled {

// The gRPC trailer that holds a serialized v1::Error.
inline constexpr const char* kErrorTrailer = "shuffled-error-bin";

// gRPC's default, so that no client has to raise its own limit.
inline constexpr std::size_t kMaxMessageBytes = std::size_t{4} << 20;

v1::Location to_proto(const Location& location);
v1::Output to_proto(const Output& output);
v1::Cursor to_proto(const Cursor& cursor);
v1::Error to_proto(const Error& error);

Location from_proto(const v1::Location& location);
Output from_proto(const v1::Output& output);
Cursor from_proto(const v1::Cursor& cursor);
Error from_proto(const v1::Error& error);

// Code::kUnknown for a number from a newer release.
Code code_from_number(int number);

}  // namespace shuffled
