#include "muster/base/status.h"
#include "muster/learning/idx.h"
#include "muster/learning/images.h"
#include "muster/learning/internal/client_folders.h"
#include "muster/learning/internal/files.h"
#include "muster/learning/training.h"

namespace muster {
namespace {

absl::Status WritePair(const LabelledImages& examples, const std::filesystem::path& folder,
                       std::string_view images, std::string_view labels) {
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(folder));
  MUSTER_RETURN_IF_ERROR(WriteIdx(examples.images, folder / images));
  return WriteIdx(examples.labels, folder / labels);
}

}  // namespace

absl::Status SplitPopulation(const Population& population, int workers, const std::string& out) {
  if (workers < 1 || workers > population.clients) {
    return InvalidArgument("cannot split ", population.clients, " clients among ", workers,
                           " workers");
  }
  MUSTER_ASSIGN_OR_RETURN(const LabelledImages test, ReadTestImages(population.data));
  MUSTER_ASSIGN_OR_RETURN(
      const ClientImages train,
      ReadClientImages(population.data, population.clients, population.partition, population.seed));
  if (train.all.CountClasses() > test.CountClasses()) {
    return InvalidArgument("no test image has the label ", train.all.CountClasses() - 1,
                           ", so a driver that holds only those could not size the model");
  }
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(out));
  MUSTER_ASSIGN_OR_RETURN(const auto present, internal::ListFolder(out));
  if (!present.empty()) return FailedPrecondition("the folder ", Quote(out), " is not empty");

  const std::filesystem::path root = out;
  for (int64_t client = 0; client < population.clients; ++client) {
    const std::string worker = Concat("worker-", client * workers / population.clients);
    MUSTER_RETURN_IF_ERROR(WritePair(train.Client(client),
                                     root / worker / internal::ClientFolder(population, client),
                                     "x", "y"));
  }
  return WritePair(test, root / "driver", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte");
}

}  // namespace muster
