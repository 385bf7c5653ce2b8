#include <cstdlib>

#include "muster/tools/internal/command.h"

int main(int argc, char** argv) {
  // Every failure of gRPC reaches the user as a status, which its own log would only repeat.
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe): no thread yet.
  return muster::internal::RunCommandLine(argc, argv);
}
