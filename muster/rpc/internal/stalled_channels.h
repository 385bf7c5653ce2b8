// Channels whose server accepted the socket and then said nothing, as a frozen process does.
//
// gRPC 1.51 at once tries such a server again. If the channel is dropped during that attempt and
// the server then wakes, the socket is never closed. So the channel is kept, and the next
// connection to that server takes it over. Safe on any thread.
#pragma once

#include <memory>
#include <string>

namespace grpc {
class Channel;
}  // namespace grpc

namespace muster::internal {

// Keeps it for a minute, unless 1,024 are kept already.
void KeepStalledChannel(std::string key, std::shared_ptr<grpc::Channel> channel);

// Null if none is kept.
std::shared_ptr<grpc::Channel> TakeStalledChannel(const std::string& key);

}  // namespace muster::internal
