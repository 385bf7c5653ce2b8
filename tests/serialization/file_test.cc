#include "muster/serialization/file.h"

#include <iterator>

#include "muster/base/text.h"
#include "muster/executors/context.h"
#include "muster/serialization/wire.h"
#include "tests/serialization/random_values.h"
#include "tests/support/files.h"
#include "tests/support/scratch_folder.h"

namespace muster::testing {
namespace {

TEST_CASE("Values are saved and loaded, and a save leaves one file") {
  const ScratchFolder folder;
  RandomValues random(4);
  const Tensor large = Must(Tensor::Zeros(DType::kFloat64, {300, 200}));
  for (int i = 0; i < 10; ++i) {
    const Value value = Value::Tuple({random.Next(), large, random.Next(), large.Rows(1, 250)});
    Must(SaveValue(folder / "v", value));
    REQUIRE(Must(LoadValue(folder / "v")) == value);
  }
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("A computation is loaded from a file of ours, or from a bare message") {
  const ScratchFolder folder;
  const Computation computation = RandomValues(5).NextComputation(3);
  Must(SaveValue(folder / "ours", computation));
  CHECK(Must(LoadComputation(folder / "ours")) == computation);
  WriteBytes(folder / "bare", Must(SerializeComputation(computation)));
  CHECK(Must(LoadComputation(folder / "bare")) == computation);

  CHECK_ERROR(LoadValue(folder / "bare"), kInvalidArgument, "not a file of Muster's", "bare");
  CHECK_ERROR(LoadComputation(WriteBytes(folder / "text", "hello")), kInvalidArgument, "neither");
  Must(SaveValue(folder / "number", 1));
  CHECK_ERROR(LoadComputation(folder / "number"), kInvalidArgument, "not a computation");
  CHECK_ERROR(LoadValue(folder / "absent"), kNotFound, "absent");
  CHECK_ERROR(LoadValue(folder.path()), kInvalidArgument, "regular file");
  CHECK_ERROR(SaveValue(folder / "absent/v", 1), kNotFound, "absent/v");
}

TEST_CASE("Every cut and every changed byte of a file is noticed") {
  const ScratchFolder folder;
  Must(SaveValue(folder / "v", Value::Tuple({Tensor::Vector({1, 2, 3}), "text"})));
  const std::string whole = ReadBytes(folder / "v");
  const auto load = [&](const std::string& bytes) {
    return LoadValue(WriteBytes(folder / "v", bytes));
  };
  for (size_t i = 8; i < whole.size(); ++i) {
    CHECK_ERROR(load(whole.substr(0, i)), kDataLoss, "cut short");
    std::string changed = whole;
    changed[i] ^= 0x10;
    if (i < 12) {
      CHECK_ERROR(load(changed), kUnimplemented, "version");
    } else {
      CHECK_ERROR(load(changed), kDataLoss, "file");
    }
  }
  CHECK_ERROR(load(whole + "x"), kDataLoss, "length");
}

// Never write this file again: it stands for those that users have.
TEST_CASE("A file of version 1 still opens") {
  const Value sample = Must(LoadValue("tests/serialization/data/version_1.muster"));
  CHECK(sample.Find("plain")->ToString() == "<z=[1.5,-2],a=<'text',true>>");
  CHECK(Join(Must(ReadSequence(sample.Find("sequence")->sequence(), 9)), " ") ==
        "<z=1,a=3> <z=2,a=4>");
  CHECK(sample.Find("large")->tensor() == Must(Tensor::Zeros(DType::kInt32, {256, 256})));
  CHECK(Must(Invoke(sample.Find("sum_of_squares")->computation(), *sample.Find("clients"))) ==
        Value::AtServer(14));
}

}  // namespace
}  // namespace muster::testing
