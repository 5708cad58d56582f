// An input is one byte that says whether the cluster has a key, and then frames, each after a byte
// with its length. They go to a real server, and are also tried as replies to a pull.
#include "daemon/fuzz/target.h"
#include "daemon/peer/peer_server.h"
#include "daemon/store/test_store.h"

namespace shuffled::fuzz {
namespace {

using testing::must;

constexpr std::size_t kBatchSize = 128 * kKiB;

struct NoDevice : Registrar {
  Result<std::unique_ptr<Registration>> register_memory(MutableBytes /*memory*/) override {
    return nullptr;
  }
};

struct ScriptedLink : Link {
  void start(Handlers given) override { handlers = std::move(given); }
  Task<Status> send(std::string message, Buffer bulk) override {
    SHUFFLED_CHECK(message.size() <=
                   (bulk.bytes.empty() ? kMaxMessageBytes : kMaxMessageBytesWithBulk));
    wire::Frame reply;
    SHUFFLED_CHECK(reply.ParseFromString(message));
    // No input can hold the proof, which depends on a random challenge.
    SHUFFLED_CHECK(!needs_key || reply.has_hello() || reply.has_error());
    co_return Status();
  }
  void close() override { is_closed = true; }
  Route route() const override { return {}; }

  Handlers handlers;
  bool needs_key = false;
  bool is_closed = false;
};

struct Node : testing::TestStore {
  explicit Node(bool has_key) {
    // OpenSSL must start before these threads, or at exit it would stop before them.
    digest_of("");
    trust.allowed = must(Subnets::parse({"127.0.0.1"}));
    if (has_key) {
      testing::write_file(root / "key", std::string(32, 'k'));
      permissions(root / "key", std::filesystem::perms::owner_read);
      must(trust.keys.load(root / "key"));
    }
    server.start({{"127.0.0.1:1", "node"}, {"127.0.0.1:1"}});
  }

  // A request passes through the loop a few times on each side of the disk.
  void settle() {
    for (int round = 0; round < 2; ++round) {
      for (int turn = 0; turn < 3; ++turn) loops[0].run_and_wait([] {});
      disk.readers.wait_until_idle();
      disk.writers.wait_until_idle();
    }
  }

  Counters counters;
  PeerTable table;
  PeerTrust trust;
  NoDevice device;
  std::unique_ptr<BufferPool> buffers = must(BufferPool::create(kBatchSize, budget, device));
  Loops loops{1};
  DiskThreads disk{1};
  PeerServer server{{loops, disk, *store, *buffers, table, counters, trust}, {}};
};

const Selection& usual_pull() {
  static const Selection selection{{"etl", Uid{1000}}, ShuffleId{3}, {0, 3}, {0, 1}};
  return selection;
}

void try_as_reply(std::string_view bytes) {
  wire::Frame reply;
  if (!reply.ParseFromString(bytes)) return;
  const std::size_t size =
      reply.pulled().data_size() + std::size_t{reply.pulled().piece_count()} * sizeof(PieceRow);
  const auto layout = layout_in(reply, size, usual_pull(), kBatchSize);
  SHUFFLED_CHECK(!layout || (layout->total_size() <= kBatchSize && layout->next.map_index <= 2));
}

std::string script(bool has_key, const std::vector<wire::Frame>& frames) {
  std::string input = raw(has_key);
  for (const wire::Frame& frame : frames) {
    input += raw(static_cast<std::uint8_t>(frame.ByteSizeLong())) + frame.SerializeAsString();
  }
  return input;
}

}  // namespace

std::vector<std::string> seeds() {
  wire::Frame hello = hello_frame({"127.0.0.1:2", "other"});
  hello.mutable_hello()->set_challenge(std::string(kChallengeBytes, 'c'));
  wire::Frame proof;
  proof.mutable_proof()->set_code(std::string(32, 'p'));
  proof.mutable_proof()->set_dialled("127.0.0.1:1");
  wire::Frame renew;
  *renew.mutable_renew()->mutable_app() = to_proto(AppKey{"etl", SecretDigest{}});
  wire::Frame remove;
  *remove.mutable_remove()->mutable_app() = to_proto(usual_pull().app);
  remove.mutable_remove()->set_shuffle_id(4);
  Selection resumed = usual_pull();
  resumed.from = {0, 2, kMaxPieceBytes};
  const wire::Frame pull = pull_frame(usual_pull(), kMiB);
  return {script(false, {hello, pull}), script(false, {hello, pull_frame(resumed, kMiB)}),
          script(false, {hello, renew, remove, ping_frame(false)}),
          script(true, {hello, proof, pull}), script(false, {pulled_frame({10, 1, {1, 2, 0}})})};
}

void try_input(std::string_view input) {
  static std::array<Node, 2> nodes{Node(false), Node(true)};
  const bool has_key = (take<std::uint8_t>(input) & 1) != 0;
  Node& node = nodes.at(has_key ? 1 : 0);
  if (!node.store->registry().find(node.app, node.shuffle)) {
    node.publish(0, {5, 0, 200'000});
    node.publish(1, {0, 70'000, 1});
  }
  const auto link = std::make_shared<ScriptedLink>();
  link->needs_key = has_key;
  Loop& loop = node.loops[0];
  loop.run_and_wait([&] { node.server.accept(loop, link, asio::ip::address_v4::loopback()); });
  while (!input.empty()) {
    const std::size_t size = take<std::uint8_t>(input);
    const std::string frame(input.substr(0, size));
    input.remove_prefix(frame.size());
    try_as_reply(frame);
    loop.run_and_wait([&] {
      if (!link->is_closed) link->handlers.on_message(frame, nullptr);
    });
  }
  node.settle();
  node.server.stop();
}

}  // namespace shuffled::fuzz
