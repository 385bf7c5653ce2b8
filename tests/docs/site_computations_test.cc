// The manual's C++ on sites, as it is written there.

#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "muster/sites/coordinator.h"
#include "muster/sites/site.h"
#include "muster/sites/site_value.h"
#include "tests/support/scratch_folder.h"

namespace muster::testing {
namespace {

TEST_CASE("The two sites of the manual are summed") {
  const ScratchFolder folder;
#include "site-computations_1.inc"
  CHECK(total == Value::AtServer(42));
}

}  // namespace
}  // namespace muster::testing
