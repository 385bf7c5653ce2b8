#include <atomic>
#include <functional>
#include <latch>
#include <set>
#include <stdexcept>
#include <thread>

#include "muster/base/cancellation.h"
#include "muster/base/digest.h"
#include "muster/base/pending.h"
#include "muster/base/random_key.h"
#include "muster/base/scheduler.h"
#include "muster/base/status.h"
#include "muster/base/support/lru_cache.h"
#include "tests/support/status.h"

namespace muster {
namespace {

using testing::Must;

TEST_CASE("Concat formats mixed pieces, and Quote tames foreign text") {
  CHECK(Concat("a", std::string("b"), 'c', -3, uint8_t{7}, 0.1F, true) == "abc-370.1true");
  CHECK(Quote("é\n\x1b[2J\xff") == "'é\\x0a\\x1b[2J\\xff'");
  // A C1 control, an overlong form, a surrogate, a code beyond Unicode, and a character cut short.
  CHECK(Quote("\xc2\x9b\xc0\xaf\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82~😀") ==
        R"('\xc2\x9b\xc0\xaf\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82~😀')");
  CHECK(Quote(std::string(500, 'x')).size() == 205);
  CHECK_ERROR(Annotate(NotFound("gone"), "client ", 3), kNotFound, "gone [client 3]");
}

TEST_CASE("A pending result reaches its consumer, set before or after") {
  Promise<int> promise;
  Pending<int> doubled = promise.pending().Then([](int x) { return absl::StatusOr<int>(2 * x); });
  CHECK_FALSE(doubled.ready());
  const std::jthread producer([&] { promise.Set(21); });
  const int result = Must(std::move(doubled).Wait());
  CHECK(result == 42);

  const auto never = [](int) -> absl::StatusOr<int> { throw std::logic_error("skipped"); };
  CHECK_ERROR(Pending<int>(NotFound("gone")).Then(never).Wait(), kNotFound, "gone");
  Pending<int> orphan = Promise<int>().pending();
  const absl::StatusOr<int> dropped = std::move(orphan).Wait();
  CHECK_ERROR(dropped, kAborted, "dropped");
}

TEST_CASE("Cancellation flows down to children, with its first reason") {
  const CancelSource parent;
  const CancelToken child = CancelSource(parent.token()).token();
  int calls = 0;
  const CancelRegistration kept = child.OnCancel([&] { calls += 1; });
  static_cast<void>(child.OnCancel([&] { calls += 10; }));
  CHECK(child.status().ok());
  parent.Cancel(absl::AbortedError("first"));
  parent.Cancel(absl::AbortedError("second"));
  CHECK(calls == 1);
  CHECK_ERROR(child.status(), kAborted, "first");
}

TEST_CASE("A deadline cancels the tokens below it") {
  const CancelToken child = CancelSource(CancelToken::After(absl::Milliseconds(5))).token();
  Promise<int> woken;
  Pending<int> pending = woken.pending();
  const auto registration = child.OnCancel([woken = std::move(woken)]() mutable { woken.Set(1); });
  Must(std::move(pending).Wait());
  CHECK_ERROR(child.status(), kDeadlineExceeded, "deadline");
  CHECK(child.deadline() < absl::InfiniteFuture());
}

TEST_CASE("A scheduler finishes its tasks on no more threads than it has") {
  std::mutex mutex;
  std::set<std::thread::id> threads;
  int done = 0;
  {
    Scheduler scheduler(3);
    for (int i = 0; i < 500; ++i) {
      scheduler.Post([&] {
        const std::lock_guard lock(mutex);
        threads.insert(std::this_thread::get_id());
        ++done;
      });
    }
  }
  CHECK(done == 500);
  CHECK(threads.size() <= 3);
}

TEST_CASE("A scheduler that is being destroyed runs the tasks that its tasks post") {
  std::atomic<int> done = 0;
  std::function<void(Scheduler*, int)> relay = [&](Scheduler* scheduler, int left) {
    ++done;
    if (left == 0) return;
    scheduler->Post([&, scheduler, left] { relay(scheduler, left - 1); });
    scheduler->PostBlocking([&, scheduler, left] { relay(scheduler, left - 1); });
  };
  {
    Scheduler scheduler(4);
    relay(&scheduler, 8);
  }
  CHECK(done == 511);
}

TEST_CASE("ParallelFor finishes inside a task of a full pool, and passes on an exception") {
  Scheduler scheduler(1);
  std::atomic<int64_t> sum = 0;
  std::latch finished(1);
  scheduler.Post([&] {
    scheduler.ParallelFor(100, [&](int64_t i) { sum += i; });
    finished.count_down();
  });
  finished.wait();
  CHECK(sum == 4950);
  CHECK_THROWS_AS(Scheduler(4).ParallelFor(9, [](int64_t) { throw std::bad_alloc(); }),
                  std::bad_alloc);
}

TEST_CASE("Digests tell fields apart, and keys follow their seed") {
  CHECK(Digester().AddText("ab").AddText("c").Finish() !=
        Digester().AddText("a").AddText("bc").Finish());
  CHECK(RandomKey::FromSeed(1, 2) == RandomKey::FromSeed(1, 2));
  CHECK(RandomKey::FromSeed(1, 2).low != RandomKey::FromSeed(2, 1).low);
  CHECK(RandomKey::FromSeed(1, 2).start_time < RandomKey::FromSeed(1, 3).start_time);
  CHECK(RandomKey::Fresh().low != RandomKey::Fresh().low);
}

TEST_CASE("The cache drops what was used longest ago") {
  internal::LruCache<int, int> cache(10);
  cache.Insert(1, 100, 4);
  cache.Insert(2, 200, 4);
  CHECK(cache.Find(1) == 100);
  cache.Insert(3, 300, 4);
  CHECK(cache.Find(2) == std::nullopt);
  CHECK(cache.Insert(1, 111, 4) == 100);
}

}  // namespace
}  // namespace muster
