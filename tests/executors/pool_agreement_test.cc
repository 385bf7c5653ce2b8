// A pool's workers must agree on what their shared names stand for.

#include <atomic>
#include <stdexcept>

#include "muster/executors/data_resolver.h"
#include "tests/executors/stacks.h"
#include "tests/support/files.h"
#include "tests/support/scratch_folder.h"

namespace muster::testing {
namespace {

// Gives the data "N" the value that a function gives for N. It holds none where that gives nothing.
class Store final : public DataResolver {
 public:
  using Contents = std::function<std::optional<int>(int)>;
  explicit Store(Contents contents) : contents_(std::move(contents)) {}

  bool Holds(const Computation::Data& data) const override {
    return contents_(std::stoi(data.uri)).has_value();
  }
  absl::StatusOr<Value> Resolve(const Computation::Data& data, const std::optional<Type>&,
                                const CancelToken&) const override {
    ++reads;
    const std::optional<int> value = contents_(std::stoi(data.uri));
    return value ? absl::StatusOr<Value>(*value) : absl::NotFoundError("not here");
  }

  mutable std::atomic<int> reads = 0;

 private:
  Contents contents_;
};

Worker Holding(std::string name, std::shared_ptr<const DataResolver> resolver) {
  return {std::move(name), Federating({}, MakeEagerExecutor({}, std::move(resolver)))};
}

Worker Holding(std::string name, Store::Contents contents) {
  return Holding(std::move(name), std::make_shared<Store>(std::move(contents)));
}

Worker Reading(std::string name, const ScratchFolder& root) {
  return {std::move(name), Federating({}, MakeEagerExecutor({.data_root = root.path()}))};
}

Worker Coordinator(std::string name, std::vector<Worker> workers) {
  return {std::move(name), Composing(std::move(workers), {})};
}

Value Reference(int number) {
  return Computation(Computation::Data{.uri = std::to_string(number)}, Type::Tensor(DType::kInt32));
}

Value References(int count) {
  std::vector<Value> members;
  for (int i = 0; i < count; ++i) members.push_back(Reference(i));
  return Value::AtClients(std::move(members));
}

absl::StatusOr<Value> RunOn(std::vector<Worker> workers, const Computation& function,
                            const Value& members, int64_t clients) {
  return Apply(*Composing(std::move(workers), {.num_clients = clients}), function, members);
}

absl::StatusOr<Value> SumOn(std::vector<Worker> workers, const Value& members, int64_t clients) {
  return RunOn(std::move(workers), Function("{int32}@CLIENTS", FederatedSum), members, clients);
}

std::optional<int> Same(int n) { return n; }

TEST_CASE("Holders of one reference must hold the same value") {
  const Worker a = Holding("a", Same);
  const Worker copy = Holding("copy", Same);
  const Worker b = Holding("b", [](int n) { return n == 7 ? 100 : n; });
  CHECK(Must(SumOn({a, copy}, References(10), 10)) == Value::AtServer(45));
  CHECK(Must(SumOn({a, b}, References(7), 7)) == Value::AtServer(21));

  const absl::Status refused = SumOn({a, b, copy}, References(10), 10).status();
  CHECK_ERROR(refused, kFailedPrecondition, "data('7')", "at a, copy;", "at b.");
  CHECK(SumOn({copy, b, a}, References(10), 10).status() == refused);

  CHECK_ERROR(SumOn({Coordinator("x", {a, b})}, References(10), 10), kFailedPrecondition,
              "at x > a;", "at x > b.");
  CHECK_ERROR(SumOn({Coordinator("x", {a}), Coordinator("y", {b})}, References(10), 10),
              kFailedPrecondition, "at x > a;", "at y > b.");

  // One client runs on one worker, whichever is first.
  CHECK_ERROR(SumOn({a, b}, Value::AtAllClients(Reference(7)), 1), kFailedPrecondition,
              "data('7')");
  CHECK(Must(SumOn({a, b}, Value::AtAllClients(Reference(6)), 5)) == Value::AtServer(30));
}

TEST_CASE("Data with one holder is read once") {
  const auto part = [](int which) {
    return std::make_shared<Store>(
        [=](int n) { return n % 2 == which ? std::optional(n) : std::nullopt; });
  };
  const auto even = part(0);
  const auto odd = part(1);
  CHECK(Must(SumOn({Holding("a", even), Holding("b", odd)}, References(10), 10)) ==
        Value::AtServer(45));
  CHECK(even->reads + odd->reads == 10);
}

TEST_CASE("A resolver's exception fails the call, and loses no worker") {
  const Worker broken = Holding("b", [](int) -> int { throw std::runtime_error("no index"); });
  CHECK_ERROR(SumOn({Holding("a", Same), broken}, References(3), 3), kInternal, "no index",
              "[worker b]");
  CHECK_ERROR(SumOn({Coordinator("x", {broken})}, References(3), 3), kInternal, "no index",
              "[worker b] [worker x]");
}

Computation EachClientRuns(const std::string& op, const std::string& path, const Type& result) {
  return Function("{int32}@CLIENTS", [&](const Expr& x) {
    return FederatedMap(x, [&](const Expr&) { return RawOp(op, {Constant(path)}, {}, result); });
  });
}

TEST_CASE("A file that clients open by name must be the same on every worker") {
  const ScratchFolder first;
  const ScratchFolder second;
  for (const ScratchFolder* root : {&first, &second}) {
    WriteBytes(*root / "words.txt", "one");
    WriteBytes(*root / "unused.txt", root->path());
  }
  const Worker a = Reading("a", first);
  const Worker b = Reading("b", second);
  const std::vector<std::vector<Worker>> layouts = {
      {a, b}, {Coordinator("x", {a, b})}, {Coordinator("x", {a}), b}};
  const std::vector<Worker>& pool = layouts[GENERATE(0, 1, 2)];
  // With one client, only one of the workers ever opens the file.
  const auto read = [&](const std::string& path) {
    return RunOn(pool, EachClientRuns("ReadFile", path, Type::Tensor(DType::kString)), Numbers(1),
                 1);
  };
  CHECK(Must(read("words.txt")).member() == Value("one"));
  CHECK_ERROR(read("nowhere.txt"), kNotFound, "nowhere.txt");

  WriteBytes(second / "words.txt", "two");
  const absl::Status refused = read("words.txt").status();
  CHECK_ERROR(refused, kFailedPrecondition, "the file 'words.txt'");
  CHECK_THAT(std::string(refused.message()),
             Catch::Matches(".* at (x > )?a[;.].*") && Catch::Matches(".* at (x > )?b[;.].*"));
  std::filesystem::remove(second / "words.txt");
  CHECK_ERROR(read("words.txt"), kFailedPrecondition, "the file 'words.txt'", "none at");

  const auto list = [&](const std::string& pattern) {
    const Type names = Type::Tensor(DType::kString, {-1});
    return RunOn(pool, EachClientRuns("MatchingFiles", pattern, names), Numbers(1), 1);
  };
  CHECK(Must(list("un*")).member().tensor().size() == 1);
  CHECK_ERROR(list("*.txt"), kFailedPrecondition, "that match '*.txt'");
}

TEST_CASE("A worker that lacks an op is named") {
  const Computation counted = Function("{int32}@CLIENTS", [](const Expr& x) {
    return FederatedSum(FederatedMap(x, Counter::Counted));
  });
  CHECK_ERROR(RunOn({Coordinator("x", {{"plain", Federating({})}})}, counted, Numbers(2), 2),
              kUnimplemented, "'Counted'", "[worker plain] [worker x]");
}

}  // namespace
}  // namespace muster::testing
