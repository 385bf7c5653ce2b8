#include "muster/learning/run/evaluator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <numeric>
#include <utility>

#include "muster/base/scheduler.h"
#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/learning/round/trees.h"
#include "muster/learning/run/client_data.h"

namespace muster::internal {
namespace {

// Data is cut into so many pieces, which run in parallel. The number is fixed so that the sums'
// rounding does not depend on the machine.
constexpr int64_t kPieces = 16;

constexpr std::array<std::string_view, 4> kStatistics = {"mean", "std", "min", "max"};

Expr AddUp(const Computation& evaluate, int64_t figures, const Expr& argument) {
  const Expr none = Zeros(Type::Tensor(DType::kFloat64, {figures + 1}));
  return Reduce(argument[3], none, [&](const Expr& sums, const Expr& batch) {
    std::vector<Expr> means = Flatten(Cast(
        Call(evaluate, Tuple({argument[0], argument[1], argument[2], batch})), DType::kFloat64));
    means.push_back(Constant(1, DType::kFloat64));
    return sums + Stack(means) * Cast(SizeAlong(Flatten(batch).front(), 0), DType::kFloat64);
  });
}

Value RowsIn(const Value& columns, const Type& batch, int64_t first, int64_t count) {
  std::vector<Tensor> leaves = Flatten(columns);
  for (Tensor& leaf : leaves) leaf = leaf.Rows(first, count);
  return Unflatten(batch, leaves);
}

absl::Status AddTo(std::vector<double>& sums, Pending<Value> pending) {
  MUSTER_ASSIGN_OR_RETURN(const Value more, std::move(pending).Wait());
  std::ranges::transform(sums, more.tensor().values<double>(), sums.begin(), std::plus());
  return absl::OkStatus();
}

// Calls that are still running when their evaluation fails are cancelled.
struct Calls {
  explicit Calls(const InvokeOptions& given) : stop(given.cancel), options(given) {
    options.cancel = stop.token();
  }
  Calls(const Calls&) = delete;
  Calls& operator=(const Calls&) = delete;
  ~Calls() { stop.Cancel(); }

  CancelSource stop;
  InvokeOptions options;
  std::deque<Pending<Value>> running;
};

}  // namespace

absl::StatusOr<Evaluator> Evaluator::Create(const Model& model, int64_t batch_size,
                                            Context context) {
  const Type& type = *model.evaluate->type();
  const std::span<const Type> parts = type.parameter()->elements();
  std::vector<std::string> names = LeafNames(type.result().elements()[1]);
  names.insert(names.begin(), "loss");
  MUSTER_ASSIGN_OR_RETURN(
      Computation add_up,
      Build(Type::Tuple({parts[0], parts[1], parts[2], Type::Sequence(parts[3])}),
            [&](const Expr& argument) {
              return AddUp(*model.evaluate, std::ssize(names), argument);
            }));
  Evaluator evaluator(std::move(add_up), std::move(context));
  evaluator.batch_ = parts[3];
  evaluator.batch_size_ = batch_size;
  evaluator.names_ = std::move(names);
  return evaluator;
}

absl::Status Evaluator::Check(std::span<const ClientData> parts) const {
  for (const ClientData& part : parts) {
    if (!part.load) MUSTER_RETURN_IF_ERROR(Annotate(ColumnsOf(part, batch_).status(), "test data"));
  }
  return absl::OkStatus();
}

Pending<Value> Evaluator::Start(const ModelTensors& tensors, const Value& columns,
                                const InvokeOptions& options) const {
  MUSTER_ASSIGN_OR_RETURN(const Sequence batches, Sequence::FromSlices(columns, batch_size_));
  return context_.InvokeAsync(
      add_up_, Value::Tuple({tensors.weights, tensors.buffers, tensors.frozen, batches}), options);
}

Figures Evaluator::Means(const Sums& sums) const {
  Figures means;
  for (size_t i = 0; i < names_.size(); ++i) {
    means.push_back({names_[i], sums.back() > 0 ? sums[i] / sums.back() : std::nan("")});
  }
  return means;
}

absl::StatusOr<Figures> Evaluator::Evaluate(const ModelTensors& tensors,
                                            std::span<const ClientData> parts,
                                            const InvokeOptions& options) const {
  Sums sums(names_.size() + 1);
  Calls calls(options);
  uint64_t started = 0;
  for (const ClientData& part : parts) {
    MUSTER_RETURN_IF_ERROR(options.cancel.status());
    const absl::StatusOr<Value> columns = ColumnsOf(part, batch_);
    MUSTER_RETURN_IF_ERROR(Annotate(columns.status(), "test data"));
    const int64_t rows = RowsOf(*columns);
    // Whole batches, so that they are those of one pass over the data.
    const int64_t piece = ((rows - 1) / batch_size_ / kPieces + 1) * batch_size_;
    for (int64_t first = 0; first < rows; first += piece) {
      calls.options.key = options.key->Derive(started++);
      calls.running.push_back(Start(
          tensors, RowsIn(*columns, batch_, first, std::min(piece, rows - first)), calls.options));
    }
    for (; !calls.running.empty(); calls.running.pop_front()) {
      MUSTER_RETURN_IF_ERROR(AddTo(sums, std::move(calls.running.front())));
    }
  }
  return Means(sums);
}

absl::StatusOr<std::vector<Figures>> Evaluator::EvaluateEach(
    const std::function<absl::StatusOr<ModelTensors>(int64_t)>& tensors_of,
    std::span<const ClientData> clients, const InvokeOptions& options) const {
  const int64_t at_once = Scheduler::UsableCores() + 1;
  std::vector<Figures> each;
  Calls calls(options);
  for (int64_t next = 0; each.size() < clients.size(); calls.running.pop_front()) {
    for (; next < std::ssize(clients) && std::ssize(calls.running) < at_once; ++next) {
      const absl::StatusOr<Value> columns = ColumnsOf(clients[next], batch_);
      MUSTER_RETURN_IF_ERROR(Annotate(columns.status(), DescribeClient(clients[next], next)));
      MUSTER_ASSIGN_OR_RETURN(const ModelTensors tensors, tensors_of(next));
      calls.options.key = options.key->Derive(next);
      calls.running.push_back(Start(tensors, *columns, calls.options));
    }
    Sums sums(names_.size() + 1);
    MUSTER_RETURN_IF_ERROR(Annotate(AddTo(sums, std::move(calls.running.front())),
                                    DescribeClient(clients[each.size()], std::ssize(each))));
    each.push_back(Means(sums));
  }
  return each;
}

absl::Status Evaluator::PrepareForSites() {
  const std::span<const Type> parts = add_up_.type()->parameter()->elements();
  const Type parameter = Type::Tuple(
      {Type::AtClients(Type::Tuple({parts[0], parts[1], parts[2]})), Type::AtClients(parts[3])});
  const auto add_up = [&](const Expr& model, const Expr& batches) {
    return Call(add_up_, Tuple({model[0], model[1], model[2], batches}));
  };
  MUSTER_ASSIGN_OR_RETURN(add_up_at_sites_, Build(parameter, [&](const Expr& both) {
                            return FederatedSum(FederatedMap(both, add_up));
                          }));
  return absl::OkStatus();
}

absl::StatusOr<Figures> Evaluator::EvaluateAtSites(const ModelTensors& tensors,
                                                   const SiteClients& sites,
                                                   const InvokeOptions& options) const {
  std::vector<Value> batches;
  for (const SiteClients::Site& site : sites.sites) {
    batches.emplace_back(Computation(sites.test(site.name, batch_size_), Type::Sequence(batch_)));
  }
  const Value model = Value::Tuple({tensors.weights, tensors.buffers, tensors.frozen});
  MUSTER_ASSIGN_OR_RETURN(
      const Value total,
      context_.Invoke(*add_up_at_sites_,
                      Value::Tuple({Value::AtAllClients(model), Value::AtClients(batches)}),
                      options));
  const std::span<const double> sums = total.member().tensor().values<double>();
  return sums.back() > 0 ? Means({sums.begin(), sums.end()}) : Figures();
}

std::vector<std::string> Evaluator::SpreadNames() const {
  std::vector<std::string> names;
  for (const std::string& name : names_) {
    for (const std::string_view statistic : kStatistics)
      names.push_back(Concat("client_", name, "_", statistic));
  }
  return names;
}

Figures Evaluator::Spread(const std::vector<Figures>& clients) const {
  const std::vector<std::string> names = SpreadNames();
  Figures spread;
  for (size_t i = 0; i < names_.size(); ++i) {
    std::vector<double> numbers;
    for (const Figures& client : clients) {
      if (!std::isnan(client[i].number())) numbers.push_back(client[i].number());
    }
    if (numbers.empty()) numbers = {std::nan("")};
    const auto count = static_cast<double>(numbers.size());
    const double mean = std::accumulate(numbers.begin(), numbers.end(), 0.0) / count;
    double squares = 0;
    for (const double number : numbers) squares += (number - mean) * (number - mean);
    for (const double statistic :
         {mean, std::sqrt(squares / count), std::ranges::min(numbers), std::ranges::max(numbers)}) {
      spread.push_back({names[spread.size()], statistic});
    }
  }
  return spread;
}

}  // namespace muster::internal
