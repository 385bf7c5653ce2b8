// Plays calls on the executor, TFF, function and health services.
#include "muster/builder/builder.h"
#include "muster/rpc/support/health.h"
#include "muster/serialization/wire.h"
#include "muster/service/internal/session_services.h"
#include "muster/serving/internal/function_service.h"
#include "tests/fuzz/scripted_calls.h"
#include "tests/fuzz/targets.h"

namespace muster::testing {
namespace {

// "twice", which takes batches of two.
serving::internal::FunctionTable ServedFunctions() {
  namespace inner = serving::internal;
  const auto runtime = std::make_shared<inner::Runtime>(ServerOptions());
  const serving::Signature signature = serving::Signature::Parse("(x=int32[2])").value();
  const auto twice = [](const Expr& x) { return 2 * x; };
  return {{"twice", std::make_shared<inner::ServedFunction>(
                        "twice", inner::ImplementGraph(runtime, signature, twice, {}).value(),
                        serving::BindOptions(), runtime)}};
}

// A server of its own for each input.
struct Services {
  Services() = default;
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;
  ~Services() {
    sessions->CloseAll();
    function_service->Close();
    for (const auto& [name, function] : functions) function->Retire();
  }

  std::shared_ptr<internal::SessionTable> sessions = std::make_shared<internal::SessionTable>(
      MakeLocalExecutorFactory().value(), ServerOptions{.max_value_bytes = 1 << 20});
  serving::internal::FunctionTable functions = ServedFunctions();
  std::shared_ptr<serving::internal::FunctionService> function_service =
      std::make_shared<serving::internal::FunctionService>(functions, 1 << 20);
  Switchboard board{{internal::MakeExecutorService(sessions), internal::MakeTffService(sessions),
                     internal::MakeHealthService({}), function_service->Methods()}};
};

absl::Status PlayCalls(std::string_view input, absl::Duration patience) {
  const Services services;
  absl::Status first_failure;
  for (const PlayedCall& call : services.board.Play(input, patience)) {
    first_failure.Update(Annotate(call.status, call.method));
  }
  return first_failure;
}

}  // namespace

std::vector<std::string> RpcSeeds() {
  const Services services;
  const auto call = [&](std::string_view name, const std::string& message) {
    return services.board.Call(name, message);
  };
  const auto sum_of_squares = [](const Expr& x) {
    return FederatedSum(FederatedMap(x, [](const Expr& own) { return own * own; }));
  };
  const std::string function =
      SerializeValue(Build("{int32}@CLIENTS", sum_of_squares).value()).value();
  const std::string argument = SerializeValue(Value::AtClients({3, 4})).value();
  const std::string two_clients = Bytes(1, Bytes(1, Bytes(1, "clients")) + Number(2, 2));

  const std::string session = Bytes(1, SessionId(0));
  const std::vector<std::pair<std::string, std::string>> steps = {
      {"CreateValue", Number(2, 1) + Bytes(3, function)},
      {"CreateValue", Number(2, 2) + Bytes(3, argument)},
      {"CreateCall", Number(2, 3) + Number(3, 1) + Number(4, 2)},
      {"CreateTuple", Number(2, 4) + Bytes(3, Bytes(1, "a") + Number(2, 3))},
      {"CreateSelection", Number(2, 5) + Number(3, 4) + Bytes(5, "a")},
      {"Compute", Number(2, 5)},
      {"Dispose", Number(2, 4)}};
  std::string unary = call("Service/OpenSession", two_clients);
  std::string stream = call("Service/Execute", Bytes(2, two_clients));
  for (size_t i = 0; i < steps.size(); ++i) {
    unary += call("Service/" + steps[i].first, session + steps[i].second);
    stream += InSameCall(Bytes(3, Bytes(std::max<int>(i, 1), steps[i].second)));
  }
  unary += call("Service/CreateValueInChunks",
                session + Number(2, 6) +
                    Bytes(4, Number(1, argument.size()) + Bytes(2, argument.substr(0, 9)))) +
           InSameCall(Number(2, 6) + Bytes(4, Bytes(2, argument.substr(9)))) +
           call("Service/ComputeInChunks", session + Number(2, 6)) +
           call("Service/RenewSession", session) + call("Service/CloseSession", session) +
           call("Health/Check", "");

  const auto value = [](int field, size_t n) { return Bytes(field, Bytes(1, ValueId(n))); };
  const std::string tff = call("Group/GetExecutor", two_clients) +
                          call("Group/CreateValue", Bytes(1, function) + Bytes(2, session)) +
                          call("Group/CreateValue", Bytes(1, argument) + Bytes(2, session)) +
                          call("Group/CreateCall", value(1, 0) + value(2, 1) + Bytes(3, session)) +
                          call("Group/CreateStruct", Bytes(1, value(2, 2)) + Bytes(3, session)) +
                          call("Group/CreateSelection", value(1, 3) + Bytes(4, session)) +
                          call("Group/Compute", value(1, 4) + Bytes(2, session)) +
                          call("Group/Dispose", value(1, 3) + Bytes(2, session)) +
                          call("Group/DisposeExecutor", Bytes(1, session));

  const std::string twice = Bytes(2, "twice") + Bytes(3, SerializeValue(7).value());
  const std::string batch = Bytes(2, Number(1, 1) + twice) + Bytes(2, Number(1, 2) + twice);
  const std::string served = call("/ListFunctions", "") + call("/Stream", Number(1, 1) + batch);
  return {unary, stream, tff, served};
}

FuzzTarget RpcTarget() { return {"rpc", PlayCalls}; }

}  // namespace muster::testing
