// Training and computing on the sites' own files. All functions block, and first wait for the
// federation to join. They borrow the coordinator, which must outlive what they give.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "muster/learning/site_clients.h"
#include "muster/learning/training.h"
#include "muster/sites/coordinator.h"

namespace muster {

// Train (muster/learning/training.h), with the coordinator in place of the factory. Each site is
// one client, and tests on its own test set or on a share of its rows. Of the population, only the
// seed and what BatchOptions lists play a part.
//
// Fails with INVALID_ARGUMENT, naming the site and the column, if the sites' columns do not match.
absl::StatusOr<RoundReport> Train(
    const Classifier& classifier, const TrainingOptions& options, Coordinator& coordinator,
    const std::function<void(const RoundReport&)>& on_round = nullptr);
absl::StatusOr<RoundReport> Train(
    const Model& model, const TrainingOptions& options, Coordinator& coordinator,
    const std::function<void(const RoundReport&)>& on_round = nullptr);

struct BatchOptions {
  enum class Form : uint8_t {
    kOfModel,     // `batch` is a model's, and the columns are fitted to it.
    kClassifier,  // <x,y>, as ClassifierModel takes it. Numbers are standardised by default.
    kAsStored,    // A tuple of a file's arrays; or of a table's features, and then its labels.
  };

  Form form = Form::kOfModel;
  Type batch;

  // The label column, which may list several with commas between; the ignored and category columns;
  // the test share; and `missing`, `labels` and `standardize`. A client column is ignored if the
  // sites have it. Each site has the other options for its own file.
  TableOptions table;
  ImageOptions images;
  // The labels of the classes, in place of those that the sites name.
  std::vector<std::string> classes;

  // Without tests, the sites train on all their rows.
  bool tests = true;
  // Whether a site's rows come in one random order, in place of the file's.
  bool shuffled = true;

  // The trainer's. If it has a checkpoint, the sites and their summary are taken from that.
  std::string checkpoint;
  CancelToken cancel;
};

// Matches the sites' columns, and learns their scaling, categories and classes from aggregates.
// Trainer::Create takes the result.
absl::StatusOr<SiteClients> AgreeOnBatches(Coordinator& coordinator, const BatchOptions& options);

// An argument for any computation: all the rows of some columns, at each site. `member` is tensors
// whose first size is unknown, in any tuple, or a sequence of such batches. Each tensor gets one of
// the columns, in order; or if there is one tensor, it gets them all side by side. Without columns,
// each tensor gets the one of its own name. A row that lacks a value is an error, unless it is
// dropped.
absl::StatusOr<Value> ColumnsAtSites(Coordinator& coordinator, const Type& member,
                                     const std::vector<std::string>& columns = {},
                                     bool drop_missing = false, const CancelToken& cancel = {});

}  // namespace muster
