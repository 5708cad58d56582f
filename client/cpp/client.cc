#include "client/cpp/client.h"

#include <algorithm>
#include <limits>
#include <map>

#include "client/cpp/streams.h"
#include "client/cpp/unary.h"
#include "proto/convert.h"
#include "shuffled/v1/node.pb.h"

namespace shuffled::client {
namespace {

template <typename Request>
void add_locations(Request& request, std::span<const Location> locations) {
  for (const Location& location : locations) {
    *request.add_locations() = shuffled::to_proto(location);
  }
}

template <typename Response>
std::vector<Error> failures_in(const Response& response) {
  std::vector<Error> failures;
  for (const v1::Error& failure : response.failures()) failures.push_back(from_proto(failure));
  return failures;
}

Result<Removal> send_removal(Connector& connector, v1::RemoveRequest request,
                             std::optional<ShuffleId> shuffle,
                             std::span<const Location> locations) {
  if (shuffle) request.set_shuffle_id(shuffle->value());
  add_locations(request, locations);
  request.set_retry_for_ms(milliseconds_in(connector.options().retry_for));
  const auto response = unary<v1::RemoveResponse>(connector, "ShuffleService/Remove", request);
  SHUFFLED_TRY(response);
  return Removal{response->outputs_removed(), response->bytes_removed(), failures_in(*response)};
}

}  // namespace

std::vector<Source> sources_of(std::span<const Output> outputs) {
  std::vector<Source> sources;
  std::map<Location, std::size_t> places;
  for (const Output& output : outputs) {
    const auto [place, is_new] = places.try_emplace(output.location, sources.size());
    if (is_new) sources.emplace_back(output.location);
    sources[place->second].maps.push_back(output.map_id);
    sources[place->second].commit_ids.push_back(output.commit_id);
  }
  return sources;
}

Result<Client> Client::connect(Options options) {
  auto connector = std::make_shared<Connector>(std::move(options));
  SHUFFLED_TRY(connector->channel());
  return Client(std::move(connector));
}

Result<std::unique_ptr<Publisher>> Client::publish(const App& app, ShuffleId shuffle, MapId map,
                                                   std::uint32_t partition_count) const {
  v1::PublishRequest::Begin begin;
  *begin.mutable_app() = to_proto(app);
  begin.set_shuffle_id(shuffle.value());
  begin.set_map_id(map.value());
  begin.set_partition_count(partition_count);
  return start_publish(connector_, std::move(begin));
}

Result<std::unique_ptr<Fetcher>> Client::fetch(FetchRequest request) const {
  return start_fetch_of_any_length(connector_, std::move(request));
}

Result<Removal> Client::remove(const App& app, std::optional<ShuffleId> shuffle,
                               std::span<const Location> locations) const {
  v1::RemoveRequest request;
  *request.mutable_app() = to_proto(app);
  return send_removal(*connector_, std::move(request), shuffle, locations);
}

Result<Removal> Client::remove_by_id(const std::string& app_id, std::optional<ShuffleId> shuffle,
                                     std::span<const Location> locations) const {
  v1::RemoveRequest request;
  request.set_app_id(app_id);
  return send_removal(*connector_, std::move(request), shuffle, locations);
}

Result<std::unique_ptr<Attachment>> Client::attach(const App& app,
                                                   std::chrono::seconds idle_timeout) const {
  v1::AttachAppRequest request;
  *request.mutable_app() = to_proto(app);
  request.set_idle_timeout_seconds(
      std::clamp<std::int64_t>(idle_timeout.count(), 0, std::numeric_limits<std::uint32_t>::max()));
  return start_attachment(connector_, std::move(request));
}

Result<std::vector<Error>> Client::renew(const App& app,
                                         std::span<const Location> locations) const {
  v1::RenewAppRequest request;
  *request.mutable_app() = to_proto(app);
  add_locations(request, locations);
  request.set_retry_for_ms(milliseconds_in(connector_->options().retry_for));
  return unary<v1::RenewAppResponse>(*connector_, "ShuffleService/RenewApp", request)
      .transform(failures_in<v1::RenewAppResponse>);
}

Result<v1::GetStatusResponse> Client::status() const {
  return unary<v1::GetStatusResponse>(*connector_, "NodeService/GetStatus", v1::GetStatusRequest());
}

Result<v1::ListPeersResponse> Client::peers() const {
  return unary<v1::ListPeersResponse>(*connector_, "NodeService/ListPeers", v1::ListPeersRequest());
}

Result<v1::ListAppsResponse> Client::apps(const std::string& secret) const {
  v1::ListAppsRequest request;
  request.set_secret(secret);
  return unary<v1::ListAppsResponse>(*connector_, "ShuffleService/ListApps", request);
}

Result<v1::SetDrainingResponse> Client::set_draining(std::optional<bool> draining) const {
  v1::SetDrainingRequest request;
  if (draining) request.set_draining(*draining);
  return unary<v1::SetDrainingResponse>(*connector_, "NodeService/SetDraining", request);
}

Result<v1::DiagnoseResponse> Client::diagnose(const std::string& peer) const {
  v1::DiagnoseRequest request;
  request.set_peer(peer);
  return unary<v1::DiagnoseResponse>(*connector_, "NodeService/Diagnose", request);
}

}  // namespace shuffled::client
