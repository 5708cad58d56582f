// Makes the C++ client's calls for the scenarios. ../driver.py has the protocol.
#include <fstream>
#include <iostream>
#include <map>
#include <ranges>
#include <sstream>
#include <thread>

#include "client/cpp/client.h"
#include "common/threads.h"
#include "shuffled/v1/node.pb.h"

namespace shuffled::client {
namespace {

using std::chrono::milliseconds;
using Words = std::span<const std::string>;

constexpr ShuffleId kShuffle{0};

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> words;
  for (const auto word : std::views::split(text, separator))
    words.emplace_back(word.begin(), word.end());
  return words;
}

Output output_in(const std::string& text) {
  const auto fields = split(text, ',');
  return {.location = {fields[0], fields[1], std::stoull(fields[2])},
          .map_id = MapId{std::stoull(fields[3])},
          .commit_id = std::stoull(fields[6])};
}

std::string describe_output(const Output& output) {
  return std::format("{},{},{},{},{},{},{}", output.location.address, output.location.node_id,
                     output.location.generation, output.map_id.value(), output.partition_count,
                     output.size, output.commit_id);
}

std::string describe_error(const Error& error) {
  const auto or_unset = [](const std::string& word) { return word.empty() ? "-" : word; };
  return std::format("error {} {} {} {} {} {} {}", static_cast<int>(error.code),
                     static_cast<int>(error.scope),
                     or_unset(error.location.value_or(Location()).address),
                     error.map_id ? std::to_string(error.map_id->value()) : "-", or_unset(error.id),
                     error.winner ? describe_output(*error.winner) : "-", error.message);
}

Status write_files(Publisher& publisher, Words words) {
  for (; !words.empty(); words = words.subspan(2)) {
    std::ostringstream bytes;
    bytes << std::ifstream(words[1]).rdbuf();
    SHUFFLED_TRY(publisher.write(std::stoul(words[0]), bytes_of(bytes.view())));
  }
  return {};
}

Status read_chunks(Fetcher& fetcher, int count, const std::string& path) {
  std::ofstream file(path);
  for (; count > 0; --count) {
    const auto next = fetcher.next();
    SHUFFLED_TRY(next);
    if (*next == nullptr) break;
    const Chunk& chunk = **next;
    file << chunk.map.value() << ' ' << chunk.partition << ' ' << chunk.ends_block << ' '
         << chunk.data.size() << '\n'
         << text_of(chunk.data);
  }
  return {};
}

FetchRequest fetch_request(const App& app, Words words) {
  const auto partition = [](const std::string& word) {
    return static_cast<std::uint32_t>(std::stoul(word));
  };
  FetchRequest request{app,
                       kShuffle,
                       {partition(words[0]), partition(words[1])},
                       {},
                       milliseconds(std::stol(words[2])),
                       words[4] == "any"};
  std::ifstream listing(words[3]);
  for (std::string line; std::getline(listing, line);) {
    const Output output = output_in(line);
    if (request.sources.empty() || request.sources.back().location != output.location) {
      request.sources.push_back({output.location});
    }
    request.sources.back().maps.push_back(output.map_id);
    request.sources.back().commit_ids.push_back(output.commit_id);
  }
  return request;
}

class Driver {
 public:
  void answer(const std::string& line) {
    const auto words = split(line, ' ');
    const Answer answer = call(words[0], words[1], words[2], Words(words).subspan(3));
    const Lock lock(mutex_);
    std::cout << words[0] << ' ' << (answer ? "ok " + *answer : describe_error(answer.error()))
              << '\n'
              << std::flush;
  }

 private:
  using Answer = Result<std::string>;

  static std::string nothing() { return {}; }

  Answer call(const std::string& name, const std::string& verb, const std::string& target,
              Words words) {
    if (verb == "connect") {
      const std::size_t window = std::stoul(words[0]);
      return keep(name,
                  Client::connect({target, window > 0, window, milliseconds(std::stol(words[1])),
                                   milliseconds(std::stol(words[2]))}));
    }
    const std::shared_ptr<void> handle = find(target, verb == "close");
    if (verb == "close") return nothing();
    if (verb == "write" || verb == "commit") {
      Publisher& publisher = **static_cast<std::unique_ptr<Publisher>*>(handle.get());
      return verb == "write" ? write_files(publisher, words).transform(nothing)
                             : publisher.commit().transform(describe_output);
    }
    if (verb == "read") {
      Fetcher& fetcher = **static_cast<std::unique_ptr<Fetcher>*>(handle.get());
      return read_chunks(fetcher, std::stoi(words[0]), words[1]).transform(nothing);
    }
    const Client& client = *static_cast<Client*>(handle.get());
    if (verb == "status")
      return client.status().transform([](const auto& /*status*/) { return nothing(); });
    if (verb == "acquire") {
      return keep(name, client.acquire({{{words[0], "1"}}, milliseconds(std::stol(words[1]))}));
    }
    return call_for_app(name, verb, client, {words[0]}, words.subspan(1));
  }

  Answer call_for_app(const std::string& name, const std::string& verb, const Client& client,
                      const App& app, Words words) {
    if (verb == "fetch") return keep(name, client.fetch(fetch_request(app, words)));
    if (verb == "attach") {
      return keep(name, client.attach(app, std::chrono::seconds(std::stol(words[0]) / 1000)));
    }
    if (verb == "start" || verb == "publish") {
      const MapId map{std::stoull(words[0])};
      const std::uint32_t count = std::stoul(words[1]);
      if (verb == "start") return keep(name, client.publish(app, kShuffle, map, count));
      const auto content = [&](Publisher& to) { return write_files(to, words.subspan(2)); };
      return client.publish(app, kShuffle, map, count, content).transform(describe_output);
    }
    SHUFFLED_CHECK(verb == "renew" || verb == "remove");
    std::vector<Location> locations;
    for (const std::string& word : words) locations.push_back(output_in(word).location);
    const Result<std::vector<Error>> failures =
        verb == "renew"
            ? client.renew(app, locations)
            : client.remove(app, kShuffle, locations).transform([](const Removal& removal) {
                return removal.failures;
              });
    SHUFFLED_TRY(failures);
    if (!failures->empty()) return Failure(failures->front());
    return nothing();
  }

  template <typename T>
  Answer keep(const std::string& name, Result<T> made) {
    SHUFFLED_TRY(made);
    const Lock lock(mutex_);
    made_[name] = std::make_shared<T>(std::move(*made));
    return nothing();
  }

  std::shared_ptr<void> find(const std::string& name, bool forgets) {
    const Lock lock(mutex_);
    return forgets ? std::exchange(made_[name], nullptr) : made_.at(name);
  }

  // It guards standard output too.
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<void>> made_ SHUFFLED_GUARDED_BY(mutex_);
};

}  // namespace
}  // namespace shuffled::client

int main() {
  shuffled::client::Driver driver;
  for (std::string line; std::getline(std::cin, line);) {
    std::thread([&driver, line] { driver.answer(line); }).detach();
  }
  // Calls may still be running.
  std::_Exit(0);
}
