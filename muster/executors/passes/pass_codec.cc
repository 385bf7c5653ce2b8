#include "muster/executors/passes/pass_codec.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "muster/base/limits.h"
#include "muster/base/status.h"
#include "muster/base/support/system/clocks.h"
#include "muster/base/support/timeline.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/passes/merge_tree.h"

namespace muster::internal {
namespace {

constexpr int64_t kMostThreads = std::numeric_limits<int32_t>::max();

absl::Status Malformed() { return InvalidArgument("a message of ", kPassUri, " is malformed"); }

bool IsTupleOf(const Value& value, size_t count) {
  return value.is_tuple() && value.elements().size() == count;
}

template <typename T>
bool IsVectorOf(const Value& value) {
  return value.is_tensor() && value.tensor().dtype() == kDTypeOf<T> && value.tensor().rank() == 1;
}

// Reads a list from the front. Past its end it gives defaults, and remembers that.
template <typename T>
class Reader {
 public:
  explicit Reader(std::span<const T> items) : items_(items) {}

  T Next() {
    overrun_ |= items_.empty();
    return items_.empty() ? T() : std::exchange(items_, items_.subspan(1))[0];
  }

  // A number from 0 to `most`.
  int64_t NextUpTo(int64_t most) {
    const int64_t number = Next();
    overrun_ |= number < 0 || number > most;
    return overrun_ ? 0 : number;
  }

  int64_t remaining() const { return std::ssize(items_); }
  bool ended_exactly() const { return !overrun_ && items_.empty(); }

 private:
  std::span<const T> items_;
  bool overrun_ = false;
};

void AppendKey(const RandomKey& key, std::vector<int64_t>& numbers) {
  numbers.insert(numbers.end(),
                 {std::bit_cast<int64_t>(key.high), std::bit_cast<int64_t>(key.low),
                  std::bit_cast<int64_t>(key.start_time), std::bit_cast<int64_t>(key.end_time),
                  key.clock_step, key.clock_phase, std::bit_cast<int64_t>(key.repeatable)});
}

RandomKey ReadKey(Reader<int64_t>& numbers) {
  constexpr int64_t kMost = std::numeric_limits<uint32_t>::max();
  return {.high = std::bit_cast<uint64_t>(numbers.Next()),
          .low = std::bit_cast<uint64_t>(numbers.Next()),
          .start_time = std::bit_cast<double>(numbers.Next()),
          .end_time = std::bit_cast<double>(numbers.Next()),
          .clock_step = static_cast<uint32_t>(numbers.NextUpTo(kMost)),
          .clock_phase = static_cast<uint32_t>(numbers.NextUpTo(kMost)),
          .repeatable = std::bit_cast<uint64_t>(numbers.Next())};
}

bool IsWellFormed(const Step& step, const ClientRange& range) {
  const size_t inputs = step.inputs.size();
  const size_t operands = step.operands.size();
  switch (step.kind) {
    case Step::Kind::kGiven:
      return inputs == 0 && operands == 1 && IsTupleOf(step.operands[0], range.count);
    case Step::Kind::kSame:
    case Step::Kind::kEval:
      return inputs == 0 && operands == 1;
    case Step::Kind::kMap:
      return (inputs == 1 || inputs == 2) && operands == 1;
    case Step::Kind::kSelect:
      return inputs == 1 && (operands == 2 || operands == 3);
    case Step::Kind::kZip:
      break;
  }
  return operands == 0;
}

class PassDecoder {
 public:
  PassDecoder(const Value& outline, const Value& shared, const Value& own)
      : numbers_(outline[0].tensor().values<int64_t>()),
        names_(outline[1].tensor().values<std::string>()),
        shared_(shared.elements()),
        own_(own.elements()) {}

  absl::StatusOr<Pass> Decode() && {
    MUSTER_RETURN_IF_ERROR(ReadRange(own_.Next()));
    CatchUpWith(numbers_.Next());
    pass_.kept_bytes = static_cast<size_t>(numbers_.Next());
    for (int64_t n = numbers_.NextUpTo(numbers_.remaining()); n > 0; --n) {
      if (!IsWellFormed(pass_.steps.emplace_back(ReadStep()), pass_.range)) return Malformed();
    }
    for (int64_t n = numbers_.NextUpTo(numbers_.remaining()); n > 0; --n) {
      Sink& sink = pass_.sinks.emplace_back();
      sink.kind = static_cast<Sink::Kind>(numbers_.NextUpTo(static_cast<int>(Sink::Kind::kKeep)));
      sink.step = static_cast<int>(numbers_.NextUpTo(std::ssize(pass_.steps) - 1));
      sink.key = ReadKey(numbers_);
      if (sink.folds()) sink.operands = {shared_.Next(), shared_.Next(), shared_.Next()};
    }
    if (numbers_.remaining() > 0) {
      constexpr Timeline::Room kMost;
      pass_.timeline = std::make_shared<Timeline>(
          Timeline::Room{numbers_.NextUpTo(kMost.ops), numbers_.NextUpTo(kMost.others)});
    }
    const bool whole = numbers_.ended_exactly() && names_.ended_exactly() &&
                       shared_.ended_exactly() && own_.ended_exactly();
    return whole ? absl::StatusOr<Pass>(std::move(pass_)) : Malformed();
  }

 private:
  absl::Status ReadRange(const Value& encoded) {
    if (!IsVectorOf<int64_t>(encoded)) return Malformed();
    Reader<int64_t> numbers(encoded.tensor().values<int64_t>());
    ClientRange& range = pass_.range;
    range.total = numbers.Next();
    range.first = numbers.Next();
    range.count = numbers.Next();
    while (numbers.remaining() > 0)
      range.clients.push_back(numbers.NextUpTo(SinkResult::kNoClient - 1));
    // A group of a larger cohort has its own total, and that cohort's numbers.
    const int64_t most = GetLimits().max_clients;
    if (range.total > most || (!range.clients.empty() && range.clients.back() >= most)) {
      return ResourceExhausted("a pass has more than ", most, " clients (max-clients)");
    }
    const bool numbered = range.clients.empty() || std::ssize(range.clients) == range.count;
    return numbers.ended_exactly() && numbered && std::ranges::is_sorted(range.clients) &&
                   IsSubtree(range)
               ? absl::OkStatus()
               : Malformed();
  }

  Step ReadStep() {
    Step step;
    step.kind = static_cast<Step::Kind>(numbers_.NextUpTo(static_cast<int>(Step::Kind::kSelect)));
    step.key = ReadKey(numbers_);
    std::vector<std::string> names;
    for (int64_t n = numbers_.NextUpTo(numbers_.remaining()); n > 0; --n) {
      step.inputs.push_back(static_cast<int>(numbers_.NextUpTo(std::ssize(pass_.steps) - 1)));
      names.push_back(names_.Next());
    }
    step.names = std::move(names);
    for (int64_t n = numbers_.NextUpTo(3); n > 0; --n) {
      step.operands.push_back(step.kind == Step::Kind::kGiven ? own_.Next() : shared_.Next());
    }
    return step;
  }

  Reader<int64_t> numbers_;
  Reader<std::string> names_;
  Reader<Value> shared_;
  Reader<Value> own_;
  Pass pass_;
};

}  // namespace

EncodedPass EncodePass(const Pass& pass) {
  const ClientRange& range = pass.range;
  std::vector<int64_t> position = {range.total, range.first, range.count};
  position.insert(position.end(), range.clients.begin(), range.clients.end());
  std::vector<Value> own = {Tensor::Vector<int64_t>(position)};
  std::vector<Value> shared;
  std::vector<std::string> names;

  std::vector<int64_t> numbers = {RealMicros(), static_cast<int64_t>(pass.kept_bytes),
                                  std::ssize(pass.steps)};
  for (const Step& step : pass.steps) {
    numbers.push_back(static_cast<int64_t>(step.kind));
    AppendKey(step.key, numbers);
    numbers.push_back(std::ssize(step.inputs));
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      numbers.push_back(step.inputs[i]);
      names.emplace_back(step.names[i]);
    }
    numbers.push_back(std::ssize(step.operands));
    if (step.kind == Step::Kind::kGiven) {
      const std::span<const Value> members = step.members().first(range.count);
      own.push_back(Value::Tuple({members.begin(), members.end()}));
    } else {
      shared.insert(shared.end(), step.operands.begin(), step.operands.end());
    }
  }
  numbers.push_back(std::ssize(pass.sinks));
  for (const Sink& sink : pass.sinks) {
    numbers.insert(numbers.end(), {static_cast<int64_t>(sink.kind), sink.step});
    AppendKey(sink.key, numbers);
    if (sink.folds()) shared.insert(shared.end(), sink.operands.begin(), sink.operands.end());
  }
  if (pass.timeline) {
    const Timeline::Room room = pass.timeline->room();
    numbers.insert(numbers.end(), {room.ops, room.others});
  }
  return {TupleOf(Tensor::Vector<int64_t>(numbers), Tensor::Vector<std::string>(names)),
          std::move(shared), Value::Tuple(std::move(own))};
}

absl::StatusOr<Pass> DecodePass(const Value& request) {
  if (!IsTupleOf(request, 3) || !IsTupleOf(request[0], 2) || !IsVectorOf<int64_t>(request[0][0]) ||
      !IsVectorOf<std::string>(request[0][1]) || !request[1].is_tuple() || !request[2].is_tuple()) {
    return Malformed();
  }
  return PassDecoder(request[0], request[1], request[2]).Decode();
}

// <[the time, threads, then each sink's code and failed client], each sink's message, each sink's
// value>
Value EncodePassResult(PassResult result) {
  std::vector<int64_t> numbers = {RealMicros(), result.threads};
  std::vector<std::string> messages;
  std::vector<Value> values;
  for (SinkResult& sink : result.sinks) {
    numbers.insert(numbers.end(), {sink.value.status().raw_code(), sink.failed_client});
    messages.emplace_back(sink.value.status().message());
    values.push_back(std::move(sink.value).value_or(Value()));
  }
  return TupleOf(Tensor::Vector<int64_t>(numbers), Tensor::Vector<std::string>(messages),
                 Value::Tuple(std::move(values)));
}

absl::StatusOr<PassResult> DecodePassResult(Value encoded, const std::vector<Sink::Kind>& sinks,
                                            int64_t num_clients) {
  if (!IsTupleOf(encoded, 3) || !IsVectorOf<int64_t>(encoded[0]) ||
      !IsVectorOf<std::string>(encoded[1]) || !IsTupleOf(encoded[2], sinks.size())) {
    return Malformed();
  }
  std::vector<Value> parts = std::move(encoded).TakeParts();
  std::vector<Value> values = std::move(parts[2]).TakeParts();
  Reader<int64_t> numbers(parts[0].tensor().values<int64_t>());
  Reader<std::string> messages(parts[1].tensor().values<std::string>());
  CatchUpWith(numbers.Next());
  PassResult result{.threads = std::max<int64_t>(1, numbers.NextUpTo(kMostThreads))};
  for (size_t i = 0; i < sinks.size(); ++i) {
    const auto code = static_cast<absl::StatusCode>(
        numbers.NextUpTo(static_cast<int>(absl::StatusCode::kUnauthenticated)));
    const int64_t client = numbers.Next();
    const absl::Status status(code, messages.Next());
    if (status.ok() && !Sink{.kind = sinks[i]}.folds() && !IsTupleOf(values[i], num_clients)) {
      return Malformed();
    }
    SinkResult& sink = result.sinks.emplace_back(SinkResult{std::move(values[i])});
    if (!status.ok()) sink.Fail(client, status);
  }
  if (!numbers.ended_exactly() || !messages.ended_exactly()) return Malformed();
  return result;
}

}  // namespace muster::internal
