// Sites that join, fall behind, leave and come back.

#include <atomic>
#include <numeric>

#include "muster/builder/builder.h"
#include "tests/sites/federation.h"
#include "tests/support/eventually.h"

namespace muster::testing {
namespace {

using Names = std::vector<std::string>;

Computation SumOf(std::string_view member) {
  return Must(
      Build(Concat("{", member, "}@CLIENTS"), [](const Expr& x) { return FederatedSum(x); }));
}

Value Total(int32_t total) { return Value::AtServer(total); }

void JoinThree(Federation& federation) {
  federation.Join("west", 100);
  federation.Join("east", 1);
  federation.Join("north", 10);
  Must(federation.coordinator->WaitForSites(Patiently()));
}

bool IsConnected(const Federation& federation, const std::string& name) {
  const std::vector<SiteInfo> sites = federation.coordinator->sites();
  const auto site = std::ranges::find(sites, name, &SiteInfo::name);
  return site != sites.end() && site->connected;
}

bool ComesToSay(const Site& site, std::string_view text) {
  return Eventually([&] { return site.state().ToString().find(text) != std::string::npos; });
}

// Data that cannot be read while it is held.
class HeldData final : public SiteData {
 public:
  explicit HeldData(const Value& value) : data_(Must(MakeSiteData(value, 100))) {}

  const SiteDescription& description() const override { return data_->description(); }
  bool Holds(const Computation::Data& reference) const override { return data_->Holds(reference); }
  absl::StatusOr<SiteDataUse> Explain(const Computation::Data& reference,
                                      const std::optional<Type>& type) const override {
    return data_->Explain(reference, type);
  }
  absl::StatusOr<int64_t> CountRows(const Computation::Data& reference,
                                    const std::optional<Type>& type) const override {
    return data_->CountRows(reference, type);
  }
  absl::StatusOr<Value> Resolve(const Computation::Data& reference, const std::optional<Type>& type,
                                const CancelToken& cancel) const override {
    ++readers;
    Eventually([&] { return !held || cancel.cancelled(); });
    --readers;
    return data_->Resolve(reference, type, cancel);
  }

  std::atomic<bool> held = true;
  mutable std::atomic<int> readers = 0;

 private:
  const std::shared_ptr<const SiteData> data_;
};

std::shared_ptr<HeldData> JoinHeld(Federation& federation, const std::string& name, int32_t value) {
  SiteOptions options = federation.Options(name, value);
  const auto data = std::make_shared<HeldData>(value);
  options.data = data;
  federation.sites.Start(options);
  return data;
}

TEST_CASE("sites join, are listed by name, and are summed") {
  Federation federation({.sites = 3});
  JoinThree(federation);
  CHECK(Must(federation.Invoke(SumOf("int32"))) == Total(111));

  Names names;
  for (const SiteInfo& site : federation.coordinator->sites()) {
    names.push_back(site.name);
    CHECK(site.data->columns == Type::Tensor(DType::kInt32));
    CHECK(site.data->rows == 100);
    CHECK(site.passes_taken == 1);
  }
  CHECK(names == Names{"east", "north", "west"});
  REQUIRE(federation.passes.size() == 1);
  CHECK(federation.passes[0].took_part == names);
  CHECK(federation.sites["west"].state().ok());
}

TEST_CASE("sites give the bits of the simulation, in whatever order they join") {
  const Computation deviations = Must(Build("{float32}@CLIENTS", [](const Expr& x) {
    const Expr both = FederatedZip(Tuple({x, FederatedBroadcast(FederatedMean(x))}));
    return FederatedSum(FederatedMap(both, [](const Expr& own) { return own[0] - own[1]; }));
  }));
  // Their sum depends on the order in which they are added.
  const std::vector<Value> members = {1e8F, 1.F, -1e8F, 3.F, 0.1F};
  const Value simulated = Must(Invoke(deviations, Value::AtClients(members)));
  const auto order = GENERATE(std::vector{0, 1, 2, 3, 4}, std::vector{4, 2, 0, 3, 1});
  Federation federation({.sites = 5});
  for (const int i : order) {
    federation.Join(Concat("site", i), members[i]);
    REQUIRE(Eventually([&] { return IsConnected(federation, Concat("site", i)); }));
  }
  CHECK(Must(federation.Invoke(deviations)) == simulated);
  CHECK(federation.passes.size() == 2);
}

TEST_CASE("a client runs at the site whose data it refers to") {
  Federation federation({.sites = 3});
  JoinThree(federation);
  const auto sum = [&](const Names& names) {
    std::vector<Value> members;
    for (const std::string& name : names) {
      members.push_back(SiteReference(name, Type::Tensor(DType::kInt32)));
    }
    return Context(federation.coordinator->factory())
        .Invoke(SumOf("int32"), Value::AtClients(members));
  };
  CHECK(Must(sum({"west", "east"})) == Total(101));
  CHECK_ERROR(sum({"west", "west"}), kInvalidArgument, "two clients are at west");
  CHECK_ERROR(sum({"west", "south"}), kNotFound, "'south' is not a site");
  CHECK_ERROR(sum({"west", "east", "north", "west"}), kInvalidArgument, "4 clients and 3 sites");
  CHECK_ERROR(federation.Invoke(SumOf("float32")), kPermissionDenied, "[site ");
}

TEST_CASE("large values cross in both directions, up to the bounds") {
  constexpr int kSize = 700'000;
  std::vector<int32_t> numbers(kSize);
  std::iota(numbers.begin(), numbers.end(), 0);
  const std::string vector = Concat("int32[", kSize, "]");
  const Computation scaled =
      Must(Build(Concat("<{int32}@CLIENTS,", vector, "@SERVER>"), [](const Expr& x) {
        const Expr both = FederatedZip(Tuple({x[0], FederatedBroadcast(x[1])}));
        return FederatedSum(FederatedMap(both, [](const Expr& own) { return own[0] * own[1]; }));
      }));
  const Value source = Value::AtServer(Tensor::Vector<int32_t>(numbers));
  for (int32_t& number : numbers) number *= 3;

  const std::string bounded = GENERATE("", "site", "coordinator");
  constexpr int64_t kSmall = 1 << 20;
  CoordinatorOptions options{.sites = 1};
  if (bounded == "coordinator") options.max_message_bytes = kSmall;
  Federation federation(options);
  SiteOptions site = federation.Options("west", 3);
  if (bounded == "site") site.max_message_bytes = kSmall;
  federation.sites.Start(site);
  Must(federation.coordinator->WaitForSites(Patiently()));
  const Value data = federation.coordinator->data(Type::Tensor(DType::kInt32));
  const absl::StatusOr<Value> result =
      Context(federation.coordinator->factory()).Invoke(scaled, Value::Tuple({data, source}));
  if (bounded.empty()) {
    CHECK(Must(result) == Value::AtServer(Tensor::Vector<int32_t>(numbers)));
  } else {
    CHECK_ERROR(result, kUnavailable, "only 0 of 1 remain; west");
    if (bounded == "coordinator") CHECK_ERROR(result, kUnavailable, "max-answer");
  }
}

TEST_CASE("a lost site is left out, and takes part again when it is back") {
  Federation federation({.sites = 3, .patience = absl::Milliseconds(50)});
  JoinThree(federation);
  federation.sites.Stop("north");
  CHECK(Must(federation.Invoke(SumOf("int32"))) == Total(101));
  CHECK(federation.passes[0].took_part == Names{"east", "west"});
  REQUIRE(federation.passes[0].left_out.size() == 1);
  CHECK(federation.passes[0].left_out[0].site == "north");
  CHECK(federation.passes[0].left_out[0].reason == "its connection was lost");

  federation.Join("north", 10);
  REQUIRE(Eventually([&] { return IsConnected(federation, "north"); }));
  CHECK(Must(federation.Invoke(SumOf("int32"))) == Total(111));
  CHECK(federation.coordinator->sites()[1].passes_missed == 1);
}

TEST_CASE("a site that is restarted within the patience is asked again") {
  Federation federation({.sites = 3, .patience = absl::Minutes(5)});
  federation.Join("west", 100);
  federation.Join("east", 1);
  const auto held = JoinHeld(federation, "north", 10);
  Must(federation.coordinator->WaitForSites(Patiently()));
  Pending<Value> sum =
      Context(federation.coordinator->factory())
          .InvokeAsync(SumOf("int32"), federation.coordinator->data(Type::Tensor(DType::kInt32)));
  REQUIRE(Eventually([&] { return held->readers > 0; }));
  federation.Join("north", 10);
  const Value sum_value = Must(std::move(sum).Wait());
  CHECK(sum_value == Total(111));
}

TEST_CASE("a late site is left out, and stops its work") {
  Federation federation({.sites = 3, .timeout = absl::Seconds(2)});
  federation.Join("west", 100);
  federation.Join("east", 1);
  const auto held = JoinHeld(federation, "north", 10);
  // On a busy machine the others may be late too, now and then.
  const auto comes_to = [&](int32_t total) {
    return Eventually(
        [&] { return federation.Invoke(SumOf("int32")).value_or(Value()) == Total(total); });
  };
  REQUIRE(comes_to(101));
  CHECK(federation.passes.back().left_out.at(0).reason == "it did not answer in 2s");
  CHECK(Eventually([&] { return held->readers == 0; }));
  held->held = false;
  CHECK(comes_to(111));
}

TEST_CASE("below the least number of sites a call fails, and names those that are missing") {
  Federation federation({.sites = 3, .timeout = absl::Milliseconds(300), .patience = {}});
  JoinThree(federation);
  federation.sites.Stop("north");
  federation.sites.Stop("west");
  REQUIRE(Eventually(
      [&] { return !IsConnected(federation, "north") && !IsConnected(federation, "west"); }));
  CHECK_ERROR(federation.Invoke(SumOf("int32")), kUnavailable, "needs 2 sites",
              "north: its connection was lost", "west: its connection was lost");
  CHECK(federation.passes.empty());
}

TEST_CASE("calls end when they are cancelled, and when the coordinator stops") {
  Federation federation({.sites = 1});
  const auto held = JoinHeld(federation, "west", 1);
  Must(federation.coordinator->WaitForSites(Patiently()));
  const Context context(federation.coordinator->factory());
  const Value data = federation.coordinator->data(Type::Tensor(DType::kInt32));
  Pending<Value> running = context.InvokeAsync(SumOf("int32"), data);
  REQUIRE(Eventually([&] { return held->readers > 0; }));

  const CancelToken soon = CancelToken::After(absl::Milliseconds(20));
  CHECK_ERROR(context.Invoke(SumOf("int32"), data, {.cancel = soon}), kDeadlineExceeded);
  federation.coordinator = nullptr;
  CHECK_ERROR(std::move(running).Wait(), kCancelled, "the coordinator has stopped");
  CHECK_ERROR(context.Invoke(SumOf("int32"), data), kCancelled, "the coordinator has stopped");
  CHECK(Eventually([&] { return held->readers == 0; }));
}

TEST_CASE("sites find a new coordinator by themselves, which can go on without one of them") {
  Federation federation({.sites = 3});
  JoinThree(federation);
  federation.sites.Stop("north");
  federation.Listen({.address = federation.coordinator->address(),
                     .names = {"west", "north", "east"},
                     .min_sites = 2,
                     .patience = absl::Milliseconds(50)});
  CHECK(Must(federation.Invoke(SumOf("int32"))) == Total(101));
  CHECK(federation.passes[0].left_out.at(0).reason == "it has not joined");
  federation.Join("north", 10);
  REQUIRE(Eventually([&] { return IsConnected(federation, "north"); }));
  CHECK(Must(federation.Invoke(SumOf("int32"))) == Total(111));
}

TEST_CASE("a site stops at the end of a run only if it is told to") {
  Federation federation({.sites = 2});
  SiteOptions options = federation.Options("west", 1);
  options.once = true;
  Site& once = federation.sites.Start(options);
  Site& always = federation.Join("east", 1);
  Must(federation.coordinator->WaitForSites(Patiently()));
  federation.coordinator = nullptr;
  Must(once.Wait(Patiently()));
  CHECK_ERROR(always.Wait(CancelToken::After(absl::Milliseconds(100))), kDeadlineExceeded);
}

TEST_CASE("a coordinator turns away a stranger, a namesake, and a site whose data has changed") {
  Federation federation({.sites = 3});
  JoinThree(federation);
  CHECK(ComesToSay(federation.Join("south", 1), "south is not one of the 3 sites"));

  TestSites others;
  const SiteOptions namesake = others.Options(federation.coordinator->address(), "west", 5);
  CHECK(ComesToSay(others.Start(namesake), "another site called west is connected"));
  CHECK(Must(federation.Invoke(SumOf("int32"))) == Total(111));

  CHECK(ComesToSay(federation.Join("east", 1.5F), "have changed during this run"));
}

TEST_CASE("a site that leaves before the run begins gives up its place") {
  Federation federation({.sites = 2});
  federation.Join("wets", 1);
  REQUIRE(Eventually([&] { return IsConnected(federation, "wets"); }));
  CHECK_ERROR(federation.coordinator->WaitForSites(CancelToken::After({})), kDeadlineExceeded,
              "1 of 2 sites have joined");
  federation.sites.Stop("wets");
  REQUIRE(Eventually([&] { return federation.coordinator->sites().empty(); }));
  federation.Join("west", 1);
  federation.Join("east", 2);
  CHECK(Must(federation.Invoke(SumOf("int32"))) == Total(3));
}

TEST_CASE("bad options are refused at the start") {
  CHECK_ERROR(Coordinator::Start({}), kInvalidArgument, "1 to 128 sites");
  CHECK_ERROR(Coordinator::Start({.sites = 129}), kInvalidArgument, "1 to 128 sites");
  CHECK_ERROR(Coordinator::Start({.sites = 2, .min_sites = 3}), kInvalidArgument, "min-sites");
  CHECK_ERROR(Coordinator::Start({.names = {"a", "a"}}), kInvalidArgument, "named twice");
  CHECK_ERROR(Coordinator::Start({.sites = 3, .names = {"a"}}), kInvalidArgument, "1 names");
  CHECK_ERROR(Coordinator::Start({.sites = 1, .timeout = {}}), kInvalidArgument, "timeout");

  const TestSites sites;
  const auto start = [&](const std::string& name, const std::string& proxy = "") {
    SiteOptions options = sites.Options(Concat("unix:", sites.folder() / "port"), name, 1);
    options.proxy = proxy;
    return Site::Start(options);
  };
  CHECK_ERROR(start(""), kInvalidArgument, "needs a name");
  CHECK_ERROR(start("../west"), kInvalidArgument, "letters, digits");
  CHECK_ERROR(start("west", "socks5://localhost"), kInvalidArgument, "http://");
}

}  // namespace
}  // namespace muster::testing
