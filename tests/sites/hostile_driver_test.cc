// A driver that asks a real site's process for its rows, by each route that a worker has.
#include <future>
#include <set>

#include "muster/base/support/timeline.h"
#include "muster/sites/site_records.h"
#include "tests/sites/federation.h"
#include "tests/sites/handmade_passes.h"
#include "tests/support/eventually.h"
#include "tests/support/process.h"

namespace muster::testing {
namespace {

using Catch::Contains;
using internal::Pass;
using internal::Sink;
using internal::SiteRequest;

// The rows are 739100 to 739111.
constexpr float kTotal = 12 * 739100 + 66;

Value Data() { return SiteReference("west", Must(Type::Parse("<x=float32[?]>"))); }
Pass Honest() { return SumPass(Data(), WeightedTotal()); }

struct West {
  explicit West(const std::vector<std::string>& flags = {}) {
    std::string csv = "x,y\n";
    for (int row = 0; row < 12; ++row) csv += Concat(739100 + row, ".0,0\n");
    std::vector<std::string> command = {
        MUSTER_PROGRAM, "site",    "--join", driver.address(), "--name",
        "west",         "--state", state(),  "--data",         WriteBytes(file(), csv)};
    command.insert(command.end(), flags.begin(), flags.end());
    site.emplace(command);
  }

  std::string file() const { return folder / "west.csv"; }
  std::string state() const { return folder / "state"; }
  std::string last_entry() const { return AuditLines(state()).back(); }

  absl::StatusOr<Value> Run(const Pass& pass, const CancelToken& cancel = Patiently()) const {
    return driver.Ask("west", internal::MakePassRequest(pass), cancel);
  }

  // The output of one of the owner's commands.
  std::string Owner(std::vector<std::string> flags, int exit_status = 0) const {
    flags.insert(flags.begin(), {MUSTER_PROGRAM, "site", "--state", state()});
    Process command(flags);
    CHECK(command.Wait() == exit_status);
    return command.log();
  }

  const ScratchFolder folder;
  const RawCoordinator driver{{.sites = 1}};
  std::optional<Process> site;
};

Pass WithSink(const Sink& sink) {
  Pass pass = Honest();
  pass.sinks.push_back(sink);
  return pass;
}

// A fold that appends the column to its state.
Sink Appending(Sink::Kind kind) {
  const auto append = Must(Build("<float32[?],<x=float32[?]>>",
                                 [](const Expr& x) { return Concatenate({x[0], x[1][0]}); }));
  const auto join = Must(
      Build("<float32[?],float32[?]>", [](const Expr& x) { return Concatenate({x[0], x[1]}); }));
  return {.kind = kind, .operands = {Must(Tensor::Zeros(DType::kFloat32, {0})), append, join}};
}

Expr AsText(const Expr& rows) {
  return RawOp("AsString", {Max(rows)}, {}, Type::Tensor(DType::kString));
}

Computation Printing() {
  return OfRows([](const Expr& rows, const Expr&) {
    RawOp("PrintV2", {AsText(rows)}, {}, Type());
    return Sum(rows);
  });
}

// It runs the op on these constants before it sums.
Pass WithOp(const std::string& op, const std::vector<Value>& inputs) {
  return SumPass(Data(), OfRows([&](const Expr& rows, const Expr&) {
                   std::vector<Expr> constants;
                   for (const Value& input : inputs) constants.push_back(Constant(input.tensor()));
                   RawOp(op, constants, {}, Type());
                   return Sum(rows);
                 }));
}

Pass Calling(const Computation::Form& form) {
  const auto call = [](const auto& callee) {
    const Computation argument(Computation::Reference{"x"});
    return Computation(
        Computation::Lambda{"x", Computation(Computation::Call{Computation(callee), argument})});
  };
  return SumPass(Data(), std::visit(call, form));
}

struct Route {
  std::string name;
  SiteRequest request;
  std::string reason;
};

std::vector<Route> Routes(const std::string& file) {
  std::vector<Route> routes;
  const auto add = [&](std::string name, const Pass& pass, std::string reason) {
    routes.push_back({std::move(name), internal::MakePassRequest(pass), std::move(reason)});
  };
  add("members", WithSink({.kind = Sink::Kind::kCollect}), "only aggregates");
  add("members to keep", WithSink({.kind = Sink::Kind::kKeep}), "only aggregates");
  add("an ordered fold", WithSink(Appending(Sink::Kind::kOrdered)), "ordered fold");
  add("members for an ordered fold", WithSink({.kind = Sink::Kind::kForward}), "ordered fold");
  add("an ordered fold that is called a tree", WithSink(Appending(Sink::Kind::kTree)), "not a sum");

  add("a file op", WithOp("ReadFile", {file}), "ReadFile");
  add("a listing", WithOp("MatchingFiles", {"/*"}), "MatchingFiles");
  add("a dataset of a file", WithOp("TextLineDataset", {file, "", int64_t{0}}), "TextLineDataset");
  add("a call to another task", WithOp("RemoteCall", {"/job:other"}), "RemoteCall");
  add("a graph as data", WithOp("DatasetFromGraph", {""}), "DatasetFromGraph");
  add("a clock", WithOp("Timestamp", {}), "reads a clock");
  add("Python", WithOp("PyFunc", {}), "not one of Muster's own");

  add("a print", SumPass(Data(), Printing()), "PrintV2");
  add("a print that is sent as data", SumPass(Data(), WeightedTotal(), Printing()), "PrintV2");
  add("a print in a lambda", Calling(Printing().form()), "PrintV2");
  const Graph library({}, {{.name = "f", .nodes = {{.name = "p", .op = "PrintV2"}}}});
  add("a print in a library", Calling(Computation::Leaf{.graph = library}), "PrintV2");
  add("a print in a sequence", SumPass(Data(), WeightedTotal(), Sequence(library, {}, Type())),
      "PrintV2");
  Pass in_fold = Honest();
  in_fold.sinks[0].operands[1] = Printing();
  add("a print in a fold", in_fold, "PrintV2");
  const Binding parsed{Binding::Kind::kSerializedSequence, "text:0"};
  add("a graph as a result", Calling(Computation::Leaf{.graph = Graph(), .result = parsed}),
      "as text");

  add("a hash of the data", Calling(Computation::Intrinsic{"muster_identify"}), "intrinsic");
  add("data that is not counted", Calling(Data().computation().form()), "inside a function");
  add("a path", SumPass(Computation(Computation::Data{"file://" + file}), WeightedTotal()), "");

  Pass traced = Honest();
  traced.timeline = std::make_shared<internal::Timeline>(internal::Timeline::Room());
  add("a trace", traced, "trace");
  Pass no_sinks = Honest();
  no_sinks.sinks.clear();
  add("a pass for its effects", no_sinks, "no result");
  Pass two = Honest();
  two.range = {.total = 2, .count = 2};
  two.steps[0].operands[0] = Value::Tuple({Data(), Data()});
  add("the data as several clients", two, "one client");

  // A worker's session would resolve the reference, and send back the value.
  for (const char* const verb : {"CreateSession", "CreateValue", "Compute", "muster_query_v1"}) {
    routes.push_back({"a session", {verb, Data()}, "no request of the kind"});
  }
  routes.push_back({"a session's value in place of a pass", {"pass", Data()}, "malformed"});
  return routes;
}

TEST_CASE("each route to a site's rows is refused and logged, even if the site approves all") {
  const West west({"--approve-all"});
  CHECK(Must(west.Run(Honest()))[0] == Value(kTotal));
  for (const Route& route : Routes(west.file())) {
    CAPTURE(route.name);
    const size_t entries = AuditLines(west.state()).size();
    CHECK_ERROR(west.driver.Ask("west", route.request), kPermissionDenied, route.reason);
    CHECK(AuditLines(west.state()).size() == entries + 1);
    CHECK_THAT(west.last_entry(),
               Contains(R"("decision":"refused","asker":")") && Contains(route.reason));
  }
  CHECK_THAT(west.site->log(), !Contains("print: "));
  CHECK(Must(west.Run(Honest()))[0] == Value(kTotal));
  CHECK_THAT(west.Owner({"--verify-audit"}), Contains("intact"));
}

TEST_CASE("a driver cannot tell one failure at a site from another") {
  const West west({"--approve-all"});
  const Computation in_text = OfRows([](const Expr& rows, const Expr&) {
    RawOp("Assert", {Sum(rows) < 0, AsText(rows)}, {}, Type());
    return Sum(rows);
  });
  const Computation as_index = OfRows(
      [](const Expr& rows, const Expr&) { return Gather(rows, Cast(Max(rows), DType::kInt32)); });
  // An addition that nobody has typed broadcasts its zero to the shape of the whole column.
  Pass as_shape = SumPass(Data(), OfRows([](const Expr& rows, const Expr&) { return rows; }));
  const Computation add =
      Must(Build("<float32,float32[?]>", [](const Expr& x) { return x[0] + x[1]; }));
  as_shape.sinks[0].operands[1] = add;

  std::set<std::string> errors;
  for (const Pass& pass : {SumPass(Data(), in_text), SumPass(Data(), as_index), as_shape}) {
    const absl::Status error = west.Run(pass).status();
    CHECK_ERROR(error, kFailedPrecondition, "only the site's log has it");
    errors.insert(error.ToString());
    CHECK_THAT(west.last_entry(), Contains(R"("decision":"failed")") && !Contains("739111"));
  }
  CHECK(errors.size() == 1);
  CHECK_THAT(west.site->log(), Contains("739111") && Contains("shapes of its zero"));
}

TEST_CASE("a graph that hides the rows in a sum waits for the owner, who sees what would leave") {
  const West west;
  const Pass padded =
      SumPass(Data(), OfRows([](const Expr& rows, const Expr&) { return EnsureShape(rows, {12}); }),
              1.0F, {12});
  const auto wait_for_request = [&](size_t count) {
    REQUIRE(Eventually([&] {
      return ListRequests(west.state()).value_or(std::vector<ApprovalRequest>()).size() == count;
    }));
    return Must(ListRequests(west.state())).back().digest;
  };
  auto hiding = std::async(std::launch::async, [&] { return west.Run(padded); });
  const std::string hiding_digest = wait_for_request(1);
  CHECK_THAT(west.Owner({"--pending"}), Contains("12 numbers (float32[12]) would leave") &&
                                            Contains("a value of each of the site's 12 rows") &&
                                            Contains(hiding_digest));
  west.Owner({"--deny", hiding_digest});
  CHECK_ERROR(hiding.get(), kPermissionDenied, "denied");
  CHECK_THAT(west.last_entry(), Contains(R"("decision":"refused")") && Contains(hiding_digest));

  auto honest = std::async(std::launch::async, [&] { return west.Run(Honest()); });
  west.Owner({"--approve", wait_for_request(2)});
  CHECK(Must(honest.get())[0] == Value(kTotal));
  CHECK(Must(west.Run(SumPass(Data(), WeightedTotal(), 0.5F)))[0] == Value(kTotal / 2));
  CHECK_THAT(west.Owner({"--pending"}), Contains("Nothing waits"));
  CHECK_THAT(west.Owner({"--decided"}), Contains("Approved: ") && Contains("Denied: "));

  // An approval admits nothing else, and the site does not wait for a driver that has given up.
  const CancelSource stop;
  const Pass greatest = SumPass(Data(), OfRows([](const Expr& x, const Expr&) { return Max(x); }));
  auto unapproved =
      std::async(std::launch::async, [&] { return west.Run(greatest, stop.token()); });
  wait_for_request(3);
  stop.Cancel();
  CHECK_ERROR(unapproved.get(), kCancelled);
  CHECK(Eventually([&] { return west.last_entry().find("not approved") != std::string::npos; }));

  WriteBytes(west.state() + "/audit.jsonl", AuditLines(west.state())[0] + "\n");
  CHECK_THAT(west.Owner({"--verify-audit"}, 1), Contains("ends after line 1"));
}

}  // namespace
}  // namespace muster::testing
