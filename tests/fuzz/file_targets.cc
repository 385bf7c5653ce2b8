// Readers of files. Where a checksum guards the content, the input is also tried inside a sound
// one.
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "muster/base/support/files/file_system.h"
#include "muster/data/idx.h"
#include "muster/data/support/npy.h"
#include "muster/data/support/safetensors.h"
#include "muster/data/tables/columns.h"
#include "muster/engine/support/run_context.h"
#include "muster/kernels/standard_ops.h"
#include "muster/learning/checkpoint.h"
#include "muster/learning/internal/federate.h"
#include "muster/serialization/file.h"
#include "muster/serialization/wire.h"
#include "muster/sites/policy/audit_log.h"
#include "muster/sites/policy/noise.h"
#include "muster/sites/policy/request_store.h"
#include "muster/sites/policy/sha256.h"
#include "muster/sites/secure/pinned_peers.h"
#include "muster/sites/secure/unmasked_sums.h"
#include "tests/fuzz/targets.h"

namespace muster::testing {
namespace {

namespace fs = std::filesystem;

const fs::path& Folder() {
  static const struct Scratch {
    Scratch() {
      std::string pattern = fs::temp_directory_path() / "muster-fuzz-XXXXXX";
      Expect(mkdtemp(pattern.data()) != nullptr, "there is a scratch folder");
      path = pattern;
    }
    ~Scratch() { fs::remove_all(path); }
    fs::path path;
  } scratch;
  return scratch.path;
}

std::string Write(std::string_view name, std::initializer_list<std::string_view> parts) {
  const fs::path path = Folder() / name;
  Expect(internal::WriteWholeFile(path, parts, internal::Durability::kCached).ok(),
         "the input can be written");
  return path;
}

absl::Status FuzzTfRecord(std::string_view input, absl::Duration /*patience*/) {
  static internal::Engine engine({.ops = StandardOps(), .data_root = Folder()});
  static const Graph graph({
      {"path", "_Arg", {}, {{"index", 0}, {"T", DType::kString}}},
      {"compression", "_Arg", {}, {{"index", 1}, {"T", DType::kString}}},
      {"zero", "Const", {}, {{"value", Tensor::Scalar<int64_t>(0)}, {"dtype", DType::kInt64}}},
      {"many", "Const", {}, {{"value", Tensor::Scalar<int64_t>(999)}, {"dtype", DType::kInt64}}},
      {"records", "TFRecordDataset", {"path", "compression", "zero"}},
      {"first", "TakeDataset", {"records", "many"}},
      {"no", "Const", {}, {{"value", Tensor::Scalar(false)}, {"dtype", DType::kBool}}},
      {"batch", "BatchDatasetV2", {"first", "many", "no"}},
      {"all", "DatasetToSingleElement", {"batch"}, {{"output_types", std::vector{DType::kString}}}},
      {"result", "_Retval", {"all"}, {{"index", 0}, {"T", DType::kString}}},
  });
  Write("records", {input});
  const std::string compression = input.starts_with('\x1f') ? "GZIP"
                                  : input.starts_with('x')  ? "ZLIB"
                                                            : "";
  MUSTER_ASSIGN_OR_RETURN(const auto plan, engine.Compile(graph));
  std::vector<Tensor> arguments = {Tensor::Scalar<std::string>("records"),
                                   Tensor::Scalar(compression)};
  std::vector<Tensor> results(1);
  const CancelToken never;
  internal::RunContext run(engine, never, RandomKey::FromSeed(1));
  return plan->Run(run, arguments, results);
}

// The input is the index of one of TensorFlow's checkpoints, "==", and its one data file.
absl::Status FuzzTensorBundle(std::string_view input, absl::Duration /*patience*/) {
  static internal::Engine engine({.ops = StandardOps(), .data_root = Folder()});
  const auto text = [](std::string name, Tensor value) {
    return Node{std::move(name), "Const", {}, {{"value", std::move(value)}}};
  };
  static const Graph graph({
      text("prefix", Tensor::Scalar<std::string>("bundle")),
      text("names", Tensor::Vector<std::string>({"float32", "string", "bool"})),
      text("slices", Tensor::Vector<std::string>({"2 3 1,1:-", "", ""})),
      {"all",
       "RestoreV2",
       {"prefix", "names", "slices"},
       {{"dtypes", std::vector{DType::kFloat32, DType::kString, DType::kBool}}}},
  });
  const size_t separator = input.find("==");
  if (separator == input.npos) return InvalidArgument("there is no data file");
  Write("bundle.index", {input.substr(0, separator)});
  Write("bundle.data-00000-of-00001", {input.substr(separator + 2)});
  MUSTER_ASSIGN_OR_RETURN(const auto plan,
                          engine.Compile(graph, {.fetches = {"all:0", "all:1", "all:2"}}));
  std::vector<Tensor> results(3);
  const CancelToken never;
  internal::RunContext run(engine, never, RandomKey::FromSeed(1));
  return plan->Run(run, {}, results);
}

// The input is a whole file, or the message in one.
absl::Status FuzzCheckpoint(std::string_view input, absl::Duration /*patience*/) {
  const std::string seal = Concat(
      "muster checkpoint 1\n",
      Digest::Of(Concat("1 ", Digest::Of(input, HashFunction::kXxh3)), HashFunction::kXxh3), "\n");
  Write("round-000001.checkpoint", {input.starts_with("muster") ? "" : seal.c_str(), input});
  MUSTER_ASSIGN_OR_RETURN(const auto folder, CheckpointFolder::Open(Folder(), {{"rate", "0.1"}}));
  return folder.Load().status();
}

absl::Status FuzzSavedValue(std::string_view input, absl::Duration /*patience*/) {
  return LoadValue(Write("value", {input})).status();
}

absl::Status FuzzPolicy(std::string_view input, absl::Duration /*patience*/) {
  MUSTER_ASSIGN_OR_RETURN(const SitePolicy policy, SitePolicy::Parse(input));
  Expect(policy.min_rows >= 1 && !policy.approve_all, "no file turns the rules off");
  return absl::OkStatus();
}

// The input is a whole log, or a last line without its hash.
absl::Status FuzzAuditLog(std::string_view input, absl::Duration /*patience*/) {
  const std::string seal =
      input.ends_with('\n') ? "" : Concat(R"(,"hash":")", internal::Sha256Hex(input), "\"}\n");
  Write("audit.jsonl", {input, seal});
  Write("audit.head", {input, seal});
  const internal::AuditLog log(Folder());
  const absl::Status verified = log.Verify().status();
  const absl::Status appended = log.Append({.decision = "refused", .reason = std::string(input)});
  Expect(!verified.ok() || (appended.ok() && log.Verify().ok()), "no text breaks a sound log");
  return verified;
}

// The input is the message in a request's file, or in the privacy ledger.
absl::Status FuzzSiteState(std::string_view input, absl::Duration /*patience*/) {
  MUSTER_ASSIGN_OR_RETURN(const Value value, ParseValue(input));
  const internal::RequestStore requests(Folder());
  MUSTER_RETURN_IF_ERROR(requests.Create());
  MUSTER_RETURN_IF_ERROR(SaveValue(Folder() / "requests" / std::string(64, '0'), value));
  if (requests.List().ok()) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(SaveValue(Folder() / "privacy", value));
  MUSTER_ASSIGN_OR_RETURN(const auto ledger, internal::PrivacyLedger::Open(Folder(), {}));
  Expect(ledger.epsilon() >= 0, "no ledger adds to the budget");
  return absl::OkStatus();
}

absl::Status FuzzIdx(std::string_view input, absl::Duration /*patience*/) {
  const std::string path = Write("idx", {input});
  ReadIdx(path, std::vector<int64_t>{1, 0}).IgnoreError();
  return ReadIdx(path).status();
}

absl::Status FuzzNpy(std::string_view input, absl::Duration /*patience*/) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor tensor, internal::DecodeNpy(input));
  MUSTER_ASSIGN_OR_RETURN(const std::string written, internal::EncodeNpy(tensor));
  const absl::StatusOr<Tensor> again = internal::DecodeNpy(written);
  Expect(again.ok() && (tensor.dtype() == DType::kString || *again == tensor),
         "an array reads back the same");
  return absl::OkStatus();
}

absl::Status FuzzSafetensors(std::string_view input, absl::Duration /*patience*/) {
  return internal::DecodeSafetensors(std::string(input)).status();
}

// The bits of one byte choose the flags.
Population PopulationFor(uint8_t bits) {
  Population population;
  TableOptions& table = population.table;
  table.missing = static_cast<TableOptions::Missing>((bits & 3) % 3);
  if ((bits & 4) != 0) table.client_column = "c";
  if ((bits & 8) != 0) table.label_column = "y";
  if ((bits & 16) != 0) table.category_columns = {"x"};
  if ((bits & 32) != 0) table.decimal_mark = ',';
  if ((bits & 64) != 0) table.test_share = 0.9;
  table.match_case = (bits & 128) != 0;
  return population;
}

absl::Status Federate(absl::StatusOr<internal::DataTable> table, const Population& population) {
  MUSTER_RETURN_IF_ERROR(table.status());
  MUSTER_ASSIGN_OR_RETURN(const PopulationData data, internal::Federate(*table, population));
  const Examples& train = data.train.all;
  Expect(std::ranges::adjacent_find(data.train.starts) == data.train.starts.end(),
         "each client has a row");
  for (const Examples* examples : {&train, &data.test}) {
    for (const int32_t label : examples->labels.values<int32_t>())
      Expect(label >= 0 && label < data.classes, "a label is a class");
  }
  if (train.inputs.dtype() != DType::kFloat32) return absl::OkStatus();
  for (const float value : train.inputs.values<float>())
    Expect(std::abs(value) < 21, "features are scaled");
  return absl::OkStatus();
}

absl::Status FuzzTable(std::string_view input, absl::Duration /*patience*/) {
  if (input.empty()) return InvalidArgument("there are no flags");
  const Population population = PopulationFor(input[0]);
  return Federate(internal::ParseTable(std::string(input.substr(1)), population.table), population);
}

// After the flags come arrays without their archive, each as "==NAME=" and an .npy file.
absl::Status FuzzArrays(std::string_view input, absl::Duration /*patience*/) {
  if (input.empty()) return InvalidArgument("there are no flags");
  std::vector<internal::NpzEntry> entries;
  for (size_t at = input.find("==", 1); at != input.npos;) {
    const size_t next = input.find("==", at + 2);
    const std::string_view entry = input.substr(at + 2, next - std::min(next, at + 2));
    const size_t name_end = entry.find('=');
    entries.push_back(
        {std::string(entry.substr(0, name_end)), internal::DecodeNpy(entry.substr(name_end + 1))});
    at = next;
  }
  const Population population = PopulationFor(input[0]);
  return Federate(internal::TableOfArrays(entries, population.table), population);
}

// The input is a site's pinned peers, or its record of unmasked sums.
absl::Status FuzzSecureFiles(std::string_view input, absl::Duration /*patience*/) {
  const std::string path = Write(internal::kUnmaskedSumsFile, {input});
  if (internal::CheckPeersFile(path).ok()) return absl::OkStatus();
  const internal::UnmaskedSums record(Folder());
  MUSTER_RETURN_IF_ERROR(record.Add("subject", {"a", "b", "c"}));
  Expect(!record.Check("subject", {"a", "b", "d"}).ok(), "a sum that was recorded is not repeated");
  return absl::OkStatus();
}

}  // namespace

std::vector<FuzzTarget> FileTargets() {
  return {{"tfrecord", FuzzTfRecord},
          {"tensor-bundle", FuzzTensorBundle},
          {"checkpoint", FuzzCheckpoint},
          {"saved-value", FuzzSavedValue},
          {"policy", FuzzPolicy},
          {"audit-log", FuzzAuditLog},
          {"site-state", FuzzSiteState},
          {"secure-files", FuzzSecureFiles},
          {"idx", FuzzIdx},
          {"npy", FuzzNpy},
          {"safetensors", FuzzSafetensors},
          {"npz", FuzzTable},
          {"npz-arrays", FuzzArrays},
          {"csv", FuzzTable}};
}

}  // namespace muster::testing
