#include "daemon/api/admission.h"

namespace shuffled {
namespace {

constexpr std::size_t kMostRefusedOfOneUser = 64;

}  // namespace

Admission::Ticket::~Ticket() {
  const Lock lock(admission_->mutex_);
  if (caller_.excess == Excess::kNone) {
    --user_->admitted;
    --admission_->admitted_;
  } else {
    --user_->refused;
  }
  if (user_->admitted + user_->refused == 0) admission_->users_.erase(caller_.uid);
}

bool Admission::Ticket::add_unread(std::size_t bytes) {
  const bool holds_little = unread_bytes_.fetch_add(bytes) < 16 * kKiB;
  return user_->unread_bytes.fetch_add(bytes) < admission_->limits_.user_unread_bytes ||
         holds_little;
}

void Admission::Ticket::remove_unread(std::size_t bytes) {
  unread_bytes_ -= bytes;
  user_->unread_bytes -= bytes;
}

std::shared_ptr<Admission::Ticket> Admission::admit(Caller caller) {
  const Lock lock(mutex_);
  std::shared_ptr<User>& user = users_[caller.uid];
  if (!user) user = std::make_shared<User>();
  if (user->admitted < limits_.user_clients && admitted_ < limits_.clients) {
    ++user->admitted;
    ++admitted_;
  } else if (user->refused < kMostRefusedOfOneUser) {
    ++user->refused;
    caller.excess = admitted_ < limits_.clients ? Excess::kOfUser : Excess::kOfNode;
  } else {
    return nullptr;
  }
  return std::make_shared<Ticket>(shared_from_this(), caller, user);
}

Status Admission::check(const Caller& caller) const {
  if (caller.excess == Excess::kNone) return {};
  if (caller.excess == Excess::kOfNode) {
    return fail(Code::kResourceExhausted,
                "the daemon has {} clients, which is all that the 'limits.clients' setting allows",
                limits_.clients);
  }
  return fail(Code::kResourceExhausted,
              "uid {} has {} clients, which is all that the 'limits.user_clients' setting allows",
              caller.uid, limits_.user_clients);
}

}  // namespace shuffled
