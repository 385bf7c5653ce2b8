// Resolvers that block, and values that are made from references and kept behind handles.

#include "muster/executors/call_origin.h"
#include "muster/executors/context.h"
#include "muster/executors/data_resolver.h"
#include "muster/executors/observer.h"
#include "tests/executors/stacks.h"
#include "tests/support/eventually.h"

namespace muster::testing {
namespace {

class Database final : public DataResolver {
 public:
  using Query = std::function<absl::StatusOr<Value>(int row, const CancelToken&)>;
  explicit Database(Query query, int rows_modulo = 1, int remainder = 0)
      : query_(std::move(query)), modulus_(rows_modulo), remainder_(remainder) {}

  bool Holds(const Computation::Data& data) const override {
    return std::stoi(data.uri) % modulus_ == remainder_;
  }
  absl::StatusOr<Value> Resolve(const Computation::Data& data, const std::optional<Type>& /*type*/,
                                const CancelToken& cancel) const override {
    return query_(std::stoi(data.uri), cancel);
  }

 private:
  const Query query_;
  const int modulus_;
  const int remainder_;
};

Computation Row(int row) {
  return Computation(Computation::Data{.uri = std::to_string(row)}, Type::Tensor(DType::kInt32));
}

Value Rows(int count) {
  std::vector<Value> members;
  for (int i = 0; i < count; ++i) members.emplace_back(Row(i));
  return Value::AtClients(std::move(members));
}

Context OnOneThread(Database::Query query) {
  return Context(Must(MakeLocalExecutorFactory(
      {.threads = 1, .data_resolver = std::make_shared<Database>(std::move(query))})));
}

Computation Sum() { return Function("{int32}@CLIENTS", FederatedSum); }

TEST_CASE("A resolver that blocks holds up no other call, wherever its reference is") {
  std::atomic<bool> asked = false;
  std::atomic<bool> answers = false;
  const Context context = OnOneThread([&](int row, const CancelToken&) {
    asked = true;
    return Eventually([&] { return answers.load(); }) ? Value(row) : Value(-1);
  });
  const Computation reads_row(Computation::Lambda{"", Row(7)});
  const Computation each_reads(
      Computation::Call{Intrinsic("federated_eval_at_clients"), reads_row});
  struct Case {
    Computation function;
    std::optional<Value> argument;
    Value result;
  };
  const std::vector<Case> cases = {
      {Sum(), Value::AtClients({Row(7)}), Value::AtServer(7)},
      {Sum(), Value::AtAllClients(Row(7)), Value::AtServer(7)},
      {each_reads, std::nullopt, Value::AtClients({7})},
      {Function("int32", [](const Expr& x) { return x + 1; }), Row(7), 8}};
  const Case& blocked = cases[GENERATE(0, 1, 2, 3)];

  Pending<Value> result =
      context.InvokeAsync(blocked.function, blocked.argument, {.num_clients = 1});
  REQUIRE(Eventually([&] { return asked.load(); }));
  CHECK(Must(context.Invoke(Sum(), Numbers(4))) == Value::AtServer(6));
  answers = true;
  const Value answer = Must(std::move(result).Wait());
  CHECK(answer == blocked.result);
}

TEST_CASE("The waits for clients' small data overlap, and large data is not read ahead") {
  std::atomic<int> started = 0;
  SECTION("small") {
    // After the first, each query ends only when ten are under way, or have been.
    const Context context = OnOneThread([&](int row, const CancelToken&) {
      const bool is_right = CurrentCallOrigin() == CallOrigin{CallRole::kResolve, row};
      ++started;
      return is_right && (row == 0 || Eventually([&] { return started > 10; })) ? Value(row)
                                                                                : Value(-1);
    });
    CHECK(Must(context.Invoke(Sum(), Rows(300))) == Value::AtServer(300 * 299 / 2));
    CHECK(started == 300);
  }
  SECTION("large") {
    const Counter counter;
    const Tensor large = Must(Tensor::Zeros(DType::kInt32, {9 << 20}));
    std::atomic<bool> read_ahead = false;
    const auto query = [&](int row, const CancelToken&) {
      if (*counter.runs != row) read_ahead = true;
      return Value(large);
    };
    const auto e =
        Federating({.num_clients = 4, .scheduler = std::make_shared<Scheduler>(1)},
                   MakeEagerExecutor({.ops = counter.ops}, std::make_shared<Database>(query)));
    std::vector<Value> members;
    for (int i = 0; i < 4; ++i) {
      members.emplace_back(Computation(Computation::Data{.uri = std::to_string(i)},
                                       Type::Tensor(DType::kInt32, {9 << 20})));
    }
    const Computation largest = Function("{int32[?]}@CLIENTS", [](const Expr& x) {
      return FederatedSum(
          FederatedMap(x, [](const Expr& own) { return Counter::Counted(Max(own)); }));
    });
    CHECK(Must(Apply(*e, largest, Value::AtClients(members))) == Value::AtServer(0));
    CHECK(!read_ahead);
  }
}

TEST_CASE("A failing client stops the resolvers of later ones") {
  std::atomic<int> waiting = 0;
  std::atomic<int> stopped = 0;
  const Context context =
      OnOneThread([&](int row, const CancelToken& cancel) -> absl::StatusOr<Value> {
        if (row == 0) return Value(0);
        if (row == 1) {
          Eventually([&] { return waiting == 2; });
          return absl::NotFoundError("no such row");
        }
        ++waiting;
        stopped += Eventually([&] { return cancel.cancelled(); }) ? 1 : 0;
        return cancel.status();
      });
  CHECK_ERROR(context.Invoke(Sum(), Rows(4)), kNotFound, "no such row", "[client 1]");
  CHECK(Eventually([&] { return stopped == 2; }));
}

// A worker that has the even or the odd rows, and adds up the size of what it sends back.
class Shard final : public HandlesOnly {
 public:
  Shard(const Counter& counter, int remainder, Value row)
      : HandlesOnly(Federating(
            {},
            MakeEagerExecutor({.ops = counter.ops},
                              std::make_shared<Database>(
                                  [row](int, const CancelToken&) { return row; }, 2, remainder)))) {
  }

  Pending<Value> Compute(Handle value, const CancelToken& cancel) override {
    return child_->Compute(std::move(value), cancel)
        .Then([this](Value reply) -> absl::StatusOr<Value> {
          bytes_sent += TrafficObserver::Size::Of(reply).bytes;
          return reply;
        });
  }
  void Close() override { child_->Close(); }

  std::atomic<int64_t> bytes_sent = 0;
};

TEST_CASE("Clients' state behind handles costs the same in every round") {
  const Counter counter;
  const Worker even{"even", std::make_shared<Shard>(counter, 0, 1)};
  const Worker odd{"odd", std::make_shared<Shard>(counter, 1, 1)};
  const auto one = [](int, const CancelToken&) { return Value(1); };
  const std::vector stacks = {
      Composing({even, odd}, {.num_clients = 2}),
      Composing({{"middle", Composing({even, odd}, {})}}, {.num_clients = 2}),
      Federating({.num_clients = 2},
                 MakeEagerExecutor({.ops = counter.ops}, std::make_shared<Database>(one)))};
  Executor& e = *stacks[GENERATE(0, 1, 2)];
  const Computation round =
      Function("<{int32}@CLIENTS,{int32}@CLIENTS>", [](const Expr& state, const Expr& data) {
        const Expr next = FederatedMap(Tuple({state, data}), [](const Expr& own, const Expr& row) {
          return Counter::Counted(own + row);
        });
        return Tuple({next, FederatedSum(next)});
      });

  const Handle data = e.CreateValue(Rows(2));
  Handle state = data;
  const auto run_rounds = [&](int first, int last) {
    for (int i = first; i <= last; ++i) {
      const Handle both = CallOn(e, round, {state, data});
      state = e.CreateSelection(both, size_t{0});
      REQUIRE(Must(e.Compute(e.CreateSelection(both, size_t{1})).Wait()) ==
              Value::AtServer(2 * (i + 1)));
    }
  };
  run_rounds(1, 150);
  // The state does not depend on what the workers remember.
  even.executor->Close();
  run_rounds(151, 300);
  CHECK(*counter.runs == 600);
}

TEST_CASE("State is kept beyond the bound on other members") {
  const Counter counter;
  const auto e = Federating({.num_clients = 2, .kept_member_bytes = 0},
                            MakeEagerExecutor({.ops = counter.ops}));
  const Computation step = Function("{int32}@CLIENTS", [](const Expr& state) {
    return FederatedMap(state, [](const Expr& own) { return Counter::Counted(own + 1); });
  });
  Handle state = e->CreateValue(Numbers(2));
  for (int round = 1; round <= 20; ++round) {
    *counter.runs = 0;
    state = CallOn(*e, step, {state});
    CHECK(Must(e->Compute(CallOn(*e, Sum(), {state})).Wait()) == Value::AtServer(1 + 2 * round));
    if (round > 4) CHECK(*counter.runs == 2);
  }
}

TEST_CASE("What a handle holds of the workers' data stays on the workers") {
  constexpr int kSize = 100'000;
  const Counter counter;
  const Value row = Tensor::Vector<int32_t>(std::vector(kSize, 3));
  const auto even = std::make_shared<Shard>(counter, 0, row);
  const auto e = Composing({{"even", even}}, {.num_clients = 1});
  const Computation prepare = Function("{int32[?]}@CLIENTS", [](const Expr& data) {
    return FederatedMap(data, [](const Expr& own) { return Counter::Counted(own * 2); });
  });
  const Computation largest = Function("{int32[?]}@CLIENTS", [](const Expr& data) {
    return FederatedSum(FederatedMap(data, [](const Expr& own) { return Max(own); }));
  });
  const Computation reference(Computation::Data{.uri = "0"}, Type::Tensor(DType::kInt32, {kSize}));
  const Handle prepared = CallOn(*e, prepare, {e->CreateValue(Value::AtClients({reference}))});
  for (int round = 0; round < 10; ++round) {
    if (round == 5) even->Close();  // It forgets, and so prepares the data once more.
    CHECK(Must(e->Compute(CallOn(*e, largest, {prepared})).Wait()) == Value::AtServer(6));
  }
  CHECK(*counter.runs == 2);
  CHECK(even->bytes_sent < kSize);
}

}  // namespace
}  // namespace muster::testing
