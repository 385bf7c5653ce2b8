// The stage that parses batches of tf.train.Example messages.
#include <array>
#include <map>
#include <string>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/stage.h"
#include "muster/kernels/text/example.h"
#include "muster/kernels/variants/composites.h"

namespace muster::internal {
namespace {

struct ExampleParser {
  // The components are the features, in the order of their keys.
  absl::Status Parse(RunContext& run, Element& element) const {
    if (element.size() != 1)
      return InvalidArgument("expected one tensor of examples, but got ", element.size());
    element.insert(element.end(), defaults.begin(), defaults.end());
    const Kernel parse = [&](KernelContext& context) {
      return schema.Parse(context, sparse_keys, dense_keys, ragged_keys);
    };
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Tensor> parsed,
                            RunKernel(parse, element, schema.num_outputs(), run));
    std::map<std::string_view, Tensor> features;
    const Tensor* next = parsed.data();
    for (const std::string& key : sparse_keys) {
      MUSTER_ASSIGN_OR_RETURN(
          SparseTensor sparse,
          SparseTensor::From(*next, next[sparse_keys.size()], next[2 * sparse_keys.size()]));
      features[key] = Pack(std::move(sparse));
      ++next;
    }
    next += 2 * sparse_keys.size();
    for (const std::string& key : dense_keys) features[key] = *next++;
    for (const std::string& key : ragged_keys) {
      MUSTER_ASSIGN_OR_RETURN(Ragged ragged,
                              Ragged::Read(std::array{next[ragged_keys.size()], *next}));
      features[key] = Pack(std::move(ragged));
      ++next;
    }
    element.clear();
    for (auto& [key, feature] : features) element.push_back(std::move(feature));
    return absl::OkStatus();
  }

  ExampleSchema schema;
  std::vector<std::string> sparse_keys;
  std::vector<std::string> dense_keys;
  std::vector<std::string> ragged_keys;
  std::vector<Tensor> defaults;
};

struct ParsePass {
  Cursor input;
  ExampleParser parser;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
    if (more) MUSTER_RETURN_IF_ERROR(parser.Parse(run, element));
    return more;
  }
};

absl::StatusOr<StageMaker> LoadParse(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(ExampleSchema schema, ExampleSchema::Read(node));
  const auto keys = [&](std::string_view attr) {
    return node.Get<std::vector<std::string>>(attr, {});
  };
  const ExampleParser unbound = {std::move(schema), keys("sparse_keys"), keys("dense_keys"),
                                 keys("ragged_keys")};
  return [unbound](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    ExampleParser parser = unbound;
    parser.defaults = CopyInputs(context, 2, context.num_inputs());
    return Behavior{Passes<ParsePass>(input, std::move(parser)), input->cardinality()};
  };
}

}  // namespace

void AddExampleStage(OpTable& ops) {
  AddStage(ops, "ParseExampleDatasetV2", "input_dataset, num_parallel_calls, dense_defaults*Tdense",
           LoadParse);
}

}  // namespace muster::internal
