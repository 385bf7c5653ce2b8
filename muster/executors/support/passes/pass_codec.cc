#include "muster/executors/support/passes/pass_codec.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <utility>

#include "muster/base/limits.h"
#include "muster/base/status.h"
#include "muster/base/support/system/clocks.h"
#include "muster/base/support/timeline.h"
#include "muster/executors/passes/merge_tree.h"
#include "muster/executors/passes/query_codec.h"
#include "muster/executors/support/passes/message_fields.h"

// Each message starts with its sender's time. The receiver catches up with it, so that a client's
// clock never runs backwards when its work moves to another machine.
#include "muster/kernels/numerics.h"

namespace muster::internal {
namespace {

bool IsTupleOf(const Value& value, size_t count) {
  return value.is_tuple() && value.elements().size() == count;
}

void WriteKey(FieldWriter& out, const RandomKey& key) {
  out.Number(std::bit_cast<int64_t>(key.high));
  out.Number(std::bit_cast<int64_t>(key.low));
  out.Number(std::bit_cast<int64_t>(key.start_time));
  out.Number(std::bit_cast<int64_t>(key.end_time));
  out.Number(key.clock_step);
  out.Number(key.clock_phase);
  out.Number(std::bit_cast<int64_t>(key.repeatable));
}

RandomKey ReadKey(FieldReader& in) {
  constexpr int64_t kMost = std::numeric_limits<uint32_t>::max();
  return {.high = std::bit_cast<uint64_t>(in.Number()),
          .low = std::bit_cast<uint64_t>(in.Number()),
          .start_time = std::bit_cast<double>(in.Number()),
          .end_time = std::bit_cast<double>(in.Number()),
          .clock_step = static_cast<uint32_t>(in.NumberUpTo(kMost)),
          .clock_phase = static_cast<uint32_t>(in.NumberUpTo(kMost)),
          .repeatable = std::bit_cast<uint64_t>(in.Number())};
}

void WriteRange(FieldWriter& out, const ClientRange& range) {
  out.Number(range.total);
  out.Number(range.first);
  out.Number(range.count);
  out.Number(std::ssize(range.clients));
  for (const int64_t client : range.clients) out.Number(client);
}

absl::StatusOr<ClientRange> ReadRange(FieldReader& in) {
  ClientRange range{.total = in.Number(), .first = in.Number(), .count = in.Number()};
  for (int64_t n = in.Count(); n > 0; --n) {
    range.clients.push_back(in.NumberUpTo(SinkResult::kNoClient - 1));
  }
  // A group of a larger cohort has a total of its own, but its clients keep that cohort's numbers,
  // so both are checked.
  const int64_t most = GetLimits().max_clients;
  if (range.total > most || (!range.clients.empty() && range.clients.back() >= most)) {
    return ResourceExhausted("a pass has more than ", most, " clients (max-clients)");
  }
  in.Expect(range.clients.empty() || std::ssize(range.clients) == range.count);
  in.Expect(std::ranges::is_sorted(range.clients) && IsSubtree(range));
  return range;
}

bool IsWellFormed(const ClientStep& step, const ClientRange& range) {
  const size_t inputs = step.inputs.size();
  const size_t operands = step.operands.size();
  switch (step.kind) {
    case ClientStep::Kind::kGiven:
      return inputs == 0 && operands == 1 && IsTupleOf(step.operands[0], range.count);
    case ClientStep::Kind::kSame:
    case ClientStep::Kind::kEval:
      return inputs == 0 && operands == 1;
    case ClientStep::Kind::kMap:
      return (inputs == 1 || inputs == 2) && operands == 1;
    case ClientStep::Kind::kSelect:
      return inputs == 1 && (operands == 2 || operands == 3);
    case ClientStep::Kind::kZip:
      break;
  }
  return operands == 0;
}

// A timeline repeats a few names very often. Each is sent once, and after that as its position
// among the names so far.
void WriteTimeline(FieldWriter& out, const Timeline& timeline) {
  const Timeline::Contents contents = timeline.Read();
  std::map<std::string_view, int64_t> positions;
  const auto write_name = [&](std::string_view name) {
    const auto [entry, is_new] = positions.try_emplace(name, std::ssize(positions));
    out.Number(entry->second);
    if (is_new) out.Text(name);
  };
  out.Number(timeline.start());
  out.Number(Timeline::Now() - timeline.start());
  out.Number(contents.dropped);
  out.Number(std::ssize(contents.ops));
  for (const auto& [op, time] : contents.ops) {
    write_name(op);
    out.Number(time.calls);
    out.Number(time.nanoseconds);
  }
  out.Number(std::ssize(contents.spans));
  for (const Timeline::Span& span : contents.spans) {
    out.Number(static_cast<int64_t>(span.kind));
    out.Number(span.thread);
    for (const std::string_view name : {span.worker, span.name, span.detail}) write_name(name);
    for (const int64_t number : {span.client, span.clients, span.start, span.end}) {
      out.Number(number);
    }
  }
}

// The contents refer to the reader's texts.
Timeline::Contents ReadTimeline(FieldReader& in, int64_t earliest) {
  std::vector<std::string_view> names;
  const auto read_name = [&] {
    const int64_t position = in.NumberUpTo(std::ssize(names));
    if (position == std::ssize(names)) names.push_back(in.Text());
    return names[position];
  };
  // These bounds keep the sums here, and those over many ranges, from overflowing.
  constexpr int64_t kLatest = int64_t{1} << 62;
  constexpr int64_t kLargestTotal = int64_t{1} << 56;
  const int64_t start = in.NumberUpTo(kLatest);
  const int64_t end = start + in.NumberUpTo(kLatest - start);
  // The worker's clock may be off. Its spans are moved to lie between `earliest` and now.
  const int64_t shift = std::max(earliest - start, std::min<int64_t>(Timeline::Now() - end, 0));

  Timeline::Contents contents{.dropped = in.NumberUpTo(kLargestTotal)};
  for (int64_t n = in.Count(); n > 0 && in.valid(); --n) {
    const std::string_view op = read_name();
    const Timeline::OpTime time{in.NumberUpTo(kLargestTotal), in.NumberUpTo(kLargestTotal)};
    in.Expect(time.calls > 0 && contents.ops.emplace(op, time).second);
  }
  for (int64_t n = in.Count(); n > 0 && in.valid(); --n) {
    Timeline::Span span{.kind = in.EnumUpTo(Timeline::Kind::kCall),
                        .thread = static_cast<int32_t>(in.Number()),
                        .worker = read_name(),
                        .name = read_name(),
                        .detail = read_name(),
                        .client = in.Number(),
                        .clients = in.Number()};
    const int64_t from = std::clamp(in.Number(), start, end);
    span.start = from + shift;
    span.end = std::clamp(in.Number(), from, end) + shift;
    contents.spans.push_back(span);
  }
  return contents;
}

}  // namespace

EncodedPass EncodePass(const Pass& pass) {
  FieldWriter out;
  std::vector<Value> shared;
  out.Number(RealMicros());
  WriteRange(out, pass.range);
  out.Number(static_cast<int64_t>(pass.kept_bytes));

  out.Number(std::ssize(pass.steps));
  for (const ClientStep& step : pass.steps) {
    out.Number(static_cast<int64_t>(step.kind));
    WriteKey(out, step.key);
    out.Number(std::bit_cast<int64_t>(step.cache_id.high));
    out.Number(std::bit_cast<int64_t>(step.cache_id.low));
    out.Number(std::ssize(step.inputs));
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      out.Number(step.inputs[i]);
      out.Text(step.names[i]);
    }
    out.Number(std::ssize(step.operands));
    if (step.kind == ClientStep::Kind::kGiven) {
      const std::span<const Value> members = step.members().first(pass.range.count);
      out.Part(Value::Tuple({members.begin(), members.end()}));
    } else {
      shared.insert(shared.end(), step.operands.begin(), step.operands.end());
    }
  }

  out.Number(std::ssize(pass.sinks));
  for (const Sink& sink : pass.sinks) {
    out.Number(static_cast<int64_t>(sink.kind));
    out.Number(sink.step);
    WriteKey(out, sink.key);
    if (sink.folds()) shared.insert(shared.end(), sink.operands.begin(), sink.operands.end());
  }

  WriteRoute(out, pass.delegation.route);
  out.Text(pass.delegation.numerics);
  out.Flag(pass.delegation.measures_traffic);
  out.Flag(pass.delegation.identifies_inputs);
  out.Flag(pass.timeline != nullptr);
  if (pass.timeline) {
    const Timeline::Room room = pass.timeline->room();
    out.Number(room.ops);
    out.Number(room.others);
  }
  return {std::move(shared), std::move(out).Finish()};
}

absl::StatusOr<Pass> DecodePass(const Value& request) {
  const bool is_pair = IsTupleOf(request, 2) && request[0].is_tuple();
  FieldReader in(is_pair ? request[1] : Value());
  const std::span<const Value> shared = is_pair ? request[0].elements() : std::span<const Value>();
  size_t shared_read = 0;
  const auto next_shared = [&] {
    return in.Expect(shared_read < shared.size()) ? shared[shared_read++] : Value();
  };
  Pass pass;
  const auto earlier_step = [&] {
    return static_cast<int>(in.NumberUpTo(std::ssize(pass.steps) - 1));
  };
  CatchUpWith(in.Number());
  MUSTER_ASSIGN_OR_RETURN(pass.range, ReadRange(in));
  pass.kept_bytes = static_cast<size_t>(in.Number());

  for (int64_t n = in.Count(); n > 0 && in.valid(); --n) {
    ClientStep step{.kind = in.EnumUpTo(ClientStep::Kind::kSelect), .key = ReadKey(in)};
    step.cache_id = {std::bit_cast<uint64_t>(in.Number()), std::bit_cast<uint64_t>(in.Number())};
    std::vector<std::string> names;
    for (int64_t inputs = in.Count(); inputs > 0; --inputs) {
      step.inputs.push_back(earlier_step());
      names.emplace_back(in.Text());
    }
    step.names = std::move(names);
    for (int64_t operands = in.NumberUpTo(3); operands > 0; --operands) {
      step.operands.push_back(step.kind == ClientStep::Kind::kGiven ? in.Part() : next_shared());
    }
    in.Expect(IsWellFormed(step, pass.range));
    pass.steps.push_back(std::move(step));
  }

  for (int64_t n = in.Count(); n > 0 && in.valid(); --n) {
    Sink sink{.kind = in.EnumUpTo(Sink::Kind::kKeep), .step = earlier_step(), .key = ReadKey(in)};
    if (sink.folds()) sink.operands = {next_shared(), next_shared(), next_shared()};
    pass.sinks.push_back(std::move(sink));
  }
  in.Expect(shared_read == shared.size());

  pass.delegation = {ReadRoute(in), std::string(in.Text()), in.Flag(), in.Flag()};
  if (in.Flag()) {
    constexpr Timeline::Room kMost;
    pass.timeline = std::make_shared<Timeline>(
        Timeline::Room{in.NumberUpTo(kMost.ops), in.NumberUpTo(kMost.others)});
  }
  return in.Finish(std::move(pass));
}

Value EncodePassResult(PassResult result, const Timeline* timeline) {
  FieldWriter out;
  out.Number(RealMicros());
  out.Number(result.threads);
  for (SinkResult& sink : result.sinks) {
    out.Status(sink.value.status());
    if (sink.failed()) {
      out.Number(sink.failed_client);
    } else {
      out.Part(*std::move(sink.value));
    }
  }
  out.Text(result.report.numerics);
  out.Number(result.report.coordinator);
  out.Number(result.report.aggregated.elements);
  out.Number(result.report.aggregated.bytes);
  WriteVersions(out, result.report.inputs);
  if (IsNumericsOfDevice(result.report.numerics)) {
    out.Text(result.report.device_use.device);
    out.Number(result.report.device_use.device_steps);
    out.Number(result.report.device_use.cpu_steps);
  }
  if (timeline != nullptr) WriteTimeline(out, *timeline);
  return std::move(out).Finish();
}

absl::StatusOr<PassResult> DecodePassResult(Value encoded, const std::vector<Sink::Kind>& sinks,
                                            int64_t num_clients, Timeline* timeline) {
  FieldReader in(std::move(encoded));
  CatchUpWith(in.Number());
  PassResult result{.threads = std::max<int64_t>(1, in.NumberUpTo(kMostPeerThreads))};
  for (const Sink::Kind kind : sinks) {
    SinkResult& sink = result.sinks.emplace_back();
    if (absl::Status status = in.Status(); !status.ok()) {
      sink.Fail(in.Number(), std::move(status));
      continue;
    }
    sink.value = in.Part();
    in.Expect(Sink{.kind = kind}.folds() || IsTupleOf(*sink.value, num_clients));
  }
  result.report = {
      .numerics = std::string(in.Text()),
      .coordinator = in.Number(),
      .aggregated = {in.NumberUpTo(kLargestPeerCount), in.NumberUpTo(kLargestPeerCount)},
      .inputs = ReadVersions(in),
      .device_use = {"cpu"}};
  if (IsNumericsOfDevice(result.report.numerics)) {
    result.report.device_use = {std::string(in.Text()), in.NumberUpTo(kLargestPeerCount),
                                in.NumberUpTo(kLargestPeerCount)};
  }
  if (timeline != nullptr) {
    const Timeline::Contents contents = ReadTimeline(in, timeline->start());
    if (in.valid()) timeline->Add(contents);
  }
  return in.Finish(std::move(result));
}

}  // namespace muster::internal
