// Checkpoints and caches that are damaged, or lie outside the data root. The oracle has sound ones.

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "tests/kernels/pipeline.h"
#include "tests/support/scratch_folder.h"

namespace muster::testing {
namespace {

namespace fs = std::filesystem;

Tensor Text(std::string text) { return Tensor::Scalar(std::move(text)); }

Pipeline Restore(std::string prefix, const std::string& name, DType dtype) {
  const std::vector inputs = {Text(std::move(prefix)), Tensor::Vector({name}),
                              Tensor::Vector({std::string()})};
  return Pipeline("RestoreV2", inputs, {{"dtypes", std::vector{dtype}}}).Then("TensorDataset");
}

// One element, -1, unless the cache is filled.
Pipeline Cached(std::string prefix) {
  Pipeline pipeline("TensorDataset", {Tensor::Scalar<int64_t>(-1)});
  const std::string filename = pipeline.writer.Bind(Text(std::move(prefix)));
  pipeline.last = pipeline.writer.Add("CacheDataset", {pipeline.last, filename},
                                      {{"output_types", std::vector{DType::kInt64}}});
  return pipeline;
}

void FlipBits(const fs::path& path, std::streamoff offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(offset).get();
  file.seekp(offset).put(static_cast<char>(~byte));
}

struct Bundles {
  Bundles() { fs::copy("tests/oracle/data/bundles", root); }

  ScratchFolder scratch;
  fs::path root = scratch / "root";
};

TEST_CASE_METHOD(Bundles, "a damaged byte of a checkpoint gives an error that names its file",
                 "[checkpoint]") {
  const auto [pipeline, name] = GENERATE(table<Pipeline, std::string>({
      {Cached("numbers"), "numbers.index"},
      {Cached("numbers"), "numbers.data-00000-of-00001"},
      {Restore("dtypes", "string", DType::kString), "dtypes.data-00000-of-00001"},
      {Restore("slices", "grid", DType::kFloat32), "slices.index"},
  }));
  Reader reader(root);
  const std::vector<Element> sound = Must(reader.Read(pipeline));
  int refused = 0;
  for (std::streamoff offset = 0; std::cmp_less(offset, fs::file_size(root / name)); ++offset) {
    CAPTURE(name, offset);
    FlipBits(root / name, offset);
    const auto read = reader.Read(pipeline);
    FlipBits(root / name, offset);
    if (read.ok()) {
      CHECK(*read == sound);  // The byte is padding, or belongs to another tensor.
    } else {
      CHECK_ERROR(read, kDataLoss, name);
      ++refused;
    }
  }
  CHECK(refused > 0);

  fs::resize_file(root / name, 3);
  CHECK_ERROR(reader.Read(pipeline), kDataLoss, name);
}

TEST_CASE_METHOD(Bundles, "a checkpoint's errors name what is missing", "[checkpoint]") {
  Reader reader(root);
  CHECK_ERROR(reader.Read(Restore("other", "x", DType::kBool)), kNotFound, "'other.index'");
  CHECK_ERROR(reader.Read(Restore("dtypes", "x", DType::kBool)), kNotFound, "no tensor 'x'");
  CHECK_ERROR(reader.Read(Restore("dtypes", "int8", DType::kBool)), kInvalidArgument,
              "saved as int8");
  CHECK_ERROR(reader.Read(Cached("pairs")), kInvalidArgument,
              "no cache of elements with 1 components", "'pairs'");
  fs::remove(root / "dtypes.data-00000-of-00001");
  CHECK_ERROR(reader.Read(Restore("dtypes", "bool", DType::kBool)), kNotFound,
              "dtypes.data-00000-of-00001");
}

TEST_CASE_METHOD(Bundles, "checkpoints and caches are read only under the data root",
                 "[checkpoint]") {
  const fs::path inner = root / "inner";
  fs::create_directory(inner);
  const std::string prefix = root / "dtypes";
  CHECK(Must(Reader(root).Read(Restore("file://" + prefix, "scalar", DType::kFloat32))) ==
        std::vector<Element>{{Tensor::Scalar(1.5F)}});
  for (const std::string& elsewhere : {inner.string(), std::string()}) {
    CHECK_ERROR(Reader(elsewhere).Read(Restore(prefix, "scalar", DType::kFloat32)),
                kPermissionDenied);
    CHECK(Must(Reader(elsewhere).Read(Cached(root / "numbers"))) ==
          std::vector<Element>{{Tensor::Scalar<int64_t>(-1)}});
  }
  fs::copy(root / "dtypes.index", inner);
  fs::create_symlink(root / "dtypes.data-00000-of-00001", inner / "dtypes.data-00000-of-00001");
  CHECK_ERROR(Reader(inner).Read(Restore("dtypes", "scalar", DType::kFloat32)), kPermissionDenied);
}

TEST_CASE_METHOD(Bundles, "a filled cache has the length of its file, and another writes none",
                 "[checkpoint]") {
  CHECK(
      Must(Reader(root).Read(Cached("numbers").Then("RepeatDataset", {Tensor::Scalar<int64_t>(2)})))
          .size() == 24);
  const auto files = std::distance(fs::directory_iterator(root), {});
  CHECK(Must(Reader(root).Read(Cached("new"))).size() == 1);
  CHECK(std::distance(fs::directory_iterator(root), {}) == files);
}

}  // namespace
}  // namespace muster::testing
