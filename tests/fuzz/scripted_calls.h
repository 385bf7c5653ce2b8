// Plays calls on a server's services, with no network in between.
//
// A script is a series of messages, each after three bytes: its method's number, and its length. A
// number with the top bit set adds the message to the call before it. The number 255 also holds it
// back until the server has sent something since the last one.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "muster/rpc/support/transport.h"

namespace muster::testing {

struct PlayedCall {
  std::string method;
  absl::Status status;
  std::vector<std::string> replies;
};

// Numbers the methods of some services.
class Switchboard {
 public:
  explicit Switchboard(const std::vector<internal::Service>& services);

  // The start of a call in a script, to the method whose name ends so.
  std::string Call(std::string_view name, std::string_view message) const;

  // One call at a time. Each is cancelled if it outlasts `patience`.
  std::vector<PlayedCall> Play(std::string_view script, absl::Duration patience) const;

 private:
  std::vector<internal::Service::Method> methods_;
};

// Further messages of a call.
std::string InSameCall(std::string_view message);
std::string AfterReply(std::string_view message);

// The server chooses the ids of sessions and of TFF's values. These stand for the nth that it gave.
std::string SessionId(size_t n);
std::string ValueId(size_t n);

// Fields of messages, by the numbers in muster/proto.
std::string Bytes(int field, std::string_view bytes);
std::string Number(int field, uint64_t number);

}  // namespace muster::testing
