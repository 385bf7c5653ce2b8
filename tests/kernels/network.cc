#include "tests/kernels/network.h"

#include <algorithm>
#include <utility>

#include "muster/base/scheduler.h"
#include "muster/engine/support/engine.h"
#include "muster/kernels/internal/families.h"
#include "muster/kernels/support/cast.h"

namespace muster::testing {

Tensor SmallNumbers(const Shape& shape, std::mt19937& random, double density) {
  Tensor out = Tensor::Allocate(DType::kFloat32, shape).value();
  const auto kept = static_cast<uint32_t>(density * 256);
  for (float& value : out.mutable_values<float>()) {
    const auto bits = static_cast<uint32_t>(random());
    value = bits % 256 < kept ? static_cast<float>((bits >> 8) % 5) - 2 : 0;
  }
  return out;
}

const std::shared_ptr<const OpTable>& UnfusedOps() {
  static const std::shared_ptr<const OpTable> kTable = [] {
    auto ops = std::make_shared<OpTable>();
    for (const auto add :
         {internal::AddControlOps, internal::AddMathOps, internal::AddNnOps,
          internal::AddProductOps, internal::AddReductionOps, internal::AddStateOps}) {
      add(*ops);
    }
    return ops;
  }();
  return kTable;
}

std::string Network::Input(Tensor value) {
  inputs_.push_back(std::move(value));
  return feeds_.emplace_back(Op("Placeholder", {}));
}

std::string Network::Op(std::string op, std::vector<std::string> inputs, Attrs attrs) {
  nodes_.push_back(
      {Concat("n", nodes_.size()), std::move(op), std::move(inputs), std::move(attrs)});
  return nodes_.back().name;
}

std::pair<std::string, std::string> Network::Variable(const std::string& value) {
  const std::string handle = Op("VarHandleOp", {}, {{"shared_name", value}});
  return {handle, "^" + Op("AssignVariableOp", {handle, value})};
}

absl::StatusOr<std::vector<Tensor>> Network::Run(const std::vector<std::string>& fetches,
                                                 const Options& options) {
  internal::Engine engine(
      {.ops = options.ops, .scheduler = std::make_shared<Scheduler>(options.threads)});
  MUSTER_ASSIGN_OR_RETURN(const auto plan, engine.Compile(Graph(nodes_), {feeds_, fetches}));
  ops_ = plan->Ops();
  buffers_.clear();
  std::vector<Tensor> arguments = inputs_;
  for (Tensor& argument : arguments) {
    if (argument.dtype() == DType::kFloat32) {
      MUSTER_ASSIGN_OR_RETURN(argument, internal::Cast(argument, options.floats));
    }
    if (options.owned) argument.MakeUnique();
    buffers_.push_back(argument.bytes());
  }
  std::vector<Tensor> results(fetches.size());
  const CancelToken never;
  internal::RunContext run(engine, never, RandomKey());
  MUSTER_RETURN_IF_ERROR(plan->Run(run, arguments, results));
  return results;
}

int Network::CountRuns(std::string_view op) const {
  return static_cast<int>(std::ranges::count(ops_, op));
}

const std::byte* Network::BufferOf(const std::string& input) const {
  return buffers_[std::ranges::find(feeds_, input) - feeds_.begin()];
}

}  // namespace muster::testing
