#include "muster/cluster/internal/mesh.h"

#include <utility>

#include "muster/service/support/connect_options.h"

namespace muster::cluster::internal {

Mesh::Mesh(std::shared_ptr<Host> host, Hello place, Handlers handlers)
    : host_(std::move(host)),
      place_(std::move(place)),
      handlers_(std::move(handlers)),
      peers_(place_.members.size()) {}

absl::Status Mesh::About(int64_t member, const absl::Status& status) const {
  const Member& task = members()[member];
  return Error(status.code(), "the task ", task.Name(), " at ", task.address,
               " cannot be reached from ", members()[self()].Name(), ": ", status.message());
}

Link::Handlers Mesh::HandlersFor(int member) {
  return {[weak = weak_from_this(), member](Frame frame) {
            if (const auto mesh = weak.lock()) mesh->Receive(member, std::move(frame));
          },
          [weak = weak_from_this(), member](const Link* link, const absl::Status& cause) {
            if (const auto mesh = weak.lock()) mesh->Lose(member, link, mesh->About(member, cause));
          }};
}

absl::StatusOr<Link::Handlers> Mesh::Adopt(int member, std::shared_ptr<Link> link) {
  constexpr size_t kMostLinks = 8;
  const std::lock_guard lock(mutex_);
  MUSTER_RETURN_IF_ERROR(closed_);
  if (member < 0 || member >= std::ssize(peers_) || member == self() ||
      peers_[member].links.size() >= kMostLinks) {
    return InvalidArgument("the session takes no link from a member ", member);
  }
  peers_[member].links.push_back(std::move(link));
  return HandlersFor(member);
}

absl::StatusOr<std::shared_ptr<Link>> Mesh::LinkTo(int64_t member) {
  const std::lock_guard lock(mutex_);
  MUSTER_RETURN_IF_ERROR(closed_);
  if (member < 0 || member >= std::ssize(peers_)) {
    return InvalidArgument("the session has no member ", member);
  }
  Peer& peer = peers_[member];
  MUSTER_RETURN_IF_ERROR(peer.gone);
  if (!peer.links.empty()) return peer.links.front();

  const std::string& address = members()[member].address;
  if (const absl::Status refusal = host_->peers().Check(address); !refusal.ok()) {
    return About(member, refusal);
  }
  MUSTER_ASSIGN_OR_RETURN(ConnectOptions options,
                          ToConnectOptions(address, host_->options().dialling));
  options.for_another_user = place_.for_another_user;
  Hello hello = self() == kMaster ? place_ : Hello{.session = place_.session};
  hello.from = self();
  hello.to = static_cast<int>(member);
  Link::Handlers handlers = HandlersFor(hello.to);
  MUSTER_ASSIGN_OR_RETURN(
      std::shared_ptr<Link> link,
      host_->dialler()(std::move(options), std::move(hello), std::move(handlers)));
  return peer.links.emplace_back(std::move(link));
}

absl::Status Mesh::Send(int64_t member, Frame frame) {
  if (member == self()) {
    Receive(self(), std::move(frame));
    return absl::OkStatus();
  }
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<Link> link, LinkTo(member));
  return link->Send(frame);
}

Pending<Answer> Mesh::Ask(int member, Frame::Body question, const CancelToken& cancel) {
  Promise<Answer> promise;
  Pending<Answer> answer = promise.pending();
  uint64_t request = 0;
  {
    const std::lock_guard lock(mutex_);
    MUSTER_RETURN_IF_ERROR(closed_);
    request = ++last_request_;
    questions_.emplace(request, Question{member, std::move(promise)});
  }
  if (const absl::Status sent = Send(member, {std::move(question), request}); !sent.ok()) {
    Settle(request, member, sent);
    return answer;
  }
  CancelRegistration on_cancel = cancel.OnCancel([weak = weak_from_this(), request, member] {
    const auto mesh = weak.lock();
    if (mesh && mesh->Settle(request, member, absl::CancelledError("the call was cancelled"))) {
      mesh->Send(member, {CancelRequest{request}}).IgnoreError();
    }
  });
  const std::lock_guard lock(mutex_);
  if (const auto open = questions_.find(request); open != questions_.end()) {
    open->second.on_cancel = std::move(on_cancel);
  }
  return answer;
}

bool Mesh::Settle(uint64_t request, int member, absl::StatusOr<Answer> answer) {
  std::unique_lock lock(mutex_);
  const auto found = questions_.find(request);
  if (found == questions_.end() || found->second.member != member) return false;
  auto question = questions_.extract(found);
  lock.unlock();
  question.mapped().promise.Set(std::move(answer));
  return true;
}

void Mesh::Receive(int from, Frame frame) {
  Answer* const answer = std::get_if<Answer>(&frame.body);
  if (answer == nullptr) return handlers_.on_frame(from, std::move(frame));
  if (answer->failure.ok()) {
    Settle(frame.request, from, std::move(*answer));
  } else {
    Settle(frame.request, from, answer->failure);
  }
}

void Mesh::Lose(int member, const Link* link, const absl::Status& status) {
  std::vector<uint64_t> unanswered;
  {
    const std::lock_guard lock(mutex_);
    if (!closed_.ok()) return;
    Peer& peer = peers_[member];
    std::erase_if(peer.links, [&](const auto& held) { return held.get() == link; });
    if (self() == kMaster || member == kMaster) peer.gone = status;
    for (const auto& [request, question] : questions_) {
      if (question.member == member) unanswered.push_back(request);
    }
  }
  for (const uint64_t request : unanswered) Settle(request, member, status);
  handlers_.on_lost(member, status);
}

void Mesh::GiveUp(int member, const absl::Status& reason) {
  if (member < 0 || member >= std::ssize(members()) || member == self()) return;
  std::unique_lock lock(mutex_);
  peers_[member].gone = reason;
  const std::vector<std::shared_ptr<Link>> links = std::exchange(peers_[member].links, {});
  lock.unlock();
  Lose(member, nullptr, reason);
  for (const std::shared_ptr<Link>& link : links) link->Close(reason);
}

absl::Status Mesh::CheckReachable(int member) {
  const std::lock_guard lock(mutex_);
  return peers_[member].gone;
}

void Mesh::Close(const absl::Status& reason) {
  std::vector<std::shared_ptr<Link>> links;
  std::map<uint64_t, Question> questions;
  {
    const std::lock_guard lock(mutex_);
    closed_.Update(reason);
    questions.swap(questions_);
    for (Peer& peer : peers_) {
      for (auto& link : std::exchange(peer.links, {})) links.push_back(std::move(link));
    }
  }
  for (auto& [request, question] : questions) question.promise.Set(reason);
  for (const std::shared_ptr<Link>& link : links) link->Close(reason);
}

}  // namespace muster::cluster::internal
