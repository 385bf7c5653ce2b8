// The C++ tutorial, whose blocks make up one program.

#include <iostream>
#include <sstream>

#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "muster/executors/layers.h"
#include "muster/executors/tracing.h"
#include "muster/service/server.h"
#include "muster/service/worker_pool.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

namespace tutorial {
#include "cpp-executors_1.inc"
#include "cpp-executors_2.inc"
#include "cpp-executors_3.inc"
#include "cpp-executors_4.inc"
}  // namespace tutorial

std::string OutputWith(std::string first_address, std::string second_address) {
  char* arguments[] = {nullptr, first_address.data(), second_address.data()};
  const std::ostringstream output;
  const std::ios::fmtflags flags = std::cout.flags();
  std::streambuf* const before = std::cout.rdbuf(output.rdbuf());
  tutorial::main(3, arguments);
  std::cout.rdbuf(before);
  std::cout.flags(flags);
  return output.str();
}

TEST_CASE("The tutorial prints what it says, also when a worker has stopped") {
  const std::string expected =
      "0.75@SERVER\n"
      "clients have worked before Compute: false\n"
      "clients have worked after Compute: true\n"
      "0.75@SERVER\n"
      "0.75@SERVER\n";
  const auto first = Must(Server::Start(Must(MakeLocalExecutorFactory())));
  auto second = Must(Server::Start(Must(MakeLocalExecutorFactory())));
  const std::string second_address = second->address();
  CHECK(OutputWith(first->address(), second_address) == expected);
  second.reset();
  CHECK(OutputWith(first->address(), second_address) == expected);
}

}  // namespace
}  // namespace muster::testing
