// The daemon checks the node. This adds what can be said when it does not answer.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "client/ctl/show.h"
#include "common/text.h"
#include "shuffled/v1/node.pb.h"

namespace shuffled::ctl {
namespace {

std::string remedy_for(const std::filesystem::path& socket, const Error& error) {
  if (error.code == Code::kFailedPrecondition) return "restart the daemon, to run this release";
  if (error.code == Code::kResourceExhausted) return "try again later, or as root";
  if (error.was_waited_out) return "restart the daemon, which is frozen";
  if (error.code == Code::kPermissionDenied && ::access(socket.c_str(), W_OK) == 0) {
    return "move the socket to a directory such as /run/shuffled, or run this as its user";
  }
  if (::access(socket.c_str(), W_OK) == 0 || errno != EACCES) {
    return "start the daemon, or name its socket with --socket; if it has stopped, the end of its "
           "log (`journalctl -u shuffled`) says why";
  }
  std::filesystem::path gate = socket;
  struct stat status{};
  while (::stat(gate.c_str(), &status) != 0 && gate.has_relative_path()) gate = gate.parent_path();
  return std::format("{} belongs to {}:{} with mode {:04o}; join that group, or {}", gate.string(),
                     status.st_uid, status.st_gid, status.st_mode & ALLPERMS,
                     gate == socket ? "widen the 'socket_mode' setting" : "run `chmod o+x` on it");
}

v1::DiagnoseResponse unanswered(const std::filesystem::path& socket, const Error& error) {
  v1::DiagnoseResponse response;
  v1::Finding& finding = *response.add_findings();
  finding.set_check("socket");
  finding.set_verdict(v1::VERDICT_FAULT);
  finding.set_detail(printable(error.message));
  finding.set_remedy(printable(remedy_for(socket, error)));
  return response;
}

std::string describe(const v1::DiagnoseResponse& response) {
  std::string text;
  for (const v1::Finding& finding : response.findings()) {
    const char* verdict = finding.verdict() == v1::VERDICT_OK      ? "ok"
                          : finding.verdict() == v1::VERDICT_FAULT ? "FAULT"
                                                                   : "warning";
    text += std::format("{:9}{:11}{}\n", verdict, finding.check(), printable(finding.detail()));
    if (finding.remedy().empty()) continue;
    text += std::format("{:20}Remedy: {}\n", "", printable(finding.remedy()));
  }
  return text;
}

}  // namespace

Status run_doctor(const Settings& settings, const std::string& peer) {
  auto response =
      connect(settings).and_then([&](const auto& client) { return client.diagnose(peer); });
  if (!response && response.error().code != Code::kInvalidArgument) {
    response = unanswered(settings.client.socket, response.error());
  }
  SHUFFLED_TRY(show(settings, response, describe));
  const auto faults =
      std::ranges::count(response->findings(), v1::VERDICT_FAULT, &v1::Finding::verdict);
  if (faults == 0) return {};
  return fail(Code::kFailedPrecondition, "found {} fault{}", faults, faults == 1 ? "" : "s");
}

}  // namespace shuffled::ctl
