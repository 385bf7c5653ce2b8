#include "muster/tools/flags/file_flags.h"

#include <algorithm>
#include <array>

#include "muster/base/status.h"
#include "muster/base/support/files/file_plan.h"
#include "muster/base/support/overloaded.h"
#include "muster/learning/classifier.h"
#include "muster/learning/support/outputs.h"
#include "muster/learning/support/weights_format.h"

namespace muster::internal {
namespace {

constexpr FileFormat kPlotFormat{".svg", "<svg "};
constexpr FileFormat kTraceFormat{".json", R"({"traceEvents":)"};

constexpr auto kInputFlags = std::to_array<std::string_view>(
    {"FILE", "--data", "--init", "--data-root", "--tls-ca", "--tls-cert", "--tls-key",
     "--tls-client-ca", "--pool-tls-cert", "--pool-tls-key"});

using Texts = std::vector<std::string>;

Texts TextsOf(const Flag& flag) {
  return std::visit(
      Overloaded{[](std::string* text) { return Texts{*text}; },
                 [](std::optional<std::string>* text) { return Texts{text->value_or("")}; },
                 [](Texts* texts) { return *texts; }, [](auto* /*other*/) { return Texts(); }},
      flag.target);
}

void AddFile(const std::string& flag, const std::string& text, FilePlan& plan) {
  if (std::ranges::find(kInputFlags, flag) != kInputFlags.end()) {
    plan.AddInput(flag, text);
  } else if (flag == "--model" && !StandardClassifier(text).ok()) {
    plan.AddInput(flag, text);
  } else if (flag == "--arg" && text.starts_with('@')) {
    plan.AddInput(flag, text.substr(1));
  } else if (flag == "FUNCTIONS") {
    plan.AddInput("NAME=FILE", text.substr(text.find('=') + 1));
  } else if (flag == "--save") {
    plan.AddOutput(flag, text, WeightsFormat(text));
  } else if (flag == "--plot") {
    plan.AddOutput(flag, text, kPlotFormat);
  } else if (flag == "--trace") {
    plan.AddOutput(flag, text, kTraceFormat);
  } else if (flag == "--checkpoint") {
    plan.AddOutputFolder(flag, text, IsCheckpointName);
  }
}

}  // namespace

absl::Status CheckFileFlags(std::span<const Flag> flags) {
  FilePlan plan;
  bool saves_as_pickle = false;
  for (const Flag& flag : flags) {
    for (const std::string& text : TextsOf(flag)) {
      AddFile(flag.name, text, plan);
      if (flag.name == "--save") saves_as_pickle = text.ends_with(".pt") || text.ends_with(".pth");
    }
  }
  const absl::Status status = plan.Check();
  return saves_as_pickle ? Annotate(status, "for PyTorch, end the name in .safetensors") : status;
}

}  // namespace muster::internal
