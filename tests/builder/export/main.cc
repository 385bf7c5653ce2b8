// export_programs FOLDER writes a folder for each of many programs made with the builder. It holds
// three Value messages as TFF 0.87 reads them: the computation, an argument, and Muster's result.
#include <filesystem>
#include <fstream>
#include <random>

#include "muster/base/text.h"
#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "muster/kernels/standard_ops.h"
#include "muster/learning/fedavg.h"
#include "muster/serialization/wire.h"
#include "tests/builder/gradient_cases.h"
#include "tests/builder/programs.h"

namespace muster::testing {
namespace {

// The result comes from the computation as it was built, and not from its lowered form.
void Export(const std::filesystem::path& folder, const Computation& computation,
            const Value& argument) {
  std::filesystem::create_directories(folder);
  const auto write = [&](const char* name, const Value& value) {
    std::ofstream(folder / name, std::ios::binary)
        << SerializeValue(value, Dialect::kTff87).value();
  };
  write("computation", LowerToAggregates(computation).value());
  write("argument", argument);
  write("result", Invoke(computation, argument).value());
}

Value RandomBatches(int64_t examples, const FedAvgOptions& options, std::mt19937& random) {
  Tensor images = Tensor::Allocate(DType::kUInt8, options.input.WithLeading(examples)).value();
  Tensor labels = Tensor::Allocate(DType::kInt32, {examples}).value();
  for (uint8_t& pixel : images.mutable_values<uint8_t>()) pixel = random() % 256;
  for (int32_t& label : labels.mutable_values<int32_t>())
    label = static_cast<int>(random() % options.classes);
  return Sequence::FromSlices(Value::Tuple({images, labels}, {"x", "y"}), 10).value();
}

void ExportFedAvg(const std::filesystem::path& out, std::string_view model) {
  const FedAvgOptions options{.input = {12, 12}, .classes = 4, .epochs = 2, .learning_rate = 0.05};
  const FedAvg fedavg = BuildFedAvg(StandardClassifier(model).value(), options).value();
  const Value weights =
      Invoke(fedavg.initialize, std::nullopt, {.key = RandomKey::FromSeed(1)}).value();
  std::mt19937 random(1);
  std::vector<Value> clients;
  for (const int examples : {25, 7, 10})
    clients.push_back(RandomBatches(examples, options, random));
  Export(out / Concat("fedavg ", model), fedavg.round,
         Value::Tuple({Value::AtServer(weights), Value::AtClients(clients)}));
}

// They are put in a function, where TensorFlow also checks the names of each op's outputs.
void ExportGradients(const std::filesystem::path& out) {
  int number = 0;
  for (const GradientCase& test : GradientCases()) {
    if (test.name.starts_with("Dropout")) continue;  // TensorFlow draws other numbers.
    const auto differentiate = [&](const Expr& x) {
      const Expr y = test.Scalar(x);
      return Tuple({y, Gradient(y, x)});
    };
    const auto in_function = [&](const Expr& x) {
      return CallFunction(Cast(x, DType::kFloat32), differentiate);
    };
    std::string name = Concat("gradient ", ++number, " ", test.name);
    std::ranges::replace(name, '/', ':');
    Export(out / name, Build(test.Parameter(/*rows_known=*/number % 2 == 0), in_function).value(),
           Value::Tuple(test.Point()));
  }
}

// A line for each op, with the names of its outputs. The builder writes those into functions.
void ExportOutputNames(const std::filesystem::path& path) {
  std::ofstream file(path);
  for (const std::string& name : StandardOps()->Names()) {
    if (name.starts_with("Torch")) continue;  // TensorFlow does not have these.
    file << name;
    for (const Op::Argument& output : StandardOps()->Find(name)->outputs)
      file << ' ' << output.name;
    file << '\n';
  }
}

void ExportAll(const std::filesystem::path& out) {
  for (const char* model : {"softmax", "mlp", "cnn"}) ExportFedAvg(out, model);
  ExportGradients(out);
  ExportOutputNames(out / "outputs.txt");
  for (const std::vector<Program>& family : {GraphPrograms(), FederatedPrograms()}) {
    for (const Program& program : family) {
      if (!program.portable) continue;
      Export(out / ("program " + program.name),
             Build(program.argument.GetType().value(), program.body).value(), program.argument);
    }
  }
}

}  // namespace
}  // namespace muster::testing

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  muster::testing::ExportAll(argv[1]);
}
