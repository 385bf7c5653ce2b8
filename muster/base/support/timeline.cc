#include "muster/base/support/timeline.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_set.h"
#include "muster/base/support/counters.h"
#include "muster/base/text.h"

namespace muster::internal {
namespace {

constexpr size_t kShards = 32;
constexpr size_t kLongestText = 200;

std::atomic<Timeline*> process_timeline = nullptr;

thread_local const ClientSpan* current_client = nullptr;
// The own time of all the ops that have ended on this thread.
thread_local int64_t counted_nanoseconds = 0;

template <typename Clock>
int64_t Nanoseconds() {
  return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

}  // namespace

// Threads seldom share one, so its lock is seldom waited for.
struct Timeline::Shard {
  std::string_view Intern(std::string_view text) {
    if (text.empty()) return {};
    const absl::string_view kept = ToAbsl(text.substr(0, kLongestText));
    const auto found = texts.find(kept);
    return found != texts.end() ? *found : *texts.emplace(kept).first;
  }

  void Count(std::string_view op, OpTime time) {
    OpTime& total = ops[ToAbsl(op)];
    total.calls += time.calls;
    total.nanoseconds += time.nanoseconds;
  }

  mutable std::mutex mutex;
  std::deque<Span> spans;
  absl::node_hash_set<std::string> texts;
  absl::flat_hash_map<std::string, OpTime> ops;
  int64_t dropped = 0;
};

int64_t Timeline::Now() {
  using std::chrono::steady_clock;
  static const int64_t offset =
      Nanoseconds<std::chrono::system_clock>() - Nanoseconds<steady_clock>();
  return Nanoseconds<steady_clock>() + offset;
}

Timeline* Timeline::OfProcess() { return process_timeline.load(std::memory_order_acquire); }

void Timeline::StartOfProcess() {
  static auto* const timeline = new Timeline(Room());
  process_timeline = timeline;
}

Timeline::Timeline(Room room)
    : room_for_ops_(room.ops), room_for_others_(room.others), shards_(kShards) {
  ++existing;
}

Timeline::~Timeline() { --existing; }

Timeline::Room Timeline::room() const {
  return {std::max<int64_t>(room_for_ops_, 0), std::max<int64_t>(room_for_others_, 0)};
}

Timeline::Shard& Timeline::OwnShard() { return shards_[ThreadNumber() % kShards]; }

void Timeline::Keep(Shard& shard, Span span) {
  std::atomic<int64_t>& room = span.kind == Kind::kOp ? room_for_ops_ : room_for_others_;
  if (room <= 0 || --room < 0) {
    ++shard.dropped;
    return;
  }
  for (std::string_view* text : {&span.worker, &span.name, &span.detail}) {
    *text = shard.Intern(*text);
  }
  shard.spans.push_back(span);
}

void Timeline::Add(const Span& span) {
  Shard& shard = OwnShard();
  const std::lock_guard lock(shard.mutex);
  Keep(shard, span);
}

void Timeline::AddOp(const Span& span, int64_t own_nanoseconds) {
  Shard& shard = OwnShard();
  const std::lock_guard lock(shard.mutex);
  shard.Count(span.name, {1, own_nanoseconds});
  Keep(shard, span);
}

void Timeline::Add(const Contents& contents) {
  Shard& shard = OwnShard();
  const std::lock_guard lock(shard.mutex);
  for (const auto& [op, time] : contents.ops) shard.Count(op, time);
  for (const Span& span : contents.spans) Keep(shard, span);
  shard.dropped += contents.dropped;
}

Timeline::Contents Timeline::Read() const {
  Contents all;
  for (const Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    all.spans.insert(all.spans.end(), shard.spans.begin(), shard.spans.end());
    all.dropped += shard.dropped;
    for (const auto& [op, time] : shard.ops) {
      all.ops[op].calls += time.calls;
      all.ops[op].nanoseconds += time.nanoseconds;
    }
  }
  return all;
}

OpSpan::OpSpan(std::string_view op, std::string_view node)
    : span_{.thread = ThreadNumber(), .name = op, .detail = node, .start = Timeline::Now()},
      counted_before_(counted_nanoseconds) {}

OpSpan::~OpSpan() {
  span_.end = Timeline::Now();
  // An op that waited on a coroutine may end on another thread, whose count says nothing of it.
  const int64_t inside = counted_nanoseconds - counted_before_;
  const int64_t own =
      span_.thread == ThreadNumber() ? std::max<int64_t>(span_.end - span_.start - inside, 0) : 0;
  if (current_client != nullptr) {
    span_.client = current_client->client_;
    if (current_client->timeline_ != nullptr) current_client->timeline_->AddOp(span_, own);
  }
  if (Timeline* const process = Timeline::OfProcess()) process->AddOp(span_, own);
  // The time of this bookkeeping is no part of the op around this one.
  counted_nanoseconds += own + (Timeline::Now() - span_.end);
}

void ClientSpan::Begin(Timeline* timeline, int64_t client) {
  timeline_ = timeline;
  client_ = client;
  outer_ = std::exchange(current_client, this);
  start_ = Timeline::Now();
}

void ClientSpan::End() {
  current_client = outer_;
  const Timeline::Span span{.kind = Timeline::Kind::kClient,
                            .thread = ThreadNumber(),
                            .client = client_,
                            .start = start_,
                            .end = Timeline::Now()};
  for (Timeline* const timeline : {timeline_, Timeline::OfProcess()}) {
    if (timeline != nullptr) timeline->Add(span);
  }
}

}  // namespace muster::internal
