// For images, the driver's folder has the test set as IDX files. For a table it has test.npz, with
// the arrays format (1), clients, rows, x, y, and those of the encoding.
#include "muster/base/status.h"
#include "muster/learning/idx.h"
#include "muster/learning/internal/client_folders.h"
#include "muster/learning/internal/files.h"
#include "muster/learning/internal/images.h"
#include "muster/learning/internal/npz.h"
#include "muster/learning/internal/table.h"
#include "muster/learning/training.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFormat = 1;
constexpr std::string_view kTestFile = "test.npz";

absl::Status WritePair(const Examples& examples, const fs::path& folder, std::string_view inputs,
                       std::string_view labels) {
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(folder));
  MUSTER_RETURN_IF_ERROR(WriteIdx(examples.inputs, folder / inputs));
  return WriteIdx(examples.labels, folder / labels);
}

absl::Status WriteTestFile(const PopulationData& data, const fs::path& folder) {
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(folder));
  return internal::WriteNpz(Value::Tuple({kFormat, data.train.num_clients(), data.train.all.size(),
                                          data.test.inputs, data.test.labels, data.encoding},
                                         {"format", "clients", "rows", "x", "y", "encoding"}),
                            folder / kTestFile);
}

absl::StatusOr<internal::DriverData> DecodeTestFile(std::string_view bytes) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<internal::NpzEntry> entries,
                          internal::DecodeNpz(bytes, internal::kMaxTableBytes));
  const auto get = [&](std::string_view name) {
    const auto entry = std::ranges::find(entries, name, &internal::NpzEntry::name);
    return entry == entries.end() ? Tensor() : entry->array.value_or(Tensor());
  };
  const auto is = [](const Tensor& tensor, DType dtype, int rank) {
    return tensor.dtype() == dtype && tensor.rank() == rank;
  };
  const Tensor format = get("format");
  if (is(format, DType::kInt64, 0) && format.scalar<int64_t>() != kFormat) {
    return FailedPrecondition("it is in format ", format, ", and this Muster reads format ",
                              kFormat);
  }
  const Tensor clients = get("clients");
  const Tensor rows = get("rows");
  const Examples test{get("x"), get("y")};
  const std::vector<std::string> names = {"classes", "features", "offset", "scale"};
  std::vector<Value> encoding;
  for (const std::string& name : names) {
    if (Tensor array = get("encoding/" + name); array.rank() == 1) encoding.emplace_back(array);
  }
  if (!is(format, DType::kInt64, 0) || !is(clients, DType::kInt64, 0) ||
      !is(rows, DType::kInt64, 0) || !is(test.labels, DType::kInt32, 1) || test.inputs.rank() < 2 ||
      test.inputs.dim(0) != test.size() || encoding.size() != names.size() ||
      encoding[0].tensor().size() > Examples::kMaxClasses) {
    return InvalidArgument("it is not what `muster split` writes");
  }
  const auto classes = static_cast<int32_t>(encoding[0].tensor().size());
  return internal::DriverData{
      {.test = test, .classes = classes, .encoding = Value::Tuple(std::move(encoding), names)},
      clients.scalar<int64_t>(),
      rows.scalar<int64_t>()};
}

}  // namespace

std::string internal::ClientFolder(const Population& population, int64_t clients, int64_t client) {
  std::string partition = population.partition.ToString();
  std::ranges::replace(partition, ':', '-');
  return Concat(clients, "-clients-", partition, "-seed-", population.seed, "/", client);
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
    MUSTER_ASSIGN_OR_RETURN(const std::string bytes, ReadWholeFile(test_file));
    absl::StatusOr<DriverData> decoded = DecodeTestFile(bytes);
    MUSTER_RETURN_IF_ERROR(Annotate(decoded.status(), "in ", Quote(test_file.string())));
    driver = *std::move(decoded);
  } else {
    MUSTER_ASSIGN_OR_RETURN(driver.data.test, ReadTestImages(population.data));
    driver.data.classes = driver.data.test.CountClasses();
    driver.clients = kUsualClients;
  }
  driver.clients = population.clients.value_or(driver.clients);
  return driver;
}

absl::StatusOr<int64_t> SplitPopulation(const Population& population, int workers,
                                        const std::string& out) {
  MUSTER_ASSIGN_OR_RETURN(const PopulationData data, ReadPopulation(population));
  const int64_t clients = data.train.num_clients();
  if (workers < 1 || workers > clients) {
    return InvalidArgument("cannot split ", clients, " clients among ", workers, " workers");
  }
  const bool is_table = !data.encoding.elements().empty();
  if (!is_table && data.classes > data.test.CountClasses()) {
    return InvalidArgument("no test image has the label ", data.classes - 1,
                           ", so a driver that holds only those could not size the model");
  }
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(out));
  MUSTER_ASSIGN_OR_RETURN(const auto present, internal::ListFolder(out));
  if (!present.empty()) return FailedPrecondition("the folder ", Quote(out), " is not empty");

  const fs::path root = out;
  for (int64_t client = 0; client < clients; ++client) {
    const fs::path worker = root / Concat("worker-", client * workers / clients);
    MUSTER_RETURN_IF_ERROR(WritePair(data.train.Client(client),
                                     worker / internal::ClientFolder(population, clients, client),
                                     "x", "y"));
  }
  MUSTER_RETURN_IF_ERROR(is_table ? WriteTestFile(data, root / "driver")
                                  : WritePair(data.test, root / "driver", "t10k-images-idx3-ubyte",
                                              "t10k-labels-idx1-ubyte"));
  return clients;
}

}  // namespace muster
