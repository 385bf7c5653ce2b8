#include <catch2/catch.hpp>

#include "muster/gpu/drivers/driver.h"

namespace muster::gpu {
namespace {

TEST_CASE("A part of a part of a buffer counts from the allocation") {
  const Buffer part = Buffer{.size = 100}.Part(10, 50).Part(5, 45);
  CHECK(part.offset == 15);
  CHECK(part.size == 45);
}

}  // namespace
}  // namespace muster::gpu
