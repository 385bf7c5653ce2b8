// The policy, at the one way into a site. hostile_driver_test.cc attacks it over a connection.
#include <cmath>
#include <filesystem>
#include <limits>
#include <numeric>
#include <set>

#include "muster/privacy/accountant.h"
#include "muster/sites/policy/pass_review.h"
#include "muster/sites/site/responder.h"
#include "muster/sites/site_records.h"
#include "tests/sites/handmade_passes.h"
#include "tests/support/scratch_folder.h"

namespace muster::testing {
namespace {

using Catch::Contains;
using internal::ClientStep;
using internal::Pass;
using internal::Sink;

std::shared_ptr<const SiteData> Ones(int64_t rows) {
  return Must(MakeSiteData(
      Value::Tuple({Tensor::Vector<float>(std::vector<float>(rows, 1))}, {"x"}), rows));
}

// Has "site:west/rows", a summary in "site:west/totals" and "site:west/names", and
// "site:west/bins".
class ThreeKinds final : public SiteData {
 public:
  const SiteDescription& description() const override { return description_; }
  bool Holds(const Computation::Data& /*reference*/) const override { return true; }

  absl::StatusOr<SiteDataUse> Explain(const Computation::Data& reference,
                                      const std::optional<Type>& /*type*/) const override {
    if (reference.uri.ends_with("rows")) return SiteDataUse{.subject = "rows", .words = "rows"};
    if (reference.uri.ends_with("bins")) return SiteDataUse{SiteDataUse::Kind::kTotals, "bins"};
    const bool names = reference.uri.ends_with("names");
    return SiteDataUse{names ? SiteDataUse::Kind::kNames : SiteDataUse::Kind::kTotals, "summary",
                       "a summary"};
  }

  absl::StatusOr<int64_t> CountRows(const Computation::Data& /*reference*/,
                                    const std::optional<Type>& /*type*/) const override {
    return 20;
  }

  absl::StatusOr<Value> Resolve(const Computation::Data& reference,
                                const std::optional<Type>& /*type*/,
                                const CancelToken& /*cancel*/) const override {
    if (reference.uri.ends_with("names")) return Value("red");
    const Value numbers = Tensor::Vector({3.0F, 4.0F});
    return reference.uri.ends_with("rows") ? Value::Tuple({numbers}, {"x"}) : numbers;
  }

 private:
  SiteDescription description_{.rows = 20};
};

Value Part(const std::string& name) { return Computation(Computation::Data{"site:west/" + name}); }

Pass HandOver(const Value& member, const Sink& sink) {
  return {.steps = {Given(member)}, .sinks = {sink}, .range = {.total = 1, .count = 1}};
}

Pass Total(const Value& weight = 1.0F) {
  return SumPass(SiteReference("west"), WeightedTotal(), weight);
}

class TestSite {
 public:
  explicit TestSite(SitePolicy policy = {}, std::shared_ptr<const SiteData> data = Ones(12))
      : options_{.name = "west", .data = std::move(data), .state_folder = state()} {
    Restart(std::move(policy));
  }

  std::string state() const { return folder_ / "state"; }
  const SiteOptions& options() const { return options_; }
  std::string last_entry() const { return AuditLines(state()).back(); }

  void Restart(SitePolicy policy) {
    responder_.reset();
    options_.policy = std::move(policy);
    responder_ = Must(internal::Responder::Make(options_));
  }

  // Gives the first sink's value. If the site waits for its owner, `decide` gets the digest.
  // Without it, the driver gives up.
  absl::StatusOr<Value> Run(const Pass& pass, decltype(ApproveRequest)* decide = nullptr) {
    const CancelSource stop;
    const auto on_wait = [&](std::string_view notice) {
      asked_for = notice.substr(notice.size() - 64);
      if (decide == nullptr) return stop.Cancel();
      Must(decide(state(), asked_for));
    };
    MUSTER_ASSIGN_OR_RETURN(
        const Value answer,
        responder_->Answer(internal::MakePassRequest(pass),
                           {.coordinator = "hub", .cancel = stop.token(), .notify = on_wait}));
    return answer[0];
  }

  std::string asked_for;

 private:
  const ScratchFolder folder_;
  SiteOptions options_;
  std::unique_ptr<internal::Responder> responder_;
};

std::string DigestOf(const Pass& pass, bool secure = false) {
  return Must(internal::ReviewPass(pass, secure, ThreeKinds())).digest;
}

TEST_CASE("one approval serves all rounds, and outlasts the site") {
  TestSite site;
  CHECK_ERROR(site.Run(Total()), kPermissionDenied, "not approved");
  const std::vector<ApprovalRequest> requests = Must(ListRequests(site.state()));
  REQUIRE(requests.size() == 1);
  CHECK(requests[0].digest == site.asked_for);
  CHECK(requests[0].asker == "hub");
  CHECK_THAT(Join(requests[0].description, "\n"),
             Contains("reads all the site's data") && Contains("Sum") &&
                 Contains("1 number (float32) would leave") && Contains("unmasked"));

  CHECK(Must(site.Run(Total(2.0F), ApproveRequest)) == Value(24.0F));
  CHECK_THAT(site.last_entry(), Contains(R"("decision":"sent","asker":"hub")") &&
                                    Contains(site.asked_for) &&
                                    Contains(R"("sent":"float32","bytes":4)"));
  site.Restart({});
  CHECK(Must(site.Run(Total(3.0F))) == Value(36.0F));
  Must(VerifyAuditLog(site.state()));
}

TEST_CASE("a denial ends a wait, takes an approval back, and beats any other approval") {
  TestSite site;
  CHECK_ERROR(site.Run(Total(), DenyRequest), kPermissionDenied, "denied");
  Must(ApproveRequest(site.state(), site.asked_for));
  Must(site.Run(Total()));
  Must(DenyRequest(site.state(), site.asked_for));
  site.Restart({.approved = {site.asked_for}, .approve_all = true});
  CHECK_ERROR(site.Run(Total()), kPermissionDenied, "denied");
}

TEST_CASE("only the whole digest of a request can be approved") {
  TestSite site;
  CHECK_FALSE(site.Run(Total()).ok());
  CHECK_ERROR(ApproveRequest(site.state(), site.asked_for.substr(0, 16)), kInvalidArgument, "64");
  CHECK_ERROR(ApproveRequest(site.state(), "../privacy"), kInvalidArgument, "64");
  CHECK_ERROR(ApproveRequest(site.state(), std::string(64, '0')), kNotFound, "no driver");
  CHECK_ERROR(ApproveRequest(site.state() + "x", site.asked_for), kNotFound, "no site");
  CHECK(Must(TestSite({.approved = {site.asked_for}}).Run(Total())) == Value(12.0F));
}

TEST_CASE("a flood of requests is bounded, and displaces no decision") {
  TestSite site;
  Must(site.Run(Total(), ApproveRequest));
  const Pass unwanted = Total(1.0);
  CHECK_ERROR(site.Run(unwanted, DenyRequest), kPermissionDenied, "denied");
  const internal::RequestStore store(site.state());
  for (int i = 0; i < 105; ++i) {
    Must(store.Add({.digest = Concat(std::string(61, '0'), 100 + i), .time = internal::UtcNow()}));
  }
  CHECK(Must(store.List()).size() == 102);
  Must(site.Run(Total()));
  site.Restart({.approve_all = true});
  CHECK_ERROR(site.Run(unwanted), kPermissionDenied, "denied");
}

TEST_CASE("the owner is shown the ops of a fold, and numbers that are for this site alone") {
  Pass pass = HandOver(SiteReference("west"), SumOf(2));
  pass.steps.push_back(Given(int64_t{3}));
  pass.steps.push_back({.kind = ClientStep::Kind::kZip, .inputs = {0, 1}});
  pass.sinks[0].operands[1] = Must(Build("<float32,<<x=float32[?]>,int64>>", [](const Expr& x) {
    return x[0] + Gather(x[1][0][0], x[1][1]);
  }));
  TestSite site;
  CHECK_ERROR(site.Run(pass), kPermissionDenied, "not approved");
  CHECK_THAT(Join(Must(ListRequests(site.state())).at(0).description, "\n"),
             Contains("Gather") && Contains("1 number (int64) for this site alone"));
}

TEST_CASE("the digest leaves out only the numbers of a round, its keys and the site's name") {
  const Pass approved = SumPass(Part("rows"), WeightedTotal());
  Pass next = SumPass(Computation(Computation::Data{"site:east/rows"}), WeightedTotal(), 7.0F);
  next.steps[3].key = next.sinks[0].key = RandomKey::FromSeed(3);
  next.range = {.total = 4, .first = 2, .count = 1};
  CHECK(DigestOf(next) == DigestOf(approved));

  const auto with_weight = [](const Value& weight) {
    return [weight](Pass& pass) { pass.steps[1].operands[0] = weight; };
  };
  const auto with_function = [](float constant) {
    return [constant](Pass& pass) {
      pass.steps[3].operands[0] =
          OfRows([&](const Expr& x, const Expr&) { return Sum(x) * constant; });
    };
  };
  const auto literal = [](float number) {
    return Computation(Computation::Literal{Tensor::Scalar(number)});
  };
  const auto sequence = [](float number) {
    return Must(Sequence::FromSlices(Tensor::Vector({number})));
  };
  const auto with_maximum = [](float start) {
    const auto greatest =
        Must(internal::MakeReduction("federated_max", Type::Tensor(DType::kFloat32)));
    return
        [=](Pass& pass) { pass.sinks[0].operands = {start, greatest.accumulate, greatest.merge}; };
  };
  const std::vector<std::function<void(Pass&)>> changes = {
      with_function(1),
      with_function(2),
      with_weight(1.0),
      with_weight(Tensor::Vector({1.0F})),
      with_weight(Value::Tuple({1.0F})),
      with_weight(Value::Tuple({1.0F}, {"w"})),
      with_weight("Smith"),
      with_weight("Jones"),
      with_weight(literal(1)),
      with_weight(literal(2)),
      with_weight(sequence(1)),
      with_weight(sequence(2)),
      with_weight(Part("rows")),
      with_maximum(0),
      with_maximum(1),
      [](Pass& pass) { pass.steps[0] = Given(Part("totals")); },
      [](Pass& pass) { pass.steps[2].inputs = {1, 0}; },
      [](Pass& pass) { pass.steps[2].names = {"a", "b"}; },
      [](Pass& pass) { pass.steps[3].inputs = {2, 1}; },
      [](Pass& pass) { pass.steps.push_back(pass.steps[3]); },
      [](Pass& pass) { pass.sinks[0].step = 0; },
      [](Pass& pass) { pass.sinks[0] = SumOf(3, {12}); },
      [](Pass& pass) { pass.sinks.push_back(pass.sinks[0]); },
  };
  std::set<std::string> digests = {DigestOf(approved), DigestOf(approved, /*secure=*/true)};
  for (const auto& change : changes) {
    Pass pass = approved;
    change(pass);
    digests.insert(DigestOf(pass));
  }
  CHECK(digests.size() == changes.size() + 2);
}

TEST_CASE("a site counts its rows itself") {
  const SitePolicy trial = {.approve_all = true};
  CHECK_ERROR(TestSite(trial, Ones(9)).Run(Total()), kPermissionDenied, "fewer than 10 rows");
  CHECK(Must(TestSite(trial, Ones(10)).Run(Total())) == Value(10.0F));
  CHECK_ERROR(TestSite({.min_rows = 13, .approve_all = true}).Run(Total()), kPermissionDenied,
              "13");

  Pass twice = Total();
  twice.steps.push_back(twice.steps[0]);
  CHECK_ERROR(TestSite(trial, Ones(9)).Run(twice), kPermissionDenied, "fewer than 10 rows");
}

TEST_CASE("a member is not remembered for a later pass that reads no data") {
  TestSite site({.approve_all = true});
  Pass first = Total();
  first.steps[3].cache_id = {1, 2};
  CHECK(Must(site.Run(first)) == Value(12.0F));
  Pass second = HandOver(0.0F, SumOf(0));
  second.steps[0].cache_id = {1, 2};
  CHECK(Must(site.Run(second)) == Value(0.0F));
}

TEST_CASE("a policy can let an error's text leave") {
  const Pass failing = SumPass(SiteReference("west"), OfRows([](const Expr& rows, const Expr&) {
                                 Assert(Sum(rows) < 0, "the total is positive");
                                 return Sum(rows);
                               }));
  TestSite site({.approve_all = true, .error_details = true});
  CHECK_ERROR(site.Run(failing), kInvalidArgument, "the total is positive");
  CHECK_THAT(site.last_entry(), Contains("an error's text") && !Contains("positive"));
}

TEST_CASE("the site's own statistics need one approval, and a function of them another") {
  TestSite site({}, std::make_shared<ThreeKinds>());
  const Sink collect = {.kind = Sink::Kind::kCollect};
  CHECK(Must(site.Run(HandOver(Part("names"), collect), ApproveRequest))[0] == Value("red"));
  CHECK(Must(site.Run(HandOver(Part("totals"), SumOf(0, {2})))) ==
        Value(Tensor::Vector({3.0F, 4.0F})));
  CHECK_ERROR(site.Run(SumPass(Part("totals"), WeightedTotal())), kPermissionDenied,
              "not approved");

  CHECK_ERROR(site.Run(HandOver(Part("bins"), SumOf(0, {2}))), kPermissionDenied, "not approved");
  Pass both = HandOver(Part("totals"), SumOf(0, {2}));
  both.steps.push_back(Given(Part("bins")));
  CHECK_ERROR(site.Run(both), kPermissionDenied, "several of the site's statistics");

  Pass silenced = HandOver(Part("totals"), SumOf(0, {2}));
  silenced.sinks[0].operands[1] =
      Must(Build("<float32[2],float32[2]>", [](const Expr& x) { return x[0] + x[1] * 0; }));
  CHECK_ERROR(site.Run(silenced), kPermissionDenied, "not approved");
  for (const Value& member :
       {Part("totals"), Part("rows"), Value::Tuple({Part("names"), Part("rows")})}) {
    CHECK_ERROR(site.Run(HandOver(member, collect)), kPermissionDenied, "only aggregates");
  }
}

TEST_CASE("a policy can demand secure aggregation") {
  TestSite site({.secure_aggregation = true}, std::make_shared<ThreeKinds>());
  for (const Pass& pass :
       {SumPass(Part("rows"), WeightedTotal()), HandOver(Part("totals"), SumOf(0, {2})),
        HandOver(Part("names"), {.kind = Sink::Kind::kCollect})}) {
    CHECK_ERROR(site.Run(pass), kPermissionDenied, "demands secure aggregation");
  }
  CHECK(Must(ListRequests(site.state())).empty());
}

constexpr int64_t kWide = 40'000;

// Each of its numbers is the weight.
Pass Wide(float weight) {
  const Computation function = OfRows([](const Expr& rows, const Expr& w) {
    Assert(NotEqual(w, 13), "unlucky");
    return BroadcastTo(Mean(rows) * w, Shape{kWide});
  });
  return SumPass(SiteReference("west"), function, weight, {kWide});
}

std::pair<double, double> MeanAndDeviation(const Value& vector) {
  const std::span<const float> x = vector.tensor().values<float>();
  const double mean = std::accumulate(x.begin(), x.end(), 0.0) / kWide;
  const double squares = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / kWide;
  return {mean, std::sqrt(squares - mean * mean)};
}

TEST_CASE("a site clips what leaves, and adds fresh noise even to a failure") {
  // A vector of ones has the norm 200, and the noise the deviation 2. Each margin is 10 standard
  // errors or more.
  TestSite site({.approve_all = true,
                 .noise = SiteNoise{.clip = 200, .noise_multiplier = 0.01, .epsilon = 1e6}});
  const auto [weight, expected] = GENERATE(table<float, double>(
      {{0.5, 0.5}, {-1e30, -1}, {std::numeric_limits<float>::infinity(), 0}, {13, 0}}));
  const Value noisy = Must(site.Run(Wide(weight)));
  const auto [mean, deviation] = MeanAndDeviation(noisy);
  CHECK(mean == Approx(expected).margin(0.1));
  CHECK(deviation == Approx(2).margin(0.1));
  CHECK(Must(site.Run(Wide(weight))) != noisy);
}

TEST_CASE("noise is rounded into the range of each dtype") {
  const Value small = Value::Tuple({Must(Tensor::Zeros(DType::kInt8, {200})), Float16(0)});
  const Value noisy = Must(internal::ClipAndAddNoise({.noise_multiplier = 1e4}, small));
  CHECK(Must(noisy.GetType()) == Must(small.GetType()));
  CHECK(std::ranges::min(noisy[0].tensor().values<int8_t>()) == -128);
  CHECK(std::ranges::max(noisy[0].tensor().values<int8_t>()) == 127);
}

TEST_CASE("a privacy budget survives restarts and changes of the noise") {
  const auto policy = [](double multiplier, double epsilon) {
    return SitePolicy{.approve_all = true,
                      .noise = SiteNoise{.noise_multiplier = multiplier, .epsilon = epsilon}};
  };
  // Two results can be two clips apart, so the accountant's multiplier is half the policy's.
  const double for_five = Must(PrivacyEpsilon({.noise_multiplier = 4, .rounds = 5}, 1e-5)) + 1e-6;
  TestSite site(policy(8, for_five));
  Must(site.Run(Total()));
  site.Restart(policy(4, for_five));
  Must(site.Run(Total()));  // It costs as much as four of the first.
  site.Restart(policy(8, for_five));
  CHECK_ERROR(site.Run(Total()), kResourceExhausted, "budget", "spent");
  site.Restart(policy(8, 2 * for_five));
  Must(site.Run(Total()));

  site.Restart({});
  SiteOptions elsewhere = site.options();
  elsewhere.policy = policy(8, 100);
  elsewhere.state_folder += "2";
  WriteBytes(elsewhere.state_folder + "/privacy",
             ReadBytes(site.state() + "/privacy").substr(0, 40));
  CHECK_ERROR(internal::Responder::Make(elsewhere), kDataLoss, "privacy");
}

TEST_CASE("under noise, exact statistics leave only if the policy says so") {
  SitePolicy policy = {.approve_all = true, .noise = SiteNoise{.noise_multiplier = 10}};
  TestSite site(policy, std::make_shared<ThreeKinds>());
  const Pass totals = HandOver(Part("totals"), SumOf(0, {2}));
  CHECK_ERROR(site.Run(totals), kPermissionDenied, "exact_statistics");
  policy.noise->exact_statistics = true;
  site.Restart(policy);
  CHECK(Must(site.Run(totals)) == Value(Tensor::Vector({3.0F, 4.0F})));
  CHECK(Must(site.Run(SumPass(Part("rows"), WeightedTotal()))) != Value(7.0F));
}

TEST_CASE("a state folder is private, and serves one site at a time") {
  const TestSite site;
  CHECK(std::filesystem::status(site.state()).permissions() == std::filesystem::perms::owner_all);
  CHECK_ERROR(internal::Responder::Make(site.options()), kFailedPrecondition, "another site");
}

TEST_CASE("nothing leaves a site that cannot write its audit log") {
  TestSite site({.approve_all = true});
  std::filesystem::remove(site.state() + "/audit.jsonl");
  std::filesystem::create_directory(site.state() + "/audit.jsonl");
  const absl::Status status = site.Run(Total()).status();
  CHECK_ERROR(status, kFailedPrecondition, "cannot keep its records");
  CHECK_THAT(std::string(status.message()), !Contains(site.state()));
}

}  // namespace
}  // namespace muster::testing
