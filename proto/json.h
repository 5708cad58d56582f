#pragma once

#include <nlohmann/json_fwd.hpp>

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace shuffled {

using OrderedJson = nlohmann::ordered_json;

// The fields under their .proto names, with numbers as numbers, and null for what is unset.
// Protobuf's own JSON would quote every 64-bit number.
OrderedJson to_json(const google::protobuf::Message& message);

}  // namespace shuffled
