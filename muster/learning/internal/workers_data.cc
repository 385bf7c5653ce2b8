#include "muster/learning/internal/workers_data.h"

#include <optional>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/builder/builder.h"
#include "muster/learning/internal/client_folders.h"
#include "muster/learning/internal/data_digests.h"

namespace muster::internal {
namespace {

// Each client of a call makes a table with a row for every client, so calls have to stay small.
constexpr int64_t kClientsInACall = 512;

Type FileDigestsType(const Type& batch) {
  return Type::Tuple(std::vector(batch.elements().size(), Type::Tensor(DType::kInt64, {2})),
                     batch.names());
}

// From each client's row number and its files' digests to int64[row,2*file]. It sums tables that
// have one row filled, because a pool that may leave clients out can only aggregate.
absl::StatusOr<Computation> BuildDigestTable(const Type& file_digests, int rows) {
  const Type member = Type::Tuple({Type::Tensor(DType::kInt64), file_digests});
  return Build(Type::AtClients(member), [&](const Expr& clients) {
    return FederatedSum(FederatedMap(clients, [&](const Expr& row, const Expr& files) {
      return ExpandDims(OneHot(row, rows, DType::kInt64), 1) *
             Concatenate({files.elements().begin(), files.elements().end()});
    }));
  });
}

absl::StatusOr<ClientDigests> AskForDigests(const Context& context, const ExpectedData& expected,
                                            const CancelToken& cancel) {
  const int64_t calls = (expected.clients + kClientsInACall - 1) / kClientsInACall;
  const int64_t rows = (expected.clients + calls - 1) / calls;
  const Type file_digests = FileDigestsType(expected.batch);
  MUSTER_ASSIGN_OR_RETURN(const Computation tabulate,
                          BuildDigestTable(file_digests, static_cast<int>(rows)));
  ClientDigests digests(expected.clients);
  for (int64_t call = 0; call < calls; ++call) {
    // A worker has consecutive clients. With a stride, each call has work for all the workers.
    std::vector<Value> members;
    for (int64_t client = call; client < expected.clients; client += calls) {
      const Computation files(
          Computation::Data{.uri = Concat(expected.folder, "/", client, kDigestsMark)},
          file_digests);
      members.push_back(Value::Tuple({client / calls, files}));
    }
    MUSTER_ASSIGN_OR_RETURN(
        const Value table,
        context.Invoke(tabulate, Value::AtClients(std::move(members)), {.cancel = cancel}));
    for (int64_t client = call; client < expected.clients; client += calls) {
      const Tensor row = table.member().tensor().Rows(client / calls, 1);
      if (DigestsIn(row)[0] != Digest()) digests[client] = CombineDigests(row);
    }
  }
  return digests;
}

// Nothing if no worker has the file. All workers have it under one name, so a pool takes them for
// its holders, and fails with their names if they are from different splits. That also finds a
// worker that would otherwise go unused because its clients have other paths.
absl::StatusOr<std::optional<SplitId>> AskForSplitId(const Context& context,
                                                     const CancelToken& cancel) {
  const Type member = Type::Tensor(DType::kInt64, {kSplitIdSize});
  MUSTER_ASSIGN_OR_RETURN(
      const Computation fetch,
      Build(Type::AtClients(member), [](const Expr& ids) { return FederatedSum(ids); }));
  const Computation file(Computation::Data{.uri = std::string(kSplitIdFile)}, member);
  const absl::StatusOr<Value> stored =
      context.Invoke(fetch, Value::AtClients({file}), {.cancel = cancel});
  // A pool answers ABORTED when no worker that it can reach has the file.
  if (absl::IsNotFound(stored.status()) || absl::IsAborted(stored.status())) return std::nullopt;
  MUSTER_RETURN_IF_ERROR(Annotate(
      stored.status(), "the workers' folders must all come from one run of `muster split`"));
  const absl::StatusOr<SplitId> id = DecodeSplitId(stored->member().tensor());
  MUSTER_RETURN_IF_ERROR(Annotate(id.status(), "in a worker's ", kSplitIdFile));
  return *id;
}

// The clients whose digests are known on both sides, and differ.
std::vector<int64_t> Differing(std::span<const Digest> held, std::span<const Digest> expected) {
  std::vector<int64_t> clients;
  for (int64_t client = 0; client < std::ssize(expected); ++client) {
    const bool known = held[client] != Digest() && expected[client] != Digest();
    if (known && held[client] != expected[client]) clients.push_back(client);
  }
  return clients;
}

std::string Describe(std::string_view folder, std::span<const int64_t> clients) {
  return Concat(Quote(Concat(folder, "/", clients[0])),
                clients.size() > 1 ? Concat(" and ", clients.size() - 1, " more") : "");
}

absl::Status CheckSplit(const ExpectedData& expected, const ClientDigests& held,
                        const std::optional<SplitId>& id) {
  constexpr std::string_view kOtherSplit =
      "the workers' data is from another run of `muster split` than --data";
  if (expected.written.empty()) {
    if (!id || id->driver == expected.driver) return absl::OkStatus();
    return FailedPrecondition(kOtherSplit, ": its test set or its scaling differs");
  }
  const std::vector<int64_t> changed = Differing(held, expected.written);
  if (changed.empty()) return absl::OkStatus();
  if (!id || id->clients != DigestOfClients(expected.written)) {
    return FailedPrecondition(kOtherSplit, ": the files differ in ",
                              Describe(expected.folder, changed));
  }
  // A site may correct its own files, as anyone may edit a table before training on it.
  LogWarning("training on files that were edited after `muster split`, in ",
             Describe(expected.folder, changed));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ClientDigests> IdentifyWorkersData(const Context& context,
                                                  const ExpectedData& expected,
                                                  const CancelToken& cancel) {
  if (!expected.resumed.empty() && std::ssize(expected.resumed) != expected.clients) {
    return FailedPrecondition("the checkpoint has the digests of ", expected.resumed.size(),
                              " clients, and not of ", expected.clients);
  }
  MUSTER_ASSIGN_OR_RETURN(ClientDigests held, AskForDigests(context, expected, cancel));
  if (const std::vector<int64_t> changed = Differing(held, expected.resumed); !changed.empty()) {
    return FailedPrecondition(
        "cannot resume: the workers' data has changed since the checkpoint, in ",
        Describe(expected.folder, changed));
  }
  MUSTER_ASSIGN_OR_RETURN(const std::optional<SplitId> id, AskForSplitId(context, cancel));
  MUSTER_RETURN_IF_ERROR(CheckSplit(expected, held, id));
  for (const std::span<const Digest> known : {expected.resumed, expected.written}) {
    for (size_t client = 0; client < known.size(); ++client) {
      if (held[client] == Digest()) held[client] = known[client];
    }
  }
  return held;
}

std::string PinnedClientUri(std::string_view folder, int64_t client, const Digest& digest) {
  return digest == Digest() ? Concat(folder, "/", client)
                            : Concat(folder, "/", client, kDigestMark, digest);
}

}  // namespace muster::internal
