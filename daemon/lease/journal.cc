#include "daemon/lease/journal.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <nlohmann/json.hpp>
#include <ranges>

namespace shuffled::lease {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Process, pid, start_ticks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Want, resource, amount)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Claim, resource, device, amount)

namespace {

using nlohmann::json;
using std::chrono::milliseconds;

constexpr std::uint64_t kVersion = 1;
// Rewriting costs a rename, which some file systems follow with a write to disk.
constexpr std::size_t kSpareRecords = 4096;

std::string line_of(const json& record) {
  return record.dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
}

std::string grant_line(const Lease& lease) {
  const auto since = std::chrono::duration_cast<milliseconds>(lease.since.time_since_epoch());
  return line_of({{"grant", lease.id},
                  {"uid", lease.owner},
                  {"token", lease.token},
                  {"label", lease.label},
                  {"wants", lease.wants},
                  {"claims", lease.claims},
                  {"process", lease.process ? json(*lease.process) : json()},
                  {"ttl_ms", lease.ttl.count()},
                  {"since_ms", since.count()}});
}

Lease lease_in(const json& record) {
  const json& process = record.at("process");
  return {.id = record.at("grant"),
          .owner = record.at("uid"),
          .token = record.at("token"),
          .label = record.at("label"),
          .wants = record.at("wants"),
          .process = process.is_null() ? std::nullopt : std::optional(process.get<Process>()),
          .ttl = milliseconds(record.at("ttl_ms").get<std::int64_t>()),
          .since = Clock::time_point(milliseconds(record.at("since_ms").get<std::int64_t>())),
          .claims = record.at("claims")};
}

bool predates_boot(const std::filesystem::path& path) {
  struct stat file{};
  struct sysinfo machine{};
  return ::stat(path.c_str(), &file) == 0 && ::sysinfo(&machine) == 0 &&
         file.st_mtime < ::time(nullptr) - machine.uptime;
}

}  // namespace

Result<std::vector<Lease>> Journal::load() const {
  std::vector<Lease> leases;
  const auto text = read_file(path_, 256 * kMiB, O_NOFOLLOW);
  if (!text && text.error().code == Code::kNotFound) return leases;
  SHUFFLED_TRY(text);
  // A last line with no end was cut short, so it was never acknowledged.
  const std::string_view whole(text->data(), text->rfind('\n') + 1);
  std::size_t number = 1;
  try {
    const json header = json::parse(whole.substr(0, whole.find('\n')));
    if (header.at("boot_id") != boot_id_) return leases;
    if (const std::uint64_t version = header.at("format"); version > kVersion) {
      return fail(Code::kFailedPrecondition,
                  "{} has format version {}, and this release reads up to {}; run a newer shuffled",
                  path_.string(), version, kVersion);
    }
    for (const auto line : std::views::split(whole, '\n') | std::views::drop(1)) {
      ++number;
      if (line.empty()) continue;
      const json record = json::parse(line.begin(), line.end());
      if (record.contains("release")) {
        const std::string id = record["release"];
        std::erase_if(leases, [&](const Lease& lease) { return lease.id == id; });
      } else {
        leases.push_back(lease_in(record));
      }
    }
  } catch (const json::exception&) {
    if (predates_boot(path_)) return std::vector<Lease>();
    return fail(Code::kDataLoss,
                "line {} of {} is damaged, so it is not known which devices are in use; remove the "
                "file once no process holds a lease",
                number, path_.string());
  }
  return leases;
}

Status Journal::rewrite(const std::list<Lease>& held) {
  file_ = {};
  std::string text = line_of({{"format", kVersion}, {"boot_id", boot_id_}});
  for (const Lease& lease : held) text += grant_line(lease);
  const std::filesystem::path draft = path_.string() + ".new";
  ::unlink(draft.c_str());
  auto file = open_file(draft, O_WRONLY | O_CREAT | O_EXCL | O_APPEND);
  SHUFFLED_TRY(file);
  if (const Status written = write_all(file->get(), bytes_of(text)); !written) {
    return fail_in(draft.string(), written.error());
  }
  if (::rename(draft.c_str(), path_.c_str()) != 0) {
    const int number = errno;
    return fail_errno(number, std::format("cannot replace {}", path_.string()));
  }
  file_ = std::move(*file);
  records_ = held.size();
  return {};
}

Status Journal::record_grant(const Lease& lease, const std::list<Lease>& held) {
  return append(grant_line(lease), held);
}

Status Journal::record_release(const std::string& id, const std::list<Lease>& held) {
  return append(line_of({{"release", id}}), held);
}

Status Journal::append(const std::string& line, const std::list<Lease>& held) {
  if (!file_ || records_ > (2 * held.size()) + kSpareRecords) SHUFFLED_TRY(rewrite(held));
  ++records_;
  const Status written = write_all(file_.get(), bytes_of(line));
  if (written) return {};
  file_ = {};
  return fail_in(path_.string(), written.error());
}

}  // namespace shuffled::lease
