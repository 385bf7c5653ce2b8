#include "muster/executors/passes/pass_trace.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

using Span = Timeline::Span;

// The encoding is <texts, header, ops, spans>. All but the first are rows of numbers, in which a
// text is its position among the texts.
constexpr size_t kHeaderWidth = 3;  // Start, end, dropped spans.
constexpr size_t kOpWidth = 3;      // Name, calls, nanoseconds.
constexpr size_t kSpanWidth = 9;    // The fields of a Span.

Value Encode(const Timeline& timeline) {
  const Timeline::Contents contents = timeline.Read();
  std::vector<std::string> texts;
  std::map<std::string_view, int64_t> positions;
  const auto position = [&](std::string_view text) {
    const auto [entry, is_new] = positions.try_emplace(text, std::ssize(texts));
    if (is_new) texts.emplace_back(text);
    return entry->second;
  };
  std::vector<int64_t> ops;
  for (const auto& [op, time] : contents.ops) {
    ops.insert(ops.end(), {position(op), time.calls, time.nanoseconds});
  }
  std::vector<int64_t> spans;
  for (const Span& span : contents.spans) {
    spans.insert(spans.end(), {static_cast<int64_t>(span.kind), span.thread, position(span.worker),
                               position(span.name), position(span.detail), span.client,
                               span.clients, span.start, span.end});
  }
  return Value::Tuple(
      {Tensor::Vector<std::string>(texts),
       Tensor::Vector<int64_t>({timeline.start(), Timeline::Now(), contents.dropped}),
       Tensor::Vector<int64_t>(ops), Tensor::Vector<int64_t>(spans)});
}

bool HasRows(const Value& value, DType dtype, size_t width) {
  return value.is_tensor() && value.tensor().dtype() == dtype && value.tensor().size() % width == 0;
}

// The contents refer to `encoded`. They are moved to lie between `earliest` and now.
std::optional<Timeline::Contents> Decode(const Value& encoded, int64_t earliest) {
  if (!encoded.is_tuple() || encoded.elements().size() != 4 ||
      !HasRows(encoded[0], DType::kString, 1) || !HasRows(encoded[1], DType::kInt64, 1) ||
      encoded[1].tensor().size() != kHeaderWidth || !HasRows(encoded[2], DType::kInt64, kOpWidth) ||
      !HasRows(encoded[3], DType::kInt64, kSpanWidth)) {
    return std::nullopt;
  }
  bool valid = true;
  const auto within = [&](int64_t number, int64_t least, int64_t most) {
    valid &= number >= least && number <= most;
    return valid ? number : least;
  };
  const std::span texts = encoded[0].tensor().values<std::string>();
  const auto text = [&](int64_t position) {
    within(position, 0, std::ssize(texts) - 1);
    return valid ? std::string_view(texts[position]) : std::string_view();
  };

  constexpr int64_t kLatest = int64_t{1} << 62;
  constexpr int64_t kLargestCount = int64_t{1} << 56;
  const std::span header = encoded[1].tensor().values<int64_t>();
  const int64_t start = within(header[0], 0, kLatest);
  const int64_t end = within(header[1], start, kLatest);
  const int64_t shift = std::max(earliest - start, std::min<int64_t>(Timeline::Now() - end, 0));

  Timeline::Contents contents{.dropped = within(header[2], 0, kLargestCount)};
  for (auto row = encoded[2].tensor().values<int64_t>(); !row.empty();
       row = row.subspan(kOpWidth)) {
    contents.ops.emplace(text(row[0]), Timeline::OpTime{within(row[1], 1, kLargestCount),
                                                        within(row[2], 0, kLargestCount)});
  }
  for (auto row = encoded[3].tensor().values<int64_t>(); !row.empty();
       row = row.subspan(kSpanWidth)) {
    const int64_t kind = within(row[0], 0, static_cast<int64_t>(Timeline::Kind::kCall));
    const int64_t from = std::clamp(row[7], start, end);
    contents.spans.push_back({static_cast<Timeline::Kind>(kind), static_cast<int32_t>(row[1]),
                              text(row[2]), text(row[3]), text(row[4]), row[5], row[6],
                              from + shift, std::clamp(row[8], from, end) + shift});
  }
  return valid ? std::optional(std::move(contents)) : std::nullopt;
}

}  // namespace

RangeTrace::RangeTrace(const Pass& pass, Pass& slice)
    : of_pass_(pass.timeline), first_client_(slice.range.ClientAt(0)), clients_(slice.range.count) {
  std::optional<Timeline::Room> most;
  for (const Timeline* const target : {of_pass_.get(), Timeline::OfProcess()}) {
    if (target == nullptr) continue;
    const Timeline::Room room = target->room();
    most = most ? Timeline::Room{std::max(most->ops, room.ops), std::max(most->others, room.others)}
                : room;
  }
  if (most) slice.timeline = of_range_ = std::make_shared<Timeline>(*most);
}

void RangeTrace::End(std::string_view worker, const absl::Status& outcome) const {
  if (!of_range_) return;
  Timeline::Contents contents = of_range_->Read();
  // A coordinator's workers are named after it, since their addresses may hold only for it.
  std::map<std::string_view, std::string> names = {{"", std::string(worker)}};
  for (Span& span : contents.spans) {
    const auto [name, is_new] = names.try_emplace(span.worker);
    if (is_new) name->second = Concat(worker, " > ", span.worker);
    span.worker = name->second;
  }
  const std::string code = absl::StatusCodeToString(outcome.code());
  for (Timeline* const target : {of_pass_.get(), Timeline::OfProcess()}) {
    if (target == nullptr) continue;
    target->Add(Span{.kind = Timeline::Kind::kRange,
                     .worker = worker,
                     .detail = code,
                     .client = first_client_,
                     .clients = clients_,
                     .start = of_range_->start(),
                     .end = Timeline::Now()});
    target->Add(contents);
  }
}

Value AttachTimeline(Value reply, const Timeline* timeline) {
  return timeline == nullptr ? reply : Value::Tuple({std::move(reply), Encode(*timeline)});
}

absl::StatusOr<Value> DetachTimeline(Value reply, Timeline* timeline) {
  if (timeline == nullptr) return reply;
  const bool is_pair = reply.is_tuple() && reply.elements().size() == 2;
  const auto contents = is_pair ? Decode(reply[1], timeline->start()) : std::nullopt;
  if (!contents) return InvalidArgument("the timeline of a range is malformed");
  timeline->Add(*contents);
  return std::move(std::move(reply).TakeParts()[0]);
}

}  // namespace muster::internal
