#include "daemon/transport/rdma_ports.h"

#include <algorithm>

#include "common/posix.h"
#include "daemon/transport/subnets.h"

namespace shuffled {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> entries_of(const fs::path& directory) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error); entry != end(entry);
       entry.increment(error)) {
    entries.push_back(*entry);
  }
  std::ranges::sort(entries);
  return entries;
}

std::string first_line(const fs::path& path) {
  const std::string text = read_file(path).value_or("");
  return text.substr(0, text.find('\n'));
}

int number_in(const std::string& text) {
  return static_cast<int>(std::strtol(text.c_str(), nullptr, 0));
}

std::vector<RdmaPort::Use> roce_uses(const fs::path& port) {
  std::vector<RdmaPort::Use> uses;
  for (const fs::path& entry : entries_of(port / "gid_attrs/ndevs")) {
    const std::string interface = first_line(entry);
    if (interface.empty()) continue;
    const std::string index = entry.filename();
    boost::system::error_code ignored;
    const auto ip = boost::asio::ip::make_address(first_line(port / "gids" / index), ignored);
    const bool is_v2 = first_line(port / "gid_attrs/types" / index) == "RoCE v2";
    uses.emplace(is_v2 ? uses.begin() : uses.end(), interface, unmapped(ip).to_string(),
                 number_in(index));
  }
  return uses;
}

std::string digits_in(const fs::path& path) {
  std::string text = first_line(path);
  std::erase(text, ':');
  return text;
}

// An IPoIB interface's hardware address has 20 bytes, and ends with its port's GUID. Bytes 8 and 9
// of its broadcast address are its partition key, whose top bit only says if it is a full member.
std::vector<RdmaPort::Use> infiniband_uses(const fs::path& port, const fs::path& sysfs) {
  const std::string gid = digits_in(port / "gids/0");
  std::vector<RdmaPort::Use> uses;
  for (const fs::path& net : entries_of(sysfs / "class/net")) {
    const std::string address = digits_in(net / "address");
    if (address.size() != 40 || !gid.ends_with(address.substr(24))) continue;
    const std::string broadcast = digits_in(net / "broadcast");
    if (broadcast.size() != 40) continue;
    uses.emplace_back(net.filename(), "", number_in("0x" + broadcast.substr(16, 4)) & 0x7fff);
  }
  return uses;
}

RdmaPort read_port(const fs::path& device, const fs::path& port, const fs::path& sysfs) {
  // Such as "4: ACTIVE".
  const std::string state = first_line(port / "state");
  RdmaPort found{std::format("{}:{}", device.filename().string(), port.filename().string()),
                 state.substr(state.find(' ') + 1)};
  for (const fs::path& verbs : entries_of(sysfs / "class/infiniband_verbs")) {
    if (first_line(verbs / "ibdev") == device.filename()) found.verbs_file = verbs.filename();
  }
  std::error_code missing;
  if (fs::read_symlink(device / "device/driver", missing).filename() == "efa") {
    found.fabric = RdmaPort::Fabric::kEfa;
  } else if (first_line(port / "link_layer") != "Ethernet") {
    found.fabric = RdmaPort::Fabric::kInfiniBand;
  }
  return found;
}

}  // namespace

std::vector<RdmaPort> all_rdma_ports(bool with_uses, const fs::path& sysfs) {
  std::vector<RdmaPort> ports;
  for (const fs::path& device : entries_of(sysfs / "class/infiniband")) {
    for (const fs::path& port : entries_of(device / "ports")) {
      RdmaPort& found = ports.emplace_back(read_port(device, port, sysfs));
      if (!with_uses || !found.is_active()) continue;
      found.uses =
          found.fabric == RdmaPort::Fabric::kRoce ? roce_uses(port) : infiniband_uses(port, sysfs);
    }
  }
  return ports;
}

}  // namespace shuffled
