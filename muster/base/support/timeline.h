// What ran when and where: the record behind --trace.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace muster::internal {

// A bounded list of spans, and the time that each op took in all. Safe on any thread.
class Timeline {
 public:
  enum class Kind : uint8_t { kOp, kClient, kRange, kCall };

  struct Span {
    Kind kind = Kind::kOp;
    int32_t thread = 0;       // From 1; 0 for a range or a call, which belongs to no thread.
    std::string_view worker;  // Empty for this process.
    std::string_view name;    // Of an op or a call.
    std::string_view detail;  // An op's node; or how a range or a call ended.
    int64_t client = -1;      // For a range, the first.
    int64_t clients = 0;      // How many a range has.
    int64_t start = 0;
    int64_t end = 0;
  };

  // It leaves out the ops that ran inside this one, such as a loop's body.
  struct OpTime {
    int64_t calls = 0;
    int64_t nanoseconds = 0;
  };

  // Ops have a bound of their own, so that they cannot crowd out the clients.
  struct Room {
    int64_t ops = 400'000;
    int64_t others = 100'000;
  };

  // The spans' texts last as long as the timeline that they were read from.
  struct Contents {
    std::vector<Span> spans;
    std::map<std::string, OpTime, std::less<>> ops;  // They count the dropped spans too.
    int64_t dropped = 0;
  };

  // Nanoseconds since 1970, on a clock that never goes back.
  static int64_t Now();

  // Whether this process has any timeline. One load, so it suits inner loops.
  static bool AnyExists() { return existing.load(std::memory_order_relaxed) > 0; }

  // The timeline of everything that this process does. Null until it is started; then it stays.
  static Timeline* OfProcess();
  static void StartOfProcess();

  explicit Timeline(Room room);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  int64_t start() const { return start_; }
  Room room() const;

  // These copy the texts, and drop the spans for which there is no room.
  void Add(const Span& span);
  void AddOp(const Span& span, int64_t own_nanoseconds);
  void Add(const Contents& contents);

  Contents Read() const;

 private:
  struct Shard;
  Shard& OwnShard();
  void Keep(Shard& shard, Span span);

  static inline std::atomic<int> existing = 0;

  const int64_t start_ = Now();
  std::atomic<int64_t> room_for_ops_;
  std::atomic<int64_t> room_for_others_;
  std::vector<Shard> shards_;
};

// Adds its own lifetime, as an op, to the process's timeline and to that of the thread's client.
// Make one only if Timeline::AnyExists(). The texts must outlive it.
class OpSpan {
 public:
  OpSpan(std::string_view op, std::string_view node);
  OpSpan(const OpSpan&) = delete;
  OpSpan& operator=(const OpSpan&) = delete;
  ~OpSpan();

 private:
  Timeline::Span span_;
  int64_t counted_before_;
};

// Adds its own lifetime as a client's, and gives the ops that this thread runs meanwhile to that
// client. They go to the process's timeline, and to `timeline` unless that is null.
class ClientSpan {
 public:
  ClientSpan(Timeline* timeline, int64_t client) {
    if (Timeline::AnyExists()) [[unlikely]]
      Begin(timeline, client);
  }
  ClientSpan(const ClientSpan&) = delete;
  ClientSpan& operator=(const ClientSpan&) = delete;
  ~ClientSpan() {
    if (start_ != 0) [[unlikely]]
      End();
  }

 private:
  friend class OpSpan;
  void Begin(Timeline* timeline, int64_t client);
  void End();

  int64_t start_ = 0;
  Timeline* timeline_ = nullptr;
  int64_t client_ = 0;
  const ClientSpan* outer_ = nullptr;
};

}  // namespace muster::internal
