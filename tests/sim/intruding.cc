#include "tests/sim/client.h"
#include "tests/sim/jobs.h"

namespace shuffled::sim {
namespace {

// Small enough to be valid now and then, or at the edge of its type.
std::uint64_t odd_number() {
  return dice().one_in(4) ? UINT64_MAX >> dice().below(64) : dice().below(4);
}

v1::PublishRequest odd_publish(const Client& client, bool is_first) {
  v1::PublishRequest request;
  if (is_first != dice().one_in(8)) {
    v1::PublishRequest::Begin& begin = *request.mutable_begin();
    *begin.mutable_app() = intruder().app();
    begin.set_shuffle_id(dice().below(2));
    begin.set_map_id(odd_number());
    begin.set_partition_count(odd_number());
    begin.set_window_id(dice().one_in(8) ? odd_number() : client.window_id);
  }
  v1::PublishRequest::Append& append = *request.mutable_append();
  for (std::uint64_t count = dice().below(3); count > 0; --count) {
    append.add_partitions(odd_number());
    if (!dice().one_in(8)) append.add_lengths(odd_number());
    if (dice().one_in(8)) append.add_checksums(odd_number());
  }
  dice().one_in(2) ? append.set_data(std::string(dice().below(4), 'x'))
                   : append.set_region_offset(odd_number());
  if (dice().one_in(3)) {
    request.mutable_commit()->set_token(std::string(dice().between(15, 17), 't'));
    request.mutable_commit()->set_size(odd_number());
  }
  return request;
}

v1::FetchRequest odd_fetch(Cluster& cluster, const Client& client, bool is_first) {
  v1::FetchRequest request;
  if (dice().one_in(3)) request.add_released_offsets(odd_number());
  if (is_first == dice().one_in(8)) return request;
  v1::FetchRequest::Start& start = *request.mutable_start();
  *start.mutable_app() = intruder().app();
  start.set_shuffle_id(dice().below(2));
  start.set_partition_begin(dice().one_in(2) ? 0 : odd_number());
  start.set_partition_end(odd_number());
  start.set_window_id(dice().one_in(8) ? odd_number() : client.window_id);
  if (dice().one_in(2)) {
    *start.mutable_resume_at() =
        to_proto(Cursor{static_cast<std::uint32_t>(odd_number()),
                        static_cast<std::uint32_t>(odd_number()), odd_number()});
  }
  for (std::uint64_t count = dice().below(3); count > 0; --count) {
    v1::FetchRequest::Source& source = *start.add_sources();
    const std::array<std::string, 4> addresses{"", ":", "192.0.2.99", cluster.any_machine().ip};
    source.mutable_location()->set_address(dice().pick(addresses));
    source.mutable_location()->set_generation(odd_number());
    for (std::uint64_t maps = dice().below(3); maps > 0; --maps) source.add_map_ids(odd_number());
    if (dice().one_in(8)) source.add_commit_ids(odd_number());
  }
  return request;
}

}  // namespace

void intrude(Cluster& cluster, const Attempt& victim) {
  Client client(cluster, cluster.any_machine(), intruder().uid);
  v1::App app = intruder().app();
  if (dice().one_in(2)) app.set_secret("a guess");

  v1::FetchRequest request;
  v1::FetchRequest::Start& start = *request.mutable_start();
  *start.mutable_app() = app;
  start.set_shuffle_id(victim.shuffle.id);
  start.set_partition_end(victim.shuffle.partition_count);
  v1::FetchRequest::Source& source = *start.add_sources();
  *source.mutable_location() = to_proto(victim.output->location);
  source.add_map_ids(victim.map_id);
  source.add_commit_ids(victim.output->commit_id);
  const auto call = client.stream(calls::fetch);
  call->send(request);
  v1::FetchResponse response;
  require(!client.receive(*call, response), "another user has read {}", victim.describe());

  // If it takes the output, a later fetch finds that out.
  v1::RemoveRequest removal;
  *removal.add_locations() = source.location();
  if (dice().one_in(2)) {
    removal.set_app_id(victim.shuffle.tenant.id());
  } else {
    *removal.mutable_app() = app;
  }
  Front& front = client.machine.front;
  std::ignore = front.ask(client.caller, calls::remove, removal, kNever);

  const auto listed = front.ask(client.caller, calls::list_apps, v1::ListAppsRequest(), kNever);
  for (const v1::AppInfo& seen : listed.value_or(v1::ListAppsResponse()).apps()) {
    require(seen.id() == intruder().id(), "another user sees app {}", seen.id());
  }
  ++cluster.counts["intrusion"];
}

// Any answer will do, as long as the daemon goes on and keeps nothing.
void send_nonsense(Cluster& cluster) {
  Client client(cluster, cluster.any_machine(), intruder().uid);
  const bool publishes = dice().one_in(2);
  const auto call = client.stream(publishes ? calls::publish : calls::fetch);
  for (std::uint64_t sent = 0, count = dice().below(4); sent < count; ++sent) {
    publishes ? call->send(odd_publish(client, sent == 0))
              : call->send(odd_fetch(cluster, client, sent == 0));
    scheduler->sleep(dice().spread(10us, 100ms));
  }
  if (dice().one_in(2)) call->half_close();
  scheduler->sleep(dice().spread(10us, 1s));
  ++cluster.counts["nonsense"];
}

}  // namespace shuffled::sim
