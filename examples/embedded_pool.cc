// A pool inside one's own programs. Each worker has an op and a store of data that Muster knows
// nothing of, and the driver has neither. Here all three share a process, and talk over loopback.
#include <algorithm>
#include <iostream>
#include <map>
#include <utility>

#include "muster/base/logging.h"
#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "muster/executors/data_resolver.h"
#include "muster/kernels/standard_ops.h"
#include "muster/service/server.h"
#include "muster/service/worker_pool.h"

namespace {

using namespace muster;
using Table = std::map<std::string, std::vector<float>>;

// It stands for a database. Its methods may block.
class Readings final : public DataResolver {
 public:
  explicit Readings(Table table) : table_(std::move(table)) {}

  bool Holds(const Computation::Data& reference) const override {
    return table_.contains(reference.uri);
  }

  absl::StatusOr<Value> Resolve(const Computation::Data& reference,
                                const std::optional<Type>& /*type*/,
                                const CancelToken& /*cancel*/) const override {
    if (!Holds(reference)) return NotFound("there are no readings for ", Quote(reference.uri));
    return Value(Tensor::Vector<float>(table_.at(reference.uri)));
  }

 private:
  const Table table_;
};

absl::Status UpperMedian(KernelContext& context) {
  const Tensor& x = context.input(0);
  if (x.dtype() != DType::kFloat32 || x.size() == 0) {
    return InvalidArgument("x must hold some float32, but is ", x.TypeString());
  }
  std::vector<float> values(x.values<float>().begin(), x.values<float>().end());
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  context.SetOutput(0, Tensor::Scalar(*middle));
  return absl::OkStatus();
}

// To put it on a gRPC server that your program already has, give the factory to AddExecutorService.
absl::StatusOr<std::unique_ptr<Server>> StartWorker(Table table) {
  auto ops = std::make_shared<OpTable>(*StandardOps());
  ops->Add("UpperMedian", "x -> median", UpperMedian);
  MUSTER_ASSIGN_OR_RETURN(
      auto factory,
      MakeLocalExecutorFactory(
          {.engine = {.ops = ops}, .data_resolver = std::make_shared<Readings>(std::move(table))}));
  return Server::Start(std::move(factory));
}

absl::StatusOr<Value> MeanOfMedians() {
  MUSTER_ASSIGN_OR_RETURN(const auto north, StartWorker({{"oslo", {1, 9, 2}}, {"riga", {4}}}));
  MUSTER_ASSIGN_OR_RETURN(const auto south, StartWorker({{"rome", {30, 12, 0}}}));
  MUSTER_ASSIGN_OR_RETURN(const auto pool, ConnectWorkerPool({north->address(), south->address()}));

  const auto median = [](const Expr& x) {
    return RawOp("UpperMedian", {x}, {}, Type::Tensor(DType::kFloat32));
  };
  MUSTER_ASSIGN_OR_RETURN(const Computation mean,
                          Build("{float32[?]}@CLIENTS", [&](const Expr& readings) {
                            return FederatedMean(FederatedMap(readings, median));
                          }));
  // The driver only names each client's data. The pool sends the client to a worker that holds it.
  MUSTER_ASSIGN_OR_RETURN(const Type type, Type::Parse("float32[?]"));
  std::vector<Value> clients;
  for (const char* city : {"oslo", "rome", "riga"}) {
    clients.emplace_back(Computation(Computation::Data{.uri = city}, type));
  }
  return Context(pool).Invoke(mean, Value::AtClients(std::move(clients)));
}

}  // namespace

int main() {
  SetLogHandler([](LogSeverity severity, std::string_view line) {
    if (severity != LogSeverity::kInfo) std::cerr << Concat("pool: ", line, "\n");
  });
  const absl::StatusOr<Value> mean = MeanOfMedians();
  std::cout << (mean.ok() ? mean->ToString() : mean.status().ToString()) << '\n';
  return mean.ok() && *mean == Value::AtServer(6.0F) ? 0 : 1;
}
