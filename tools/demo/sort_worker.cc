// One task of the demo's distributed sort, and an example of the C++ client.
//
//   sort_worker map    SOCKET MAP_ID    INPUT SPLITTERS
//   sort_worker reduce SOCKET PARTITION OUTPUT ADDRESS...    (the address of each map, in order)
//
// So that the shuffle can be timed alone, a task prints a line before and after it, and each time
// waits for a line on standard input.
#include <algorithm>
#include <fstream>
#include <iostream>
#include <limits>
#include <ranges>

#include "client/cpp/client.h"

namespace shuffled {
namespace {

constexpr ShuffleId kShuffle{0};
constexpr std::size_t kAnySize = std::numeric_limits<std::size_t>::max();

void meet_the_others() {
  std::cout << "here\n" << std::flush;
  std::string go;
  std::getline(std::cin, go);
}

// Every line of `text` ends with a newline.
std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  for (const auto line : std::views::split(text, '\n')) lines.emplace_back(line);
  if (!lines.empty()) lines.pop_back();
  return lines;
}

Status run_map(const client::Client& client, MapId map, const std::string& input,
               const std::string& splitter_file) {
  const auto text = read_file(input, kAnySize);
  SHUFFLED_TRY(text);
  const auto splitter_text = read_file(splitter_file, kAnySize);
  SHUFFLED_TRY(splitter_text);
  const std::vector<std::string_view> splitters = lines_of(*splitter_text);
  std::vector<std::string> blocks(splitters.size() + 1);
  for (const std::string_view line : lines_of(*text)) {
    blocks[std::ranges::upper_bound(splitters, line) - splitters.begin()].append(line).push_back(
        '\n');
  }

  meet_the_others();
  const auto publisher = client.publish({"demo"}, kShuffle, map, blocks.size());
  SHUFFLED_TRY(publisher);
  for (std::uint32_t partition = 0; partition < blocks.size(); ++partition) {
    SHUFFLED_TRY((*publisher)->write(partition, bytes_of(blocks[partition])));
  }
  SHUFFLED_TRY((*publisher)->commit());
  meet_the_others();
  return {};
}

Status run_reduce(const client::Client& client, std::uint32_t partition, const std::string& output,
                  std::span<const std::string> addresses) {
  std::vector<Output> outputs;
  for (const std::string& address : addresses) {
    outputs.emplace_back(Location{address}, MapId{outputs.size()});
  }

  meet_the_others();
  const auto fetcher = client.fetch(
      {{"demo"}, kShuffle, PartitionRange::only(partition), client::sources_of(outputs)});
  SHUFFLED_TRY(fetcher);
  std::string text;
  for (;;) {
    const auto chunk = (*fetcher)->next();
    SHUFFLED_TRY(chunk);
    if (*chunk == nullptr) break;
    text += text_of((*chunk)->data);
  }
  meet_the_others();

  std::vector<std::string_view> lines = lines_of(text);
  std::ranges::sort(lines);
  std::ofstream file(output, std::ios::binary);
  for (const std::string_view line : lines) file << line << '\n';
  if (!file.flush()) return fail(Code::kInternal, "cannot write {}", output);
  return {};
}

Status run(std::span<const std::string> words) {
  if (words.size() < 6) return fail(Code::kInvalidArgument, "this program is run by ./dev demo");
  const auto client = client::Client::connect({.socket = words[2]});
  SHUFFLED_TRY(client);
  const std::uint64_t task = std::strtoull(words[3].c_str(), nullptr, 10);
  return words[1] == "map" ? run_map(*client, MapId{task}, words[4], words[5])
                           : run_reduce(*client, task, words[4], words.subspan(5));
}

}  // namespace
}  // namespace shuffled

int main(int count, char** words) {
  const shuffled::Status outcome = shuffled::run(std::vector<std::string>(words, words + count));
  if (!outcome) std::cerr << "sort_worker: " << outcome.error().message << '\n';
  return outcome ? 0 : 1;
}
