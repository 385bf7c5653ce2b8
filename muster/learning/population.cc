#include "muster/learning/population.h"

#include <filesystem>
#include <numeric>

#include "muster/base/status.h"
#include "muster/data/support/image_folder.h"
#include "muster/data/support/images.h"
#include "muster/learning/internal/federate.h"

namespace muster {
namespace {

using internal::Dealing;

absl::StatusOr<PopulationData> ReadIdxFolder(const Population& population, Dealing dealing) {
  if (population.table != TableOptions()) {
    return InvalidArgument(
        Quote(population.data),
        " is a folder of IDX files, and the options for columns, labels and the test share are for "
        "a CSV or an .npz file");
  }
  PopulationData data;
  const auto order_by_client =
      [&](std::span<const int32_t> labels) -> absl::StatusOr<std::vector<int64_t>> {
    if (dealing == Dealing::kNone) {
      std::vector<int64_t> as_stored(labels.size());
      std::iota(as_stored.begin(), as_stored.end(), 0);
      data.train.starts = {0, std::ssize(labels)};
      return as_stored;
    }
    const int64_t clients = population.clients.value_or(internal::kUsualClients);
    MUSTER_ASSIGN_OR_RETURN(const auto by_client,
                            DealExamples(labels, clients, population.partition, population.seed));
    std::vector<int64_t> order;
    data.train.starts = {0};
    for (const std::vector<int64_t>& own : by_client) {
      order.insert(order.end(), own.begin(), own.end());
      data.train.starts.push_back(std::ssize(order));
    }
    return order;
  };
  MUSTER_ASSIGN_OR_RETURN(data.train.all,
                          internal::ReadTrainingImages(population.data, order_by_client));
  MUSTER_ASSIGN_OR_RETURN(data.test, internal::ReadTestImages(population.data));
  const Examples& train = data.train.all;
  if (train.inputs.shape().AxesFrom(1) != data.test.inputs.shape().AxesFrom(1)) {
    return InvalidArgument("the training images in ", Quote(population.data), " are ",
                           train.inputs.TypeString(), ", but the test images are ",
                           data.test.inputs.TypeString());
  }
  data.classes = std::max(train.CountClasses(), data.test.CountClasses());
  return data;
}

absl::StatusOr<PopulationData> ReadImageFolder(const Population& population, Dealing dealing) {
  absl::StatusOr<internal::ImageFiles> images = internal::ListImageFolder(population.data);
  if (absl::IsNotFound(images.status())) {
    return NotFound("the folder ", Quote(population.data),
                    " has no train-images-idx3-ubyte, and no PNG or JPEG images");
  }
  MUSTER_RETURN_IF_ERROR(images.status());
  if (population.table != TableOptions{.test_share = population.table.test_share}) {
    return InvalidArgument(Quote(population.data),
                           " is a folder of images, and the options for columns and labels are for "
                           "a CSV or an .npz file");
  }
  const absl::StatusOr<internal::RowOrder> order =
      OrderRows({images->labels, images->test_rows}, population, dealing);
  MUSTER_RETURN_IF_ERROR(internal::InFile(order.status(), population.data));
  MUSTER_ASSIGN_OR_RETURN(Tensor pixels, ReadImageFiles(*images, order->rows, population.images));
  std::vector<int32_t> labels;
  for (const int64_t row : order->rows) labels.push_back(images->labels[row]);
  const Examples all{std::move(pixels), Tensor::Vector<int32_t>(labels)};

  const int64_t rows = order->train_rows();
  internal::LogReading(
      population, images->notes,
      dealing == Dealing::kNone
          ? ""
          : Concat("images of ", Join(all.inputs.shape().AxesFrom(1), "x"), " in ",
                   images->classes.size(), " classes; ", rows, " at ", order->starts.size() - 1,
                   " clients, and ", all.size() - rows, " for testing"));
  return PopulationData{
      .train = {all.Rows(0, rows), order->starts},
      .test = all.Rows(rows, all.size() - rows),
      .classes = static_cast<int32_t>(images->classes.size()),
      .encoding = Value::Tuple({Tensor::Vector<std::string>(images->classes),
                                Tensor::Vector<std::string>({internal::kPixelsFeature}),
                                Tensor::Vector({0.0}), Tensor::Vector({255.0})},
                               {"classes", "features", "offset", "scale"})};
}

absl::StatusOr<PopulationData> Read(const Population& given, Dealing dealing) try {
  MUSTER_ASSIGN_OR_RETURN(const Population population, internal::WithClientColumn(given));
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(population.data, ignored);
  if (is_folder && !internal::HasIdxImages(population.data))
    return ReadImageFolder(population, dealing);
  MUSTER_RETURN_IF_ERROR(internal::CheckNoImageOptions(population));
  if (is_folder) return ReadIdxFolder(population, dealing);
  return FederateFile(internal::ReadTable(population.data, population.table), population, dealing);
} catch (const std::bad_alloc&) {
  return ResourceExhausted(Quote(given.data), " does not fit in memory");
}

}  // namespace

absl::StatusOr<PopulationData> ReadPopulation(const Population& population) {
  return Read(population, Dealing::kToClients);
}

absl::StatusOr<PopulationData> ReadExamples(const Population& population) {
  return Read(population, Dealing::kNone);
}

}  // namespace muster
