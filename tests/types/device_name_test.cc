#include "muster/types/device_name.h"

#include "tests/support/status.h"

namespace muster::testing {
namespace {

DeviceName Name(std::string_view text) { return Must(DeviceName::Parse(text)); }

TEST_CASE("device names are read in each spelling, and written in one") {
  for (const auto& [text, written] : {
           std::pair("/job:worker/replica:0/task:1/device:CPU:0",
                     "/job:worker/replica:0/task:1/device:CPU:0"),
           {"/job:worker/task:1/cpu:0", "/job:worker/task:1/device:CPU:0"},
           {"/task:1/job:my_job2", "/job:my_job2/task:1"},
           {"job:ps/", "/job:ps"},
           {"/GPU:3", "/device:GPU:3"},
           {"CPU:1", "/device:CPU:1"},
           {"/device:XLA_CPU", "/device:XLA_CPU:*"},
           {"/job:*/task:*/device:*:2", "/device:*:2"},
           {"/", ""},
           {"", ""},
       }) {
    CHECK(Name(text).ToString() == written);
    CHECK(Name(written) == Name(text));
  }
  CHECK(Name("/job:ps/replica:0/task:2/cpu:1") == DeviceName::Cpu("ps", 2, 1));
  CHECK(DeviceName::Cpu("ps", 2, 1).is_full());
  CHECK_FALSE(Name("/job:ps/task:2/cpu:1").is_full());
}

TEST_CASE("a malformed device name is refused") {
  for (const char* text :
       {"/cpu", "/cpu:", "/cpu:-1", "/cpu:1x", "/tpu:0", "/job:", "/job:1st", "/job:a b",
        "/task:99999999999", "/job:a//task:0", "/device:CPU:0:0", "worker"}) {
    CHECK_ERROR(DeviceName::Parse(text), kInvalidArgument, text, "malformed");
  }
}

TEST_CASE("device names match and merge part by part") {
  const DeviceName full = DeviceName::Cpu("worker", 1, 0);
  for (const char* text : {"", "/job:worker", "/task:1/cpu:0"}) CHECK(Name(text).Matches(full));
  for (const char* text : {"/job:ps", "/cpu:1", "/gpu:0"}) CHECK_FALSE(Name(text).Matches(full));
  CHECK_FALSE(full.Matches(Name("/job:worker")));
  CHECK(Name("/task:2/cpu:3").FilledFrom(full) == DeviceName::Cpu("worker", 2, 3));
  CHECK(Name("/job:a/task:1").MergedWith(Name("/task:1/cpu:2")) == Name("/job:a/task:1/cpu:2"));
  CHECK_FALSE(Name("/job:a/task:1").MergedWith(Name("/task:2")));
}

}  // namespace
}  // namespace muster::testing
