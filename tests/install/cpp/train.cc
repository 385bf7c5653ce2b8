// Trains on Fashion-MNIST through a server of its own, so that it links with most of Muster.
#include <cstdio>

#include "muster/base/status.h"
#include "muster/learning/training.h"
#include "muster/service/server.h"
#include "muster/service/worker_pool.h"

using namespace muster;

static absl::StatusOr<RoundReport> TrainOnWorker() {
  MUSTER_ASSIGN_OR_RETURN(const auto local, MakeLocalExecutorFactory());
  MUSTER_ASSIGN_OR_RETURN(const auto worker, Server::Start(local));
  MUSTER_ASSIGN_OR_RETURN(const auto pool, ConnectWorkerPool({worker->address()}));
  MUSTER_ASSIGN_OR_RETURN(const Classifier model, StandardClassifier("softmax"));
  TrainingOptions options;
  options.rounds = 3;
  return Train(model, options, pool);
}

int main() {
  const absl::StatusOr<RoundReport> last = TrainOnWorker();
  if (!last.ok()) {
    std::fprintf(stderr, "%s\n", last.status().ToString().c_str());
    return 1;
  }
  const double accuracy = last->accuracy.value_or(0);
  std::printf("accuracy %.3f, weights %s\n", accuracy,
              last->weights.ComputeDigest().ToString().c_str());
  return accuracy > 0.6 ? 0 : 1;
}
