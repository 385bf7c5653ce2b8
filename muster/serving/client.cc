#include "muster/serving/client.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "muster/service/support/connect_options.h"
#include "muster/serving/internal/call_stream.h"
#include "muster/serving/internal/messages.h"

namespace muster::serving {
namespace {

absl::Status RefuseSeveral(std::string_view address) {
  const std::vector<absl::string_view> parts =
      absl::StrSplit(ToAbsl(address), absl::ByAnyChar(",; \t\n"), absl::SkipEmpty());
  const auto count = std::ranges::count_if(parts, [](absl::string_view part) {
    return ::muster::internal::Address::Parse(FromAbsl(part)).ok();
  });
  if (count < 2) return absl::OkStatus();
  return InvalidArgument("a client takes one address, but got ", count, ": ", Quote(address));
}

template <typename Target>
absl::StatusOr<std::shared_ptr<internal::CallStream>> OpenStream(const Target& target,
                                                                 const ClientOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(auto connect, ::muster::internal::ToConnectOptions(
                                            target, {.tls = options.tls,
                                                     .connect_timeout = options.connect_timeout,
                                                     .keepalive = options.keepalive}));
  auto stream =
      std::make_shared<internal::CallStream>(std::move(connect), options.max_pending_calls);
  const absl::Time deadline = absl::Now() + options.wait_for_server;
  for (absl::Duration pause = absl::Milliseconds(10);; pause *= 2) {
    const absl::Status status = stream->Greet();
    if (status.ok()) return stream;
    const absl::Duration left = deadline - absl::Now();
    if (!absl::IsUnavailable(status) || left <= absl::ZeroDuration()) return status;
    absl::SleepFor(std::min({pause, left, absl::Milliseconds(500)}));
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> Client::Connect(std::string_view address,
                                                        const ClientOptions& options) {
  MUSTER_RETURN_IF_ERROR(RefuseSeveral(address));
  MUSTER_ASSIGN_OR_RETURN(auto stream, OpenStream(std::string(address), options));
  return std::unique_ptr<Client>(new Client(std::move(stream)));
}

absl::StatusOr<std::unique_ptr<Client>> Client::Connect(const GrpcChannel& channel,
                                                        const ClientOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(auto stream, OpenStream(channel, options));
  return std::unique_ptr<Client>(new Client(std::move(stream)));
}

Client::Client(std::shared_ptr<internal::CallStream> stream) : stream_(std::move(stream)) {}

Client::~Client() { stream_->Close(); }

std::vector<FunctionInfo> Client::functions() const { return stream_->functions(); }

absl::StatusOr<FunctionInfo> Client::Find(std::string_view name) const {
  const std::vector<FunctionInfo> known = functions();
  const auto found = std::ranges::find(known, name, &FunctionInfo::name);
  if (found == known.end()) return internal::UnknownFunction(name, known);
  return *found;
}

absl::StatusOr<Value> Client::Call(std::string_view name, std::vector<Value> arguments,
                                   const CancelToken& cancel) const {
  return stream_->Call(name, std::move(arguments), cancel);
}

Pending<Value> Client::CallAsync(std::string_view name, std::vector<Value> arguments,
                                 const CancelToken& cancel) const {
  return stream_->CallAsync(name, std::move(arguments), cancel);
}

}  // namespace muster::serving
