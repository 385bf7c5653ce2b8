// For IDX files, the driver's folder has the test set as IDX files, and for other data it has
// test.npz. Format 2 adds to those files the driver's split.npz, with the arrays format (2), folder
// and digests, and each worker's split-id.npy.
#include "absl/cleanup/cleanup.h"
#include "muster/base/status.h"
#include "muster/base/support/files/file_digest.h"
#include "muster/base/support/files/file_system.h"
#include "muster/data/idx.h"
#include "muster/data/support/images.h"
#include "muster/data/support/npy.h"
#include "muster/data/support/npz.h"
#include "muster/learning/internal/client_folders.h"
#include "muster/learning/internal/data_digests.h"
#include "muster/learning/internal/federate.h"
#include "muster/learning/training.h"
#include "muster/learning/training/batch_fit.h"
#include "muster/learning/training/test_file.h"

namespace muster {
namespace {

namespace fs = std::filesystem;
using internal::ClientColumns;

constexpr int64_t kFormat = 2;
constexpr std::string_view kSplitFile = "split.npz";
constexpr std::string_view kUnfinished = ".unfinished-split";

absl::Status WriteNpy(const Tensor& tensor, const fs::path& file) {
  MUSTER_ASSIGN_OR_RETURN(const std::string bytes, internal::EncodeNpy(tensor));
  return internal::WriteWholeFile(file, {bytes}, internal::Durability::kCached);
}

// Gives the digest that a worker's resolver will find for the files.
absl::StatusOr<Digest> WriteClient(const Value& columns, const fs::path& folder) {
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(folder));
  std::vector<Value> digests;
  for (size_t i = 0; i < columns.elements().size(); ++i) {
    // Inputs and labels are IDX files. A model's arrays may have dtypes that IDX lacks.
    const std::string_view name = columns.names()[i];
    const fs::path file = folder / (name.empty() ? Concat(i, ".npy") : Concat(name));
    const Tensor& column = columns[i].tensor();
    MUSTER_RETURN_IF_ERROR(name.empty() ? WriteNpy(column, file) : WriteIdx(column, file));
    MUSTER_ASSIGN_OR_RETURN(const Digest digest, internal::DigestOfFile(file, {}));
    digests.emplace_back(internal::DigestAsTensor(digest));
  }
  return internal::CombineDigests(Value::Tuple(std::move(digests)));
}

absl::Status WriteSplitId(const internal::SplitId& id, const fs::path& folder) {
  const Tensor digests = internal::DigestsAsTensor({{id.clients, id.driver}});
  std::vector<int64_t> numbers = {kFormat};
  numbers.insert(numbers.end(), digests.values<int64_t>().begin(), digests.values<int64_t>().end());
  return WriteNpy(Tensor::Vector<int64_t>(numbers), folder / internal::kSplitIdFile);
}

bool IsFromIdxFiles(const ClientColumns& data) { return data.encoding.elements().empty(); }

absl::Status WriteTestSet(const ClientColumns& data, const fs::path& folder) {
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(folder));
  if (!IsFromIdxFiles(data)) return WriteTestFile(data, folder / internal::kTestFile);
  MUSTER_RETURN_IF_ERROR(WriteIdx(data.test[0].tensor(), folder / "t10k-images-idx3-ubyte"));
  return WriteIdx(data.test[1].tensor(), folder / "t10k-labels-idx1-ubyte");
}

// Gives the names of the folders that it made in `root`, with the driver's last.
absl::StatusOr<std::vector<std::string>> WriteFolders(const Population& population,
                                                      const ClientColumns& data, int workers,
                                                      const fs::path& root) {
  std::vector<std::string> names;
  for (int worker = 0; worker < workers; ++worker) names.push_back(Concat("worker-", worker));
  const int64_t clients = data.num_clients();
  const std::string folder = internal::ClientsFolder(population, clients);
  std::vector<Digest> digests;
  for (int64_t client = 0; client < clients; ++client) {
    const fs::path path = root / names[client * workers / clients] / folder / Concat(client);
    MUSTER_ASSIGN_OR_RETURN(digests.emplace_back(), WriteClient(data.Client(client), path));
  }
  const internal::SplitId id{internal::DigestOfClients(digests),
                             internal::DigestOfDriverData(data)};
  for (const std::string& name : names) MUSTER_RETURN_IF_ERROR(WriteSplitId(id, root / name));

  const fs::path driver = root / names.emplace_back("driver");
  MUSTER_RETURN_IF_ERROR(WriteTestSet(data, driver));
  MUSTER_RETURN_IF_ERROR(
      internal::WriteNpz(Value::Tuple({kFormat, Value(folder), internal::DigestsAsTensor(digests)},
                                      {"format", "folder", "digests"}),
                         driver / kSplitFile));
  return names;
}

// What an earlier split that was killed left behind does not count.
absl::Status CheckEmpty(const fs::path& out) {
  std::error_code ignored;
  if (!fs::exists(out, ignored)) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(std::vector<fs::path> present, internal::ListFolder(out));
  std::erase(present, out / kUnfinished);
  if (present.empty()) return absl::OkStatus();
  return FailedPrecondition("the folder ", Quote(out.string()), " is not empty");
}

// The folders are written in a hidden one, and moved out of it when all are whole. That one is
// inside `out`, because `out` may be a mount point, which nothing can be renamed to.
absl::Status WriteSplit(const Population& population, const ClientColumns& data, int workers,
                        const fs::path& out) {
  MUSTER_ASSIGN_OR_RETURN(const internal::FolderLock lock,
                          internal::LockFolder(out, "another run is writing in"));
  MUSTER_RETURN_IF_ERROR(CheckEmpty(out));
  const fs::path unfinished = out / kUnfinished;
  std::error_code error;
  fs::remove_all(unfinished, error);
  if (error) return internal::FileFailure("remove", unfinished, error.value());
  const absl::Cleanup tidy = [&] {
    std::error_code ignored;
    fs::remove_all(unfinished, ignored);
  };
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                          WriteFolders(population, data, workers, unfinished));
  for (const std::string& name : names) {
    fs::rename(unfinished / name, out / name, error);
    if (error) return internal::FileFailure("write", out / name, error.value());
  }
  return absl::OkStatus();
}

absl::Status ReadSplitFile(const fs::path& file, const Population& population,
                           internal::DriverData& driver) {
  MUSTER_ASSIGN_OR_RETURN(const auto arrays, internal::SplitArrays::Read(file, kFormat, kFormat));
  const Tensor folder = arrays["folder"];
  const Tensor digests = arrays["digests"];
  if (!arrays.Has("folder", DType::kString, 0) || !arrays.Has("digests", DType::kInt64, 2) ||
      digests.dim(1) != 2) {
    return internal::NotFromSplit();
  }
  driver.digests = internal::DigestsIn(digests);
  driver.clients = std::ssize(driver.digests);
  const std::string wanted =
      internal::ClientsFolder(population, population.clients.value_or(driver.clients));
  if (wanted != folder.scalar<std::string>()) {
    return NotFound("the split has ", Quote(folder.scalar<std::string>()), ", and not ",
                    Quote(wanted),
                    "; give the --clients, --partition and --seed that `muster split` had");
  }
  return population.clients.value_or(driver.clients) == driver.clients ? absl::OkStatus()
                                                                       : internal::NotFromSplit();
}

absl::StatusOr<internal::DriverData> ReadTestSet(const Population& population, const Type* batch) {
  std::error_code ignored;
  const fs::path test_file = fs::path(population.data) / internal::kTestFile;
  if (fs::exists(test_file, ignored)) {
    absl::StatusOr<internal::DriverData> decoded = internal::ReadTestFile(test_file);
    MUSTER_RETURN_IF_ERROR(Annotate(decoded.status(), "in ", Quote(test_file.string())));
    return decoded;
  }
  if (internal::HasIdxImages(population.data)) {
    MUSTER_ASSIGN_OR_RETURN(const Examples test, internal::ReadTestImages(population.data));
    return internal::DriverData{{.test = test.Columns(), .classes = test.CountClasses()},
                                internal::kUsualClients};
  }
  MUSTER_ASSIGN_OR_RETURN(ClientColumns data, internal::ReadColumns(population, batch));
  const std::vector<int64_t> starts = std::exchange(data.starts, {});
  data.train = {};
  return internal::DriverData{std::move(data), std::ssize(starts) - 1, starts.back()};
}

}  // namespace

std::string internal::ClientsFolder(const Population& population, int64_t clients) {
  // A client column is no part of the name, however it was given.
  const bool by_column = population.partition.kind == Partition::Kind::kColumn;
  std::string partition = (by_column ? Partition() : population.partition).ToString();
  std::ranges::replace(partition, ':', '-');
  return Concat(clients, "-clients-", partition, "-seed-", population.seed);
}

absl::StatusOr<internal::SplitId> internal::DecodeSplitId(const Tensor& stored) {
  MUSTER_RETURN_IF_ERROR(CheckSplitFormat(stored.data<int64_t>()[0], kFormat, kFormat));
  const std::vector<Digest> digests = DigestsIn(stored.Rows(1, kSplitIdSize - 1));
  return SplitId{digests[0], digests[1]};
}

Digest internal::DigestOfClients(std::span<const Digest> clients) {
  return CombineDigests(DigestsAsTensor(clients));
}

Digest internal::DigestOfDriverData(const ClientColumns& data) {
  // The scaling comes from the clients' rows, so it tells tables apart even without a test set.
  if (IsFromIdxFiles(data)) return data.test.ComputeDigest();
  return Value::Tuple({data.test, data.encoding[2], data.encoding[3]}).ComputeDigest();
}

absl::StatusOr<internal::DriverData> internal::ReadDriverData(const Population& population,
                                                              const Type* batch) {
  MUSTER_ASSIGN_OR_RETURN(DriverData driver, ReadTestSet(population, batch));
  std::error_code ignored;
  if (const fs::path file = fs::path(population.data) / kSplitFile; fs::exists(file, ignored)) {
    MUSTER_RETURN_IF_ERROR(
        Annotate(ReadSplitFile(file, population, driver), "in ", Quote(file.string())));
  }
  driver.clients = population.clients.value_or(driver.clients);
  return driver;
}

absl::StatusOr<int64_t> SplitPopulation(const Population& population, int workers,
                                        const std::string& out, const Model* model) {
  MUSTER_RETURN_IF_ERROR(CheckEmpty(out));
  if (model != nullptr) MUSTER_RETURN_IF_ERROR(model->Check());
  MUSTER_ASSIGN_OR_RETURN(
      const ClientColumns data,
      internal::ReadColumns(population, model != nullptr ? &model->batch : nullptr));
  if (model != nullptr)
    MUSTER_RETURN_IF_ERROR(FitModel(*model, data, /*standardize=*/false).status());
  const int64_t clients = data.num_clients();
  if (workers < 1 || workers > clients) {
    return InvalidArgument("cannot split ", clients, " clients among ", workers, " workers");
  }
  if (IsFromIdxFiles(data) &&
      data.classes > Examples{.labels = data.test[1].tensor()}.CountClasses()) {
    return InvalidArgument("no test image has the label ", data.classes - 1,
                           ", so a driver that holds only those could not size the model");
  }
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(out));
  MUSTER_RETURN_IF_ERROR(WriteSplit(population, data, workers, out));
  return clients;
}

}  // namespace muster
