#include "client/ctl/json_output.h"

#include <nlohmann/json.hpp>

#include "proto/convert.h"

namespace shuffled::ctl {

std::string json_text(const google::protobuf::Message& message) {
  return json_text(to_json(message));
}

std::string json_text(const Error& error) {
  return json_text(Json{{"error", to_json(to_proto(error))}});
}

std::string json_text(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace shuffled::ctl
