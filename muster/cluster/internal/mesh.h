#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "muster/cluster/internal/host.h"
#include "muster/cluster/internal/link.h"

namespace muster::cluster::internal {

// One member's links to the others of its session. It dials a member when it first has something to
// say to it. A link between the master and a task is never made again, since the task ends with it.
// All methods are safe on any thread, and none blocks.
class Mesh : public std::enable_shared_from_this<Mesh> {
 public:
  struct Handlers {
    // For every frame but an answer.
    std::function<void(int from, Frame)> on_frame;
    // Frames to or from that member may have been lost. The status names it.
    std::function<void(int member, const absl::Status&)> on_lost;
  };

  // `place.to` is this member.
  Mesh(std::shared_ptr<Host> host, Hello place, Handlers handlers);

  const std::string& session() const { return place_.session; }
  int self() const { return place_.to; }
  const std::vector<Member>& members() const { return place_.members; }

  // Takes a link that another member has dialled.
  absl::StatusOr<Link::Handlers> Adopt(int member, std::shared_ptr<Link> link);

  // A frame to this member itself is handled here and now.
  absl::Status Send(int64_t member, Frame frame);

  // Fails with the answer's failure, and if the link is lost or `cancel` is cancelled first.
  Pending<Answer> Ask(int member, Frame::Body question, const CancelToken& cancel = {});

  // Fails if the member is known to be gone for good.
  absl::Status CheckReachable(int member);

  // Gives the member up for good, as if its links had been lost for this reason.
  void GiveUp(int member, const absl::Status& reason);

  void Close(const absl::Status& reason);

 private:
  struct Question {
    int member = 0;
    Promise<Answer> promise;
    CancelRegistration on_cancel;
  };
  struct Peer {
    std::vector<std::shared_ptr<Link>> links;  // Two, if both ends dialled at once.
    absl::Status gone;
  };

  absl::StatusOr<std::shared_ptr<Link>> LinkTo(int64_t member);
  Link::Handlers HandlersFor(int member);
  absl::Status About(int64_t member, const absl::Status& status) const;
  void Receive(int from, Frame frame);
  bool Settle(uint64_t request, int member, absl::StatusOr<Answer> answer);
  void Lose(int member, const Link* link, const absl::Status& status);

  const std::shared_ptr<Host> host_;
  const Hello place_;
  const Handlers handlers_;

  std::mutex mutex_;
  absl::Status closed_;
  std::vector<Peer> peers_;
  std::map<uint64_t, Question> questions_;
  uint64_t last_request_ = 0;
};

}  // namespace muster::cluster::internal
