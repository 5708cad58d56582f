#pragma once

#include <string>

#include "common/error.h"
#include "proto/json.h"

namespace shuffled::ctl {

using Json = OrderedJson;

std::string json_text(const google::protobuf::Message& message);
std::string json_text(const Error& error);
std::string json_text(const Json& json);

}  // namespace shuffled::ctl
