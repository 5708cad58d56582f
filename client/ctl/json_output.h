#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "common/error.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace shuffled::ctl {

using Json = nlohmann::ordered_json;

// The fields under their .proto names, with numbers as numbers, and null for what is unset.
// Protobuf's own JSON would quote every 64-bit number.
std::string json_text(const google::protobuf::Message& message);
std::string json_text(const Error& error);
std::string json_text(const Json& json);

}  // namespace shuffled::ctl
