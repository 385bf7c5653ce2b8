#include "tests/kernels/golden.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <filesystem>
#include <memory>

#include "muster/kernels/standard_ops.h"
#include "muster/serialization/wire.h"
#include "muster/values/support/dispatch.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

constexpr std::string_view kFolder = "tests/oracle/golden/";
constexpr std::string_view kSuffix = ".pb.gz";

std::string Gunzip(const std::string& path) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), gzclose);
  REQUIRE(file != nullptr);
  std::string bytes;
  std::string chunk(size_t{1} << 16, '\0');
  int count = 0;
  while ((count = gzread(file.get(), chunk.data(), chunk.size())) > 0)
    bytes.append(chunk, 0, count);
  REQUIRE(count == 0);
  return bytes;
}

// An attribute that is absent is empty.
template <typename T>
T Read(const Node& node, const std::string& name) {
  const auto found = node.attrs.find(name);
  return found == node.attrs.end() ? T() : std::get<T>(found->second.value());
}

template <typename T>
std::vector<T> ReadList(const Node& node, const std::string& name) {
  std::vector<T> list;
  for (const Attr& item : Read<std::vector<Attr>>(node, name)) {
    list.push_back(std::get<T>(item.value()));
  }
  return list;
}

double ToleranceOf(DType dtype) {
  switch (dtype) {
    case DType::kBFloat16:
      return 1.6e-2;
    case DType::kFloat16:
      return 2e-3;
    case DType::kFloat32:
    case DType::kComplex64:
      return 1e-5;
    default:
      return 1e-12;
  }
}

// Without a margin, even the signs of zeros must agree.
bool SameNumber(double got, double wanted, std::optional<double> margin) {
  if (std::isnan(got) || std::isnan(wanted)) return std::isnan(got) && std::isnan(wanted);
  if (!margin) return got == wanted && std::signbit(got) == std::signbit(wanted);
  return got == wanted || (std::isfinite(wanted) && std::abs(got - wanted) <= *margin);
}

template <typename T>
bool SameElement(const T& got, const T& wanted, std::optional<double> tolerance) {
  if constexpr (internal::kIsNarrowFloat<T>) {
    return SameElement(static_cast<float>(got), static_cast<float>(wanted), tolerance);
  } else if constexpr (internal::kIsComplex<T> || std::is_floating_point_v<T>) {
    const auto finite = [](double part) { return std::isfinite(part) ? std::abs(part) : 0; };
    std::optional<double> margin = tolerance;
    if (margin) *margin *= 1 + std::max(finite(std::real(wanted)), finite(std::imag(wanted)));
    return SameNumber(std::real(got), std::real(wanted), margin) &&
           SameNumber(std::imag(got), std::imag(wanted), margin);
  } else {
    return got == wanted;
  }
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> GoldenCase::Run(internal::Engine& engine,
                                                    std::vector<Tensor> arguments,
                                                    const CancelToken& cancel) const {
  MUSTER_ASSIGN_OR_RETURN(const auto plan, engine.Compile(graph, {feeds, fetches}));
  std::vector<Tensor> results(fetches.size());
  internal::RunContext run(engine, cancel, RandomKey::FromSeed(1));
  MUSTER_RETURN_IF_ERROR(plan->Run(run, arguments, results));
  return results;
}

std::optional<std::string> GoldenCase::Mismatch(const Tensor& result, const Tensor& wanted) const {
  if (result.dtype() != wanted.dtype() || result.shape() != wanted.shape()) {
    return Concat("got ", result.TypeString(), " instead of ", wanted.TypeString());
  }
  if (compare == "shape") return std::nullopt;
  std::optional<double> allowed;
  if (compare == "close") allowed = tolerance * ToleranceOf(wanted.dtype());
  int64_t i = 0;
  Must(internal::Dispatch(internal::kAllElements, wanted.dtype(), [&]<typename T>() {
    while (i < wanted.size() && SameElement(result.data<T>()[i], wanted.data<T>()[i], allowed)) ++i;
  }));
  if (i == wanted.size()) return std::nullopt;
  const auto element = [i](const Tensor& all) { return Must(all.Reshaped({all.size()})).Row(i); };
  return Concat("element ", i, " is ", element(result), " instead of ", element(wanted));
}

std::optional<std::string> GoldenCase::Mismatch(const std::vector<Tensor>& results) const {
  for (size_t i = 0; i < results.size(); ++i) {
    if (const auto mismatch = Mismatch(results[i], expected.at(i))) {
      return Concat("in result ", i, ", ", *mismatch);
    }
  }
  return std::nullopt;
}

std::string GoldenCase::Describe() const {
  std::string text = Concat(op.empty() ? "graph" : op, " at ", name, " on");
  for (const Tensor& input : inputs) {
    text += Concat(" ", input.TypeString(), "=", input.ToString(/*limit=*/12));
  }
  return text;
}

EngineOptions GoldenEngineOptions() {
  return {.ops = StandardOps(), .data_root = "tests/oracle/data"};
}

std::vector<Tensor> DeepCopies(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> copies = tensors;
  for (Tensor& copy : copies) copy.MakeUnique();
  return copies;
}

std::vector<std::string> GoldenFamilies() {
  std::vector<std::string> families;
  for (const auto& entry : std::filesystem::directory_iterator(kFolder)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(kSuffix)) families.push_back(name.substr(0, name.size() - kSuffix.size()));
  }
  std::ranges::sort(families);
  return families;
}

std::vector<GoldenCase> ReadGoldenCases(const std::string& family) {
  const Graph file = Must(ParseGraphDef(Gunzip(Concat(kFolder, family, kSuffix))));
  std::vector<GoldenCase> cases;
  for (const Node& node : file.nodes()) {
    cases.push_back({.name = node.name,
                     .op = node.op == "Graph" ? "" : node.op,
                     .graph = Must(ParseGraphDef(Read<std::string>(node, "graph"))),
                     .feeds = ReadList<std::string>(node, "feeds"),
                     .inputs = ReadList<Tensor>(node, "inputs"),
                     .fetches = ReadList<std::string>(node, "fetches"),
                     .expected = ReadList<Tensor>(node, "expected"),
                     .error = Read<std::string>(node, "error"),
                     .compare = Read<std::string>(node, "compare"),
                     .tolerance = Read<float>(node, "tolerance")});
  }
  return cases;
}

}  // namespace muster::testing
