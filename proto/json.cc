#include "proto/json.h"

#include <google/protobuf/message.h>

#include <map>
#include <nlohmann/json.hpp>

#include "common/error.h"

namespace shuffled {
namespace {

using Json = OrderedJson;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// `index` is ignored unless the field is repeated.
Json value_of(const Message& message, const FieldDescriptor* field, int index) {
  const auto& from = *message.GetReflection();
  const bool many = field->is_repeated();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_UINT32:
      return many ? from.GetRepeatedUInt32(message, field, index) : from.GetUInt32(message, field);
    case FieldDescriptor::CPPTYPE_UINT64:
      return many ? from.GetRepeatedUInt64(message, field, index) : from.GetUInt64(message, field);
    case FieldDescriptor::CPPTYPE_BOOL:
      return many ? from.GetRepeatedBool(message, field, index) : from.GetBool(message, field);
    case FieldDescriptor::CPPTYPE_STRING:
      return many ? from.GetRepeatedString(message, field, index) : from.GetString(message, field);
    case FieldDescriptor::CPPTYPE_ENUM:
      return (many ? from.GetRepeatedEnum(message, field, index) : from.GetEnum(message, field))
          ->name();
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return to_json(many ? from.GetRepeatedMessage(message, field, index)
                          : from.GetMessage(message, field));
    default:
      check_failed("the API has a field of a type that is not printed");
  }
}

Json map_of(const Message& message, const FieldDescriptor* field) {
  std::map<std::string, Json> sorted;
  for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
    const Json entry = value_of(message, field, i);
    sorted[entry["key"]] = entry["value"];
  }
  return sorted;
}

}  // namespace

Json to_json(const Message& message) {
  Json json = Json::object();
  for (int number = 0; number < message.GetDescriptor()->field_count(); ++number) {
    const FieldDescriptor* field = message.GetDescriptor()->field(number);
    Json& value = json[field->name()];
    if (field->is_map()) {
      value = map_of(message, field);
    } else if (field->is_repeated()) {
      value = Json::array();
      for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
        value.push_back(value_of(message, field, i));
      }
    } else if (!field->has_presence() || message.GetReflection()->HasField(message, field)) {
      value = value_of(message, field, 0);
    }
  }
  return json;
}

}  // namespace shuffled
