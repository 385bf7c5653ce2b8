#include <filesystem>
#include <fstream>
#include <thread>

#include "muster/base/support/files/file_system.h"
#include "muster/base/text.h"
#include "muster/gpu/drivers/kernel_cache.h"
#include "tests/gpu/test_driver.h"
#include "tests/support/scratch_folder.h"

namespace muster::gpu {
namespace {

using testing::Must;
using testing::ScratchFolder;
using testing::TestDriver;

TEST_CASE("Bytes reach the device and come back, though the host's are gone", "[driver]") {
  Driver& driver = *TestDriver();
  const size_t size = GENERATE(size_t{1000}, kStagingBytes + 12345);
  const auto pattern = [&](uint32_t seed) {
    std::vector<uint32_t> words(size / 4 + 1);
    for (uint32_t& word : words) word = ++seed;
    const auto* const bytes = reinterpret_cast<const std::byte*>(words.data());
    return std::vector(bytes, bytes + size);
  };
  const Buffer buffer = Must(driver.Allocate(2 * size + 7));
  const Buffer first = buffer.Part(7, 2 * size).Part(0, size);
  const Buffer second = buffer.Part(7, 2 * size).Part(size, size);
  Must(driver.Write(pattern(1), first));
  Must(driver.CopyBuffer(first, second));
  Must(driver.Write(pattern(2), first));

  std::vector<std::byte> read(size);
  Must(driver.Read(second, read));
  CHECK((read == pattern(1)));
  Must(driver.Read(first, read));
  CHECK((read == pattern(2)));
  CHECK_ERROR(driver.Write(read, first.Part(0, 10)), kInvalidArgument, "buffer of 10");
}

TEST_CASE("Buffers stay within the budget, and an error names it", "[driver]") {
  const auto driver = Must(OpenDriver(testing::TestDevice(), {.memory_budget = 5000}));
  Buffer held = Must(driver->Allocate(3000));
  CHECK_ERROR(driver->Allocate(2001), kResourceExhausted, driver->info().Name(), "budget is 5000",
              "3000 are in use");
  held = {};
  CHECK(driver->allocated_bytes() == 0);
  CHECK(driver->Allocate(5000).ok());

  const auto unbounded = Must(OpenDriver(testing::TestDevice(), {.memory_budget = SIZE_MAX}));
  CHECK_ERROR(unbounded->Allocate(size_t{1} << 50), kResourceExhausted, "budget");
  CHECK(unbounded->allocated_bytes() == 0);
}

TEST_CASE("A device that is absent is not opened", "[driver]") {
  DeviceInfo absent = testing::TestDevice();
  absent.index = 999;
  CHECK_ERROR(OpenDriver(absent), kNotFound, absent.Name());
}

TEST_CASE("The cache of kernels opens a file of its first format", "[cache]") {
  const ScratchFolder folder;
  const Digest key{1, 2};
  std::ofstream(folder / key.ToString())
      << "muster kernel 1 373a0352700ffc6124333fb4f3c1f6eb\ncode\n";
  CHECK(KernelCache(folder.path()).Find(key) == "code\n");
}

TEST_CASE("The cache of kernels takes a damaged file as absent", "[cache]") {
  const ScratchFolder folder;
  KernelCache cache(folder / "new/folder");
  const Digest key{1, 2};
  const std::string path = folder / ("new/folder/" + key.ToString());
  CHECK(!cache.Find(key));
  cache.Store(key, "some code");
  CHECK(cache.Find(key) == "some code");

  const std::string whole = Must(internal::ReadWholeFile(path));
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] ^= 1;
    for (const std::string& damaged : {changed, whole.substr(0, i)}) {
      std::ofstream(path) << damaged;
      REQUIRE(!cache.Find(key));
    }
  }
  std::ofstream(folder / ("new/folder/" + Digest{1, 3}.ToString())) << whole;
  CHECK(!cache.Find({1, 3}));

  KernelCache unwritable(path + "/below_a_file");
  unwritable.Store(key, "some code");
  CHECK(!unwritable.Find(key));
}

TEST_CASE("The cache of kernels keeps those that were used last", "[cache]") {
  const ScratchFolder folder;
  KernelCache cache(folder.path(), 3500);
  const std::string kernel(1000, 'k');
  for (uint64_t i = 0; i < 3; ++i) {
    cache.Store({0, i}, kernel);
    std::filesystem::last_write_time(
        folder / Digest{0, i}.ToString(),
        std::filesystem::file_time_type::clock::now() - std::chrono::hours(3 - i));
  }
  CHECK(cache.Find({0, 0}));
  cache.Store({0, 3}, kernel);
  for (uint64_t i = 0; i < 4; ++i) CHECK(cache.Find({0, i}).has_value() == (i != 1));
}

TEST_CASE("Writers of one kernel never leave a reader half of it", "[cache]") {
  const ScratchFolder folder;
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> threads;
  for (const char letter : {'a', 'b', 'c'}) {
    threads.emplace_back([&, letter] {
      KernelCache cache(folder.path());
      for (int i = 0; i < 50; ++i) {
        cache.Store({1, 2}, std::string(20000, letter));
        const std::string found = cache.Find({1, 2}).value_or("?");
        wrong += found != std::string(20000, found[0]);
      }
    });
  }
  threads.clear();
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace muster::gpu
