#include "muster/data/support/images.h"

#include <zlib.h>

#include "muster/data/idx.h"
#include "tests/data/fixtures.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

using internal::ReadTestImages;
namespace fs = std::filesystem;
using namespace std::string_literals;

void Gzip(const std::string& path) {
  const std::string bytes = ReadBytes(path);
  gzFile file = gzopen(path.c_str(), "wb");
  gzfwrite(bytes.data(), 1, bytes.size(), file);
  gzclose(file);
}

TEST_CASE("IDX files are big-endian, and may be gzipped under any name") {
  const ScratchFolder folder;
  const std::string bytes = "\0\0\x0B\x02\0\0\0\x02\0\0\0\x01\x01\x02\xFF\xFE"s;
  WriteBytes(folder / "in", bytes);
  const Tensor read = Must(ReadIdx(folder / "in"));
  CHECK(read.TypeString() == "int16[2,1]");
  CHECK(read.ToString() == "[[258],[-2]]");
  Must(WriteIdx(read, folder / "out"));
  CHECK(ReadBytes(folder / "out") == bytes);
  Gzip(folder / "in");
  CHECK(Must(ReadIdx(folder / "in")) == read);
  CHECK(Must(ReadIdx(folder / "in", std::vector<int64_t>{1, 0})).ToString() == "[[-2],[258]]");
  CHECK_ERROR(ReadIdx(folder / "in", std::vector<int64_t>{1, 1}), kInvalidArgument, "repeated");
  CHECK_ERROR(WriteIdx(Tensor::Scalar(true), folder / "out"), kInvalidArgument, "bool");
}

TEST_CASE("a bad IDX file is named, with the cause") {
  const ScratchFolder folder;
  const std::string path = folder / "file";
  CHECK_ERROR(ReadIdx(path), kNotFound, path);
  Must(WriteIdx(QuarterImages(2).inputs, path));
  const std::string plain = ReadBytes(path);
  Gzip(path);
  std::string gzipped = ReadBytes(path);
  const auto read = [&](std::string_view bytes) {
    WriteBytes(path, bytes);
    return ReadIdx(path);
  };
  for (const std::string& whole : {plain, gzipped}) {
    for (size_t size = 1; size < whole.size(); ++size) {
      CHECK_ERROR(read(whole.substr(0, size)), kDataLoss, path, "truncated");
    }
  }
  CHECK_ERROR(read(""), kDataLoss, "empty");
  CHECK_ERROR(read(plain + "x"), kDataLoss, "longer than its header", "uint8[2,8,8]");
  CHECK_ERROR(read("<html>Not Found</html>"), kInvalidArgument, "not an IDX file", "<htm");
  CHECK_ERROR(read("\0\0\x08\x03"s + std::string(12, '\xFF')), kDataLoss, "truncated");
  gzipped[gzipped.size() - 6] ^= 1;
  CHECK_ERROR(read(gzipped), kDataLoss, "damaged");
}

TEST_CASE("a data set is found as people save it") {
  const ScratchFolder folder;
  WriteQuarterImages(folder);
  const std::string name =
      GENERATE("t10k-images.idx3-ubyte", "t10k-images-idx3-ubyte.gz", "T10K_IMAGES_IDX3_UBYTE",
               "emnist-digits-test-images-idx3-ubyte", "raw/t10k-images-idx3-ubyte",
               "t10k-images-idx3-ubyte/t10k-images.idx3-ubyte");
  const std::string bytes = ReadBytes(folder / kTestImages);
  fs::remove(folder / kTestImages);
  CHECK_ERROR(ReadTestImages(folder.path()), kNotFound, folder.path(), "t10k-images-idx3-ubyte");
  WriteBytes(folder / name, bytes);
  WriteBytes(folder / "._t10k-images-idx3-ubyte", "what macOS leaves in an archive");
  CHECK(Must(ReadTestImages(folder.path())).Columns() == QuarterImages(100).Columns());
}

TEST_CASE("files that do not make a data set are refused") {
  const ScratchFolder folder;
  WriteQuarterImages(folder);
  const auto read = [&] { return ReadTestImages(folder.path()); };
  SECTION("two candidates") {
    fs::copy(folder / kTestImages, folder / "other-test-images-idx3-ubyte");
    CHECK_ERROR(read(), kInvalidArgument, "both", "other-test-images");
  }
  SECTION("counts differ") {
    Must(WriteIdx(QuarterImages(99).labels, folder / kTestLabels));
    CHECK_ERROR(read(), kInvalidArgument, "uint8[100,8,8]", "99", folder / kTestLabels);
  }
  SECTION("images for labels") {
    Must(WriteIdx(QuarterImages(100).inputs, folder / kTestLabels));
    CHECK_ERROR(read(), kInvalidArgument, "not a list of labels");
  }
  SECTION("labels for images") {
    Must(WriteIdx(QuarterImages(100).labels, folder / kTestImages));
    CHECK_ERROR(read(), kInvalidArgument, "not images");
  }
  SECTION("a negative label") {
    Must(WriteIdx(Tensor::Vector({0, -3}), folder / kTestLabels));
    CHECK_ERROR(read(), kInvalidArgument, "label -3");
  }
}

}  // namespace
}  // namespace muster::testing
