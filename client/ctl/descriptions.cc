#include "client/ctl/descriptions.h"

#include "client/ctl/table.h"
#include "common/text.h"

namespace shuffled::ctl {
namespace {

std::string owner_of(const v1::AppInfo& app) {
  return app.has_owner_uid() ? user_name(app.owner_uid()) : "(secret)";
}

std::string expiry_of(const v1::AppInfo& app) {
  if (app.attached() > 0) return "in use";
  if (app.idle_timeout_seconds() == 0) return "never";
  return "in " + format_age(app.idle_timeout_seconds() -
                            std::min(app.idle_seconds(), app.idle_timeout_seconds()));
}

}  // namespace

std::string describe_apps(const google::protobuf::RepeatedPtrField<v1::AppInfo>& apps) {
  std::vector<Row> rows{{"APP", "OWNER", "ID", "SHUFFLES", "OUTPUTS", "SIZE", "EXPIRES"}};
  for (const v1::AppInfo& app : apps) {
    std::uint64_t outputs = 0;
    for (const v1::ShuffleInfo& shuffle : app.shuffles()) outputs += shuffle.outputs();
    rows.push_back({app.name(), owner_of(app), app.id(), std::to_string(app.shuffles_size()),
                    std::to_string(outputs), format_size(size_of(app)), expiry_of(app)});
  }
  return format_table(std::move(rows));
}

std::uint64_t size_of(const v1::AppInfo& app) {
  std::uint64_t bytes = 0;
  for (const v1::ShuffleInfo& shuffle : app.shuffles()) bytes += shuffle.bytes();
  return bytes;
}

std::string state_of(const v1::Peer& peer) {
  if (peer.connections() > 0) {
    return peer.rdma_problem().empty() ? "connected"
                                       : "connected; no RDMA on " + peer.rdma_problem();
  }
  return peer.last_error().empty() ? "idle" : "down: " + peer.last_error();
}

}  // namespace shuffled::ctl
