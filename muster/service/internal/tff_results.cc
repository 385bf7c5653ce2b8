#include "muster/service/internal/tff_results.h"

#include <mutex>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/support/log.h"
#include "muster/executors/support/listing.h"

namespace muster::internal {
namespace {

// A sequence may be endless. For a peer that may not even read the list, less is spent on it.
constexpr int64_t kMostElements = 1 << 20;
constexpr absl::Duration kLongestListingInCase = absl::Seconds(10);
constexpr int64_t kMostMembers = 1 << 24;
constexpr size_t kMostBytesWrittenTwice = 256 << 20;

// The call cannot fail, since the graph is the right answer for TFF 0.87. Nor has a list a place
// for a message.
void WarnOfMissingList(const absl::Status& cause) {
  static std::once_flag once;
  std::call_once(once, [&] {
    LogWarning(
        "a sequence was returned as a graph alone: ", cause.message(),
        ". TFF 0.88 and later cannot read that; for such clients, give --tff-sequence-lists");
  });
}

Value ForEachClient(Writer& out, const Value& value, int64_t num_clients) {
  if (!value.HasPlacement()) return value;
  if (value.is_federated()) {
    if (value.placement() == Placement::kServer || !value.all_equal()) return value;
    if (num_clients <= kMostMembers)
      return Value::AtClients(std::vector(num_clients, value.member()));
    out.Fail(ResourceExhausted("a result cannot list a member for ", num_clients, " clients"));
    return value;
  }
  std::vector<Value> elements;
  for (const Value& element : value.elements()) {
    elements.push_back(ForEachClient(out, element, num_clients));
  }
  return Value::Tuple(std::move(elements));
}

}  // namespace

void WriteTffResult(Writer& out, const Value& value, int64_t num_clients, const Session::Peer& peer,
                    const EngineOptions& engine, const CancelToken& cancel) {
  if (!CheckNesting(out, value.depth(), "value")) return;
  const Value spread = ForEachClient(out, value, num_clients);
  ValueWriting writing{.names = false};
  if (peer.tensors) {
    writing.tensors = *peer.tensors;
  } else if (spread.MemorySize() <= kMostBytesWrittenTwice) {
    writing.tensors = TensorForm::kBoth;
  }
  const bool predates_lists = peer.tensors == TensorForm::kTensorProto;
  writing.sequences =
      peer.sequences.value_or(predates_lists ? SequenceForm::kDatasetGraph : SequenceForm::kBoth);

  const bool in_case = writing.sequences == SequenceForm::kBoth;
  ListingBudget budget = {kMostElements, in_case ? kMostBytesWrittenTwice : kMaxMessageBytes};
  std::optional<CancelSource> listing;
  writing.list_elements = [&](const Sequence& sequence) {
    if (!listing) {
      listing.emplace(cancel,
                      in_case ? absl::Now() + kLongestListingInCase : absl::InfiniteFuture());
    }
    absl::StatusOr<std::vector<Value>> elements =
        ListElements(sequence, budget, listing->token(), engine);
    if (in_case && !elements.ok() && !cancel.cancelled()) WarnOfMissingList(elements.status());
    return elements;
  };
  WriteValue(out, spread, writing);
}

}  // namespace muster::internal
