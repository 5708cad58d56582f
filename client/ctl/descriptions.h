// The daemon's answers as text for people, where more than one command shows them.
#pragma once

#include <string>

#include "shuffled/v1/node.pb.h"

namespace shuffled::ctl {

std::string describe_apps(const google::protobuf::RepeatedPtrField<v1::AppInfo>& apps);
std::uint64_t size_of(const v1::AppInfo& app);
std::string state_of(const v1::Peer& peer);

}  // namespace shuffled::ctl
