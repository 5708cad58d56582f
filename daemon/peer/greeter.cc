#include "daemon/peer/greeter.h"

namespace shuffled {

Result<wire::Frame> Greeter::answer(const wire::Frame& request, const PeerIdentity& self) {
  if (const Status allowed = trust_.check_allowed(from_); !allowed) {
    return fail_in(std::format("{} refuses the connection", self.location.address),
                   allowed.error());
  }
  if (challenge_.empty() && request.has_hello()) return answer_hello(request.hello(), self);
  if (!challenge_.empty() && request.has_proof()) return answer_proof(request.proof(), self);
  return fail(Code::kFailedPrecondition,
              "a connection starts with one hello, and then the proof of any cluster key");
}

Result<wire::Frame> Greeter::answer_hello(const wire::Hello& hello, const PeerIdentity& self) {
  SHUFFLED_TRY(check_hello(hello));
  hello_ = hello;
  wire::Frame reply = hello_frame(self.location, self.former_ids_in_use);
  reply.mutable_hello()->set_direct_port(self.direct_port);
  if (trust_.keys.all().empty()) {
    is_believed_ = true;
    return reply;
  }
  if (hello.challenge().empty()) {
    return fail(Code::kPermissionDenied,
                "{} needs a cluster key, and the daemon that dialled has no 'peers.key_file'",
                self.location.address);
  }
  challenge_ = new_challenge();
  reply.mutable_hello()->set_challenge(challenge_);
  return reply;
}

Result<wire::Frame> Greeter::answer_proof(const wire::Proof& proof, const PeerIdentity& self) {
  const Transcript transcript{hello_.challenge(), std::exchange(challenge_, ""), proof.dialled()};
  for (const std::string& key : trust_.keys.all()) {
    if (!is_proof_of(key, Side::kDialler, transcript, proof.code())) continue;
    if (!self.endpoints.contains(proof.dialled())) {
      return fail(Code::kPermissionDenied,
                  "the proof of the cluster key was made for {}, and reached {}", proof.dialled(),
                  self.location.address);
    }
    is_believed_ = true;
    wire::Frame reply;
    reply.mutable_proof()->set_code(proof_of(key, Side::kAcceptor, transcript));
    return reply;
  }
  return fail(Code::kPermissionDenied, "the two daemons have different cluster keys");
}

}  // namespace shuffled
