#include "muster/learning/checkpoint.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "muster/base/digest.h"
#include "muster/base/text.h"
#include "tests/data/fixtures.h"
#include "tests/support/status.h"

namespace {

int folder_sync_error = 0;

}  // namespace

// Takes the place of the C library's in this program, to act as a file system that cannot sync a
// folder.
extern "C" int fsync(int fd) {
  struct stat facts{};
  if (folder_sync_error != 0 && fstat(fd, &facts) == 0 && S_ISDIR(facts.st_mode)) {
    errno = folder_sync_error;
    return -1;
  }
  return static_cast<int>(syscall(SYS_fsync, fd));
}

namespace muster::testing {
namespace {

namespace fs = std::filesystem;

CheckpointFolder Open(const std::string& path,
                      const CheckpointFolder::Settings& settings = {{"rate", "0.1"}}) {
  return Must(CheckpointFolder::Open(path, settings));
}

Value StateAt(int round) {
  return Value::Tuple({Tensor::Vector({0.5F, -2.0F}), round}, {"w", "step"});
}

void SaveRounds(const std::string& path, int last) {
  const CheckpointFolder folder = Open(path);
  for (int round = 1; round <= last; ++round) Must(folder.Save({round, StateAt(round)}));
}

void CheckResumesAt(const std::string& path, int round) {
  const Checkpoint loaded = Must(Open(path).Load()).value();
  CHECK(loaded.round == round);
  CHECK(loaded.state == StateAt(round));
}

TEST_CASE("a folder keeps the two newest checkpoints, and other files") {
  const ScratchFolder scratch;
  CHECK_FALSE(Must(Open(scratch / "new/run").Load()).has_value());
  WriteBytes(scratch / "new/run/notes.txt", "mine");
  SaveRounds(scratch / "new/run", 5);
  CheckResumesAt(scratch / "new/run", 5);
  CHECK(std::distance(fs::directory_iterator(scratch / "new/run"), {}) == 3);
}

TEST_CASE("the committed sample of format 1 still opens") {
  const ScratchFolder scratch;
  fs::copy("tests/learning/format-1", scratch.path());
  CheckResumesAt(scratch.path(), 3);
}

TEST_CASE("any damage to the newest checkpoint falls back to the one before") {
  const ScratchFolder scratch;
  SaveRounds(scratch.path(), 3);
  const std::string newest = scratch / "round-000003.checkpoint";
  const std::string whole = ReadBytes(newest);
  for (size_t at = 0; at < whole.size(); at += 17) {
    WriteBytes(newest, whole.substr(0, at));
    CheckResumesAt(scratch.path(), 2);
    std::string flipped = whole;
    flipped[at + 1 < whole.size() ? at + 1 : at] ^= 2;
    WriteBytes(newest, flipped);
    CheckResumesAt(scratch.path(), 2);
  }
  WriteBytes(scratch / "round-000002.checkpoint", "");
  CHECK_ERROR(Open(scratch.path()).Load(), kDataLoss, "every checkpoint", newest);
}

TEST_CASE("a checkpoint of another run, or of a later format, is refused") {
  const ScratchFolder scratch;
  SaveRounds(scratch.path(), 2);
  CHECK_ERROR(Open(scratch.path(), {{"rate", "0.2"}}).Load(), kFailedPrecondition,
              "rate '0.1', not '0.2'");
  CHECK_ERROR(Open(scratch.path(), {{"rate", "0.1"}, {"seed", "1"}}).Load(), kFailedPrecondition,
              "seed");
  CHECK_ERROR(Open(scratch.path(), {}).Load(), kFailedPrecondition, "rate");
  WriteBytes(
      scratch / "round-000003.checkpoint",
      Concat("muster checkpoint 2\n",
             Digest::Of(Concat("2 ", Digest::Of("new", HashFunction::kXxh3)), HashFunction::kXxh3),
             "\nnew"));
  CHECK_ERROR(Open(scratch.path()).Load(), kFailedPrecondition, "format 2");
}

TEST_CASE("two runs cannot share a folder") {
  const ScratchFolder scratch;
  const CheckpointFolder first = Open(scratch.path());
  CHECK_ERROR(CheckpointFolder::Open(scratch.path(), {}), kFailedPrecondition, "another run");
}

TEST_CASE("a full disk is an error that leaves the last checkpoint whole") {
  const ScratchFolder scratch;
  SaveRounds(scratch.path(), 1);
  fs::create_symlink("/dev/full", scratch / "unfinished.tmp");
  CHECK_ERROR(Open(scratch.path()).Save({2, StateAt(2)}), kResourceExhausted, "No space",
              "round 2");
  CheckResumesAt(scratch.path(), 1);
}

TEST_CASE("a file system that cannot sync a folder is no error, and one that fails to is") {
  const ScratchFolder scratch;
  const absl::Cleanup restore = [] { folder_sync_error = 0; };
  folder_sync_error = EINVAL;
  SaveRounds(scratch.path(), 2);
  CheckResumesAt(scratch.path(), 2);
  folder_sync_error = EIO;
  CHECK_ERROR(Open(scratch.path()).Save({3, StateAt(3)}), kUnknown, "Input/output error");
}

}  // namespace
}  // namespace muster::testing
