#include "tests/sim/faults.h"

#include <fcntl.h>
#include <unistd.h>

#include "tests/sim/system_calls.h"

namespace shuffled::sim {
namespace {

Disk& any_disk(Machine& machine) {
  return dice().one_in(6) ? machine.run_disk : dice().pick(machine.data_disks);
}

// Records are a small part of a file, so they get more than their share.
void damage(const std::string& path) {
  const Descriptor file = open_file(path, O_RDWR).value();
  const std::uint64_t size = ::lseek(file.get(), 0, SEEK_END);
  if (size == 0) return;
  const std::uint64_t near = dice().below(std::min<std::uint64_t>(size, kKiB));
  const auto at =
      static_cast<off_t>(dice().pick(std::array{near, size - 1 - near, dice().below(size)}));
  if (dice().one_in(4)) return SHUFFLED_CHECK(::ftruncate(file.get(), at) == 0);
  std::byte byte{};
  SHUFFLED_CHECK(::pread(file.get(), &byte, 1, at) == 1);
  byte ^= std::byte{1} << dice().below(8);
  SHUFFLED_CHECK(write_at(file, {&byte, 1}, at));
}

}  // namespace

Faults::Faults(Cluster& cluster) : cluster_(cluster), longest_(dice().spread(2s, 16s)) {
  static constexpr std::array<Kind, 17> kAll{{
      {"link delayed", &Faults::delay_link, 4},
      {"connection cut", &Faults::cut_connection, 8},
      {"partition one way", &Faults::partition_one_way, 4},
      {"partition", &Faults::partition, 4},
      {"bulk garbled", &Faults::garble_bulk, 2},
      {"disk slow", &Faults::slow_disk, 3},
      {"disk full", &Faults::fill_disk, 3, true},
      {"disk failing", &Faults::fail_disk, 3, true},
      {"disk hung", &Faults::hang_disk, 4, true},
      {"file corrupted", &Faults::corrupt_file, 2, true},
      {"disk wiped", &Faults::wipe_disk, 1, true},
      {"daemon killed", &Faults::kill, 4},
      {"daemon stopped", &Faults::stop, 2},
      {"daemon frozen", &Faults::freeze, 4},
      {"reboot", &Faults::reboot, 1, true},
      {"power cut", &Faults::cut_power, 1, true},
      {"clock set", &Faults::set_clock, 1},
  }};
  while (kinds_.empty()) {
    for (const Kind& kind : kAll) {
      if (dice().one_in(2)) kinds_.insert(kinds_.end(), kind.weight, kind);
    }
  }
}

void Faults::strike_until(Time end) {
  for (const Time pause = dice().spread(200ms, 4s); now() < end;) {
    scheduler->sleep(dice().spread(pause / 16, pause));
    if (dice().one_in(16)) {
      Machine& machine = cluster_.any_machine();
      for (Disk& disk : machine.data_disks) disk.write_back();
    }
    const Kind& kind = dice().pick(kinds_);
    Machine& machine = cluster_.any_machine();
    if (dice().one_in(2)) {
      strike(kind, machine);
      continue;
    }
    // Between two calls to a disk, which a time picked at random would seldom hit.
    Disk& disk = any_disk(machine);
    disk.on_access = [this, &kind, &machine, &disk,
                      calls = std::make_shared<int>(dice().below(12))] {
      if ((*calls)-- > 0) return;
      disk.on_access = nullptr;
      scheduler->at(now(), [this, &kind, &machine] { strike(kind, machine); });
    };
  }
  for (Machine& machine : cluster_.machines) {
    machine.run_disk.on_access = nullptr;
    for (Disk& disk : machine.data_disks) disk.on_access = nullptr;
  }
  scheduler->sleep(1ms);
  scheduler->park(last_ends_);
}

void Faults::strike(const Kind& kind, Machine& machine) {
  if (!(this->*kind.strike)(machine)) return;
  if (kind.reaches_disks)
    machine.troubled_until = std::max({machine.troubled_until, last_ends_, now()});
  trace("FAULT at {}: {}", machine.name, kind.name);
  ++cluster_.counts[std::format("fault: {}", kind.name)];
}

void Faults::for_a_while(std::function<void()> mend) {
  const Time end = now() + dice().spread(longest_ / 64, longest_);
  last_ends_ = std::max(last_ends_, end);
  scheduler->at(end, std::move(mend));
}

Machine& Faults::other_than(const Machine& machine) {
  for (;;) {
    if (Machine& other = cluster_.any_machine(); &other != &machine) return other;
  }
}

bool Faults::delay_link(Machine& machine) {
  Path& path = cluster_.network.path(machine.ip, other_than(machine).ip);
  path.slowest = dice().spread(50ms, 3s);
  for_a_while([&path] { path.slowest = Path().slowest; });
  return true;
}

// As a firewall that forgets it would. Each end finds out in its own time.
bool Faults::cut_connection(Machine& machine) {
  const auto sockets = cluster_.network.open_sockets_at(machine.ip);
  if (sockets.empty()) return false;
  Socket& socket = *dice().pick(sockets);
  socket.arrived.push_front({Packet::Kind::kEnd});
  if (socket.wake) socket.wake();
  return true;
}

bool Faults::partition_one_way(Machine& machine) {
  Path& path = cluster_.network.path(machine.ip, other_than(machine).ip);
  ++path.blocks;
  for_a_while([&path] { --path.blocks; });
  return true;
}

bool Faults::partition(Machine& machine) {
  std::vector<Path*> paths;
  const Machine* only = dice().one_in(2) ? &other_than(machine) : nullptr;
  for (const Machine& other : cluster_.machines) {
    if (only != nullptr && &other != only) continue;
    paths.push_back(&cluster_.network.path(machine.ip, other.ip));
    paths.push_back(&cluster_.network.path(other.ip, machine.ip));
  }
  for (Path* path : paths) ++path->blocks;
  for_a_while([paths] {
    for (Path* path : paths) --path->blocks;
  });
  return true;
}

// It is counted when it hits. TCP's own checksum lets about one damaged packet in 65,536 through.
bool Faults::garble_bulk(Machine& machine) {
  Path& path = cluster_.network.path(machine.ip, other_than(machine).ip);
  path.garble = [this](std::string& bytes) {
    dice().pick(bytes) ^= 1;
    cluster_.model.garbled_until = now();
    trace("FAULT: bulk garbled");
    ++cluster_.counts["fault: bulk garbled"];
  };
  for_a_while([&path] { path.garble = nullptr; });
  return false;
}

bool Faults::slow_disk(Machine& machine) {
  Disk& disk = any_disk(machine);
  disk.slowest = dice().spread(5ms, 100ms);
  for_a_while([&disk] { disk.slowest = Disk::kUsuallySlowest; });
  return true;
}

bool Faults::fill_disk(Machine& machine) {
  Disk& disk = any_disk(machine);
  disk.is_filled_by_others = true;
  for_a_while([&disk] { disk.is_filled_by_others = false; });
  return true;
}

bool Faults::disk_fault(Machine& machine, std::function<void(Disk&, bool)> set) {
  Disk& disk = any_disk(machine);
  trace("at {}", disk.root());
  set(disk, true);
  ++machine.disk_faults;
  for_a_while([&machine, &disk, set] {
    set(disk, false);
    trace("{} is mended", disk.root());
    --machine.disk_faults;
    machine.last_disk_fault_ended = now();
  });
  return true;
}

bool Faults::fail_disk(Machine& machine) {
  return disk_fault(machine, [](Disk& disk, bool is_on) {
    disk.fails_one_in = is_on ? dice().spread(1, 16) : 0;
  });
}

bool Faults::hang_disk(Machine& machine) { return disk_fault(machine, &Disk::set_hung); }

bool Faults::corrupt_file(Machine& machine) {
  const Unsimulated unsimulated;
  Disk& disk = dice().pick(machine.data_disks);
  const bool is_segment = !dice().one_in(8);
  const std::vector<std::string> paths = disk.paths_ending_in(is_segment ? ".seg" : "node.json");
  if (paths.empty()) return false;
  const std::string& path = dice().pick(paths);
  trace("at {}", path);
  cluster_.model.note_damage(machine, path);
  if (dice().one_in(8)) {
    disk.unlinked(path);
    ::unlink(path.c_str());
  } else if (is_segment) {
    damage(path);
  } else {
    std::filesystem::resize_file(path, dice().below(100));
  }
  return true;
}

bool Faults::wipe_disk(Machine& machine) {
  dice().pick(machine.data_disks).wipe();
  cluster_.model.note_wipe(machine);
  machine.last_disk_fault_ended = now();
  return true;
}

bool Faults::kill(Machine& machine) {
  if (machine.daemon() == nullptr) return false;
  machine.kill_daemon();
  return true;
}

bool Faults::stop(Machine& machine) {
  machine.stop_daemon();
  return machine.daemon() != nullptr;
}

bool Faults::freeze(Machine& machine) {
  if (machine.daemon() == nullptr || machine.daemon()->is_frozen) return false;
  machine.freeze(true);
  for_a_while([&machine, frozen = machine.daemon()] {
    if (machine.daemon() == frozen) machine.freeze(false);
  });
  return true;
}

bool Faults::reboot(Machine& machine) {
  if (!stop(machine)) return false;
  machine.after_stop = [this, &machine] { cut_power(machine); };
  return true;
}

bool Faults::cut_power(Machine& machine) {
  if (!machine.is_on()) return false;
  cluster_.model.note_power_cut(machine);
  machine.lose_power();
  return true;
}

bool Faults::set_clock(Machine& machine) {
  machine.set_clock(dice().spread(1s, 1h) * (dice().one_in(2) ? 1 : -1));
  return true;
}

}  // namespace shuffled::sim
