// For images, the driver's folder has the test set as IDX files. For a table it has test.npz, with
// the arrays format (1), clients, rows, x, y, and those of the encoding. Format 2 adds to
// those files the driver's split.npz, with the arrays format (2), folder and digests, and each
// worker's split-id.npy.
#include "absl/cleanup/cleanup.h"
#include "muster/base/status.h"
#include "muster/base/support/files/file_digest.h"
#include "muster/base/support/files/file_system.h"
#include "muster/data/idx.h"
#include "muster/data/support/images.h"
#include "muster/data/support/npy.h"
#include "muster/data/support/npz.h"
#include "muster/data/support/table.h"
#include "muster/learning/internal/client_folders.h"
#include "muster/learning/internal/data_digests.h"
#include "muster/learning/internal/federate.h"
#include "muster/learning/training.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFormat = 2;
constexpr int64_t kTestFileFormat = 1;
constexpr std::string_view kTestFile = "test.npz";
constexpr std::string_view kSplitFile = "split.npz";
constexpr std::string_view kUnfinished = ".unfinished-split";

absl::Status WritePair(const Examples& examples, const fs::path& folder, std::string_view inputs,
                       std::string_view labels) {
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(folder));
  MUSTER_RETURN_IF_ERROR(WriteIdx(examples.inputs, folder / inputs));
  return WriteIdx(examples.labels, folder / labels);
}

absl::Status WriteTestFile(const PopulationData& data, const fs::path& folder) {
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(folder));
  return internal::WriteNpz(
      Value::Tuple({kTestFileFormat, data.train.num_clients(), data.train.all.size(),
                    data.test.inputs, data.test.labels, data.encoding},
                   {"format", "clients", "rows", "x", "y", "encoding"}),
      folder / kTestFile);
}

// Gives the digest that a worker's resolver will find for the files.
absl::StatusOr<Digest> WriteClient(const Examples& examples, const fs::path& folder) {
  MUSTER_RETURN_IF_ERROR(WritePair(examples, folder, "x", "y"));
  MUSTER_ASSIGN_OR_RETURN(const Digest inputs, internal::DigestOfFile(folder / "x", {}));
  MUSTER_ASSIGN_OR_RETURN(const Digest labels, internal::DigestOfFile(folder / "y", {}));
  return internal::CombineDigests(
      Value::Tuple({internal::DigestAsTensor(inputs), internal::DigestAsTensor(labels)}));
}

absl::Status WriteSplitId(const internal::SplitId& id, const fs::path& folder) {
  const Tensor digests = internal::DigestsAsTensor({{id.clients, id.driver}});
  std::vector<int64_t> numbers = {kFormat};
  numbers.insert(numbers.end(), digests.values<int64_t>().begin(), digests.values<int64_t>().end());
  MUSTER_ASSIGN_OR_RETURN(const std::string bytes,
                          internal::EncodeNpy(Tensor::Vector<int64_t>(numbers)));
  return internal::WriteWholeFile(folder / internal::kSplitIdFile, {bytes},
                                  internal::Durability::kCached);
}

bool IsTable(const PopulationData& data) { return !data.encoding.elements().empty(); }

// Gives the names of the folders that it made in `root`, with the driver's last.
absl::StatusOr<std::vector<std::string>> WriteFolders(const Population& population,
                                                      const PopulationData& data, int workers,
                                                      const fs::path& root) {
  std::vector<std::string> names;
  for (int worker = 0; worker < workers; ++worker) names.push_back(Concat("worker-", worker));
  const int64_t clients = data.train.num_clients();
  const std::string folder = internal::ClientsFolder(population, clients);
  std::vector<Digest> digests;
  for (int64_t client = 0; client < clients; ++client) {
    const fs::path path = root / names[client * workers / clients] / folder / Concat(client);
    MUSTER_ASSIGN_OR_RETURN(digests.emplace_back(), WriteClient(data.train.Client(client), path));
  }
  const internal::SplitId id{internal::DigestOfClients(digests),
                             internal::DigestOfDriverData(data)};
  for (const std::string& name : names) MUSTER_RETURN_IF_ERROR(WriteSplitId(id, root / name));

  const fs::path driver = root / names.emplace_back("driver");
  MUSTER_RETURN_IF_ERROR(IsTable(data) ? WriteTestFile(data, driver)
                                       : WritePair(data.test, driver, "t10k-images-idx3-ubyte",
                                                   "t10k-labels-idx1-ubyte"));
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
absl::Status WriteSplit(const Population& population, const PopulationData& data, int workers,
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

using Arrays = std::vector<internal::NpzEntry>;

Tensor ArrayNamed(const Arrays& arrays, std::string_view name) {
  const auto entry = std::ranges::find(arrays, name, &internal::NpzEntry::name);
  return entry == arrays.end() ? Tensor() : entry->array.value_or(Tensor());
}

bool Is(const Tensor& tensor, DType dtype, int rank) {
  return tensor.dtype() == dtype && tensor.rank() == rank;
}

absl::Status NotOurs() { return InvalidArgument("it is not what `muster split` writes"); }

absl::Status CheckFormat(int64_t format, int64_t known) {
  if (format == known) return absl::OkStatus();
  return FailedPrecondition("it is in format ", format, ", and this Muster reads format ", known);
}

absl::StatusOr<Arrays> ReadArrays(const fs::path& file, int64_t known_format) {
  MUSTER_ASSIGN_OR_RETURN(const std::string bytes, internal::ReadWholeFile(file));
  MUSTER_ASSIGN_OR_RETURN(Arrays arrays, internal::DecodeNpz(bytes, internal::kMaxTableBytes));
  const Tensor format = ArrayNamed(arrays, "format");
  if (!Is(format, DType::kInt64, 0)) return NotOurs();
  MUSTER_RETURN_IF_ERROR(CheckFormat(format.scalar<int64_t>(), known_format));
  return arrays;
}

absl::Status ReadSplitFile(const fs::path& file, const Population& population,
                           internal::DriverData& driver) {
  MUSTER_ASSIGN_OR_RETURN(const Arrays arrays, ReadArrays(file, kFormat));
  const Tensor folder = ArrayNamed(arrays, "folder");
  const Tensor digests = ArrayNamed(arrays, "digests");
  if (!Is(folder, DType::kString, 0) || !Is(digests, DType::kInt64, 2) || digests.dim(1) != 2) {
    return NotOurs();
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
                                                                       : NotOurs();
}

absl::StatusOr<internal::DriverData> ReadTestFile(const fs::path& file) {
  MUSTER_ASSIGN_OR_RETURN(const Arrays arrays, ReadArrays(file, kTestFileFormat));
  const auto get = [&](std::string_view name) { return ArrayNamed(arrays, name); };
  const Tensor clients = get("clients");
  const Tensor rows = get("rows");
  const Examples test{get("x"), get("y")};
  const std::vector<std::string> names = {"classes", "features", "offset", "scale"};
  std::vector<Value> encoding;
  for (const std::string& name : names) {
    if (Tensor array = get("encoding/" + name); array.rank() == 1) encoding.emplace_back(array);
  }
  if (!Is(clients, DType::kInt64, 0) || !Is(rows, DType::kInt64, 0) ||
      !Is(test.labels, DType::kInt32, 1) || test.inputs.rank() < 2 ||
      test.inputs.dim(0) != test.size() || encoding.size() != names.size() ||
      encoding[0].tensor().size() > Examples::kMaxClasses) {
    return NotOurs();
  }
  const auto classes = static_cast<int32_t>(encoding[0].tensor().size());
  return internal::DriverData{
      {.test = test, .classes = classes, .encoding = Value::Tuple(std::move(encoding), names)},
      clients.scalar<int64_t>(),
      rows.scalar<int64_t>()};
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
  MUSTER_RETURN_IF_ERROR(CheckFormat(stored.data<int64_t>()[0], kFormat));
  const std::vector<Digest> digests = DigestsIn(stored.Rows(1, kSplitIdSize - 1));
  return SplitId{digests[0], digests[1]};
}

Digest internal::DigestOfClients(std::span<const Digest> clients) {
  return CombineDigests(DigestsAsTensor(clients));
}

Digest internal::DigestOfDriverData(const PopulationData& data) {
  // The scaling comes from the clients' rows, so it tells tables apart even without a test set.
  if (!IsTable(data)) return data.test.Columns().ComputeDigest();
  return Value::Tuple({data.test.Columns(), data.encoding[2], data.encoding[3]}).ComputeDigest();
}

absl::StatusOr<internal::DriverData> internal::ReadDriverData(const Population& population) {
  std::error_code ignored;
  DriverData driver;
  const fs::path test_file = fs::path(population.data) / kTestFile;
  if (fs::is_regular_file(population.data, ignored)) {
    MUSTER_ASSIGN_OR_RETURN(driver.data, ReadPopulation(population));
    driver.rows = driver.data.train.all.size();
    driver.clients = std::exchange(driver.data.train, {}).num_clients();
  } else if (fs::exists(test_file, ignored)) {
    absl::StatusOr<DriverData> decoded = ReadTestFile(test_file);
    MUSTER_RETURN_IF_ERROR(Annotate(decoded.status(), "in ", Quote(test_file.string())));
    driver = *std::move(decoded);
  } else {
    MUSTER_ASSIGN_OR_RETURN(driver.data.test, ReadTestImages(population.data));
    driver.data.classes = driver.data.test.CountClasses();
    driver.clients = kUsualClients;
  }
  if (const fs::path file = fs::path(population.data) / kSplitFile; fs::exists(file, ignored)) {
    MUSTER_RETURN_IF_ERROR(
        Annotate(ReadSplitFile(file, population, driver), "in ", Quote(file.string())));
  }
  driver.clients = population.clients.value_or(driver.clients);
  return driver;
}

absl::StatusOr<int64_t> SplitPopulation(const Population& population, int workers,
                                        const std::string& out) {
  MUSTER_RETURN_IF_ERROR(CheckEmpty(out));
  MUSTER_ASSIGN_OR_RETURN(const PopulationData data, ReadPopulation(population));
  const int64_t clients = data.train.num_clients();
  if (workers < 1 || workers > clients) {
    return InvalidArgument("cannot split ", clients, " clients among ", workers, " workers");
  }
  if (!IsTable(data) && data.classes > data.test.CountClasses()) {
    return InvalidArgument("no test image has the label ", data.classes - 1,
                           ", so a driver that holds only those could not size the model");
  }
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(out));
  MUSTER_RETURN_IF_ERROR(WriteSplit(population, data, workers, out));
  return clients;
}

}  // namespace muster
