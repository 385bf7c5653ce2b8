#include <cstdio>

#include "muster/kernels/standard_ops.h"
#include "muster/tools/commands/commands.h"

namespace muster::internal {
namespace {

class OpsCommand final : public Command {
 public:
  absl::Status Run() override {
    for (const std::string& name : StandardOps()->Names()) std::puts(name.c_str());
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<Command> MakeOpsCommand() { return std::make_unique<OpsCommand>(); }

}  // namespace muster::internal
