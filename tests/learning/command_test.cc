// `muster train` and `muster split`, as real processes.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "muster/base/text.h"
#include "muster/learning/training.h"
#include "muster/service/remote.h"
#include "tests/data/fixtures.h"
#include "tests/support/eventually.h"
#include "tests/support/process.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

using Json = nlohmann::json;

// The ends of a pipe or a terminal, for reading and for writing.
std::array<int, 2> OpenOutput(bool terminal) {
  std::array<int, 2> ends{};
  if (terminal) {
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    std::array<char, 64> name{};
    REQUIRE((unlockpt(ends[0]) == 0 && ptsname_r(ends[0], name.data(), name.size()) == 0));
    ends[1] = open(name.data(), O_WRONLY | O_NOCTTY | O_CLOEXEC);
  } else {
    REQUIRE(pipe2(ends.data(), O_CLOEXEC) == 0);
  }
  return ends;
}

std::vector<std::string> CommandLine(const std::string& arguments) {
  std::vector<std::string> words = absl::StrSplit(arguments, ' ', absl::SkipEmpty());
  words.insert(words.begin(), MUSTER_PROGRAM);
  return words;
}

class Command : public Process {
 public:
  explicit Command(const std::string& arguments, bool on_terminal = false)
      : Command(arguments, OpenOutput(on_terminal)) {}
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  ~Command() { close(output_); }

  // Its output up to and including the first `stop`, or to the end.
  std::string Read(std::optional<char> stop = std::nullopt) const {
    std::string text;
    for (char next = 0; (text.empty() || next != stop) && read(output_, &next, 1) == 1;)
      text += next;
    return text;
  }

 private:
  Command(const std::string& arguments, std::array<int, 2> ends)
      : Process(CommandLine(arguments), ends[1]), output_(ends[0]) {
    close(ends[1]);
  }

  int output_;
};

std::vector<Json> RoundsOf(Command& process) {
  const std::string output = process.Read();
  INFO(process.log());
  REQUIRE(process.Wait() == 0);
  std::vector<Json> rounds;
  for (const absl::string_view line : absl::StrSplit(output, '\n', absl::SkipEmpty())) {
    rounds.push_back(Json::parse(line.begin(), line.end()));
  }
  REQUIRE_FALSE(rounds.empty());
  return rounds;
}

std::vector<Json> RoundsOf(const std::string& arguments) {
  Command process(arguments);
  return RoundsOf(process);
}

std::string TrainOn(const ScratchFolder& data) {
  WriteQuarterImages(data);
  return "train --json --clients 8 --cohort 3 --data " + data.path();
}

TEST_CASE("train prints a JSON object a round, with one hash for any threads") {
  const ScratchFolder data;
  const std::string train = TrainOn(data) + " --rounds 4";
  const std::vector<Json> rounds = RoundsOf(train + " --eval-every 3 --threads 1");
  REQUIRE(rounds.size() == 4);
  for (int i = 0; i < 4; ++i) {
    CHECK(rounds[i].at("round") == i + 1);
    CHECK(rounds[i].at("seconds") > 0);
    CHECK(rounds[i].at("peak_rss_mib") > 1);
    CHECK(rounds[i].contains("accuracy") == (i >= 2));
  }
  CHECK(rounds[3].at("loss") < rounds[0].at("loss"));
  CHECK(rounds[3].at("weights_hash") != rounds[2].at("weights_hash"));
  for (const char* threads : {"2", "8"}) {
    const std::vector<Json> others = RoundsOf(train + " --eval-every 0 --threads " + threads);
    CHECK(others[3].at("weights_hash") == rounds[3].at("weights_hash"));
    CHECK(others[3].at("accuracy") == rounds[3].at("accuracy"));
    CHECK_FALSE(others[2].contains("accuracy"));
  }
  CHECK(rounds[3].at("dropped") == 0);
}

TEST_CASE("train draws a bar and a curve on a terminal, and plain lines elsewhere") {
  const ScratchFolder data;
  WriteQuarterImages(data);
  const std::string train = "train --model softmax --rounds 6 --data " + data.path();
  const std::string drawn = Command(train, /*on_terminal=*/true).Read();
  for (const char* part : {"█", "round 6/6", "┤", "•", "test accuracy"})
    CHECK_THAT(drawn, Catch::Contains(part));
  const std::string plain = Command(train).Read();
  CHECK(std::ranges::count(plain, '\n') == 6);
  CHECK(plain.find('\x1b') == std::string::npos);
}

TEST_CASE("a mistake gets one line that names it") {
  const ScratchFolder data;
  WriteQuarterImages(data);
  const ScratchFolder cut;
  WriteQuarterImages(cut);
  std::filesystem::resize_file(cut / kTrainImages, 1000);
  const ScratchFolder empty;
  const std::string train = "train --data " + data.path();
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"train --data " + (data / "absent"), "absent': No such file"},
      {"train --data " + empty.path(), "has no train-images-idx3-ubyte"},
      {"train --data " + cut.path(), "train-images-idx3-ubyte' is truncated"},
      {train + " --clients 5 --cohort 6", "cohort of 6 is larger than the population of 5"},
      {train + " --clients 401", "400 examples out to 401 clients"},
      {train + " --roundz 3", "--roundz"},
      {train + " --rounds 0", "--rounds"},
      {train + " --batch-size ten", "--batch-size"},
      {train + " --learning-rate nan", "nan"},
      {train + " --model vgg", "'vgg'"},
      {train + " --partition dirichlet:-1", "alpha"},
      {train + " --checkpoint " + (data / kTestLabels), "t10k-labels"},
      {train + " --data-on-workers", "100-clients-iid-seed-0"},
      {"split --data " + data.path(), "--out"},
  };
  for (const auto& [arguments, cause] : cases) {
    CAPTURE(arguments);
    Command process(arguments);
    CHECK(process.Read().empty());
    CHECK(process.Wait() > 0);
    CHECK_THAT(process.log(), Catch::Contains(cause));
    CHECK(std::ranges::count(process.log(), '\n') == 1);
  }
}

TEST_CASE("a driver that is killed resumes to the same bits") {
  const ScratchFolder data;
  const std::string train = TrainOn(data) + " --eval-every 0";
  const Json expected = RoundsOf(train + " --rounds 12").back().at("weights_hash");
  const std::string saving = train + " --checkpoint " + (data / "saved");

  SECTION("at any moment") {
    for (int kills = 0; kills < 4; ++kills) {
      const Command process(saving + " --rounds 12");
      REQUIRE_FALSE(process.Read('\n').empty());
    }
    const std::vector<Json> rest = RoundsOf(saving + " --rounds 12");
    CHECK(rest.front().at("round") > 4);
    CHECK(rest.back().at("weights_hash") == expected);
  }
  SECTION("while it saves") {
    RoundsOf(saving + " --rounds 5");
    // A pipe in the file's place holds the driver in the middle of its write.
    const std::string unfinished = data / "saved/unfinished.tmp";
    REQUIRE(mkfifo(unfinished.c_str(), 0600) == 0);
    Command process(saving + " --rounds 12");
    std::ifstream pipe(unfinished);
    std::string start(1000, '\0');
    REQUIRE(pipe.read(start.data(), std::ssize(start)));
    process.Kill();
    std::filesystem::remove(unfinished);
    WriteBytes(unfinished, start);

    const std::vector<Json> rest = RoundsOf(saving + " --rounds 12");
    CHECK(rest.front().at("round") == 6);
    CHECK(rest.back().at("weights_hash") == expected);
  }
  SECTION("with its newest checkpoint damaged") {
    RoundsOf(saving + " --rounds 5");
    std::filesystem::resize_file(data / "saved/round-000005.checkpoint", 5000);
    Command process(saving + " --rounds 12");
    const std::vector<Json> rest = RoundsOf(process);
    CHECK_THAT(process.log(), Catch::Contains("round-000005.checkpoint' is damaged"));
    CHECK(rest.front().at("round") == 5);
    CHECK(rest.back().at("weights_hash") == expected);
  }
}

TEST_CASE("train reads what split wrote, here or through a worker") {
  const ScratchFolder data;
  const Json expected = RoundsOf(TrainOn(data) + " --rounds 2").back().at("weights_hash");
  const ScratchFolder out;
  Command split(
      Concat("split --clients 8 --workers 1 --data ", data.path(), " --out ", out.path()));
  CHECK_THAT(split.Read(), Catch::Contains("--data-on-workers"));
  REQUIRE(split.Wait() == 0);
  CHECK(RoundsOf(Concat("train --json --clients 8 --cohort 3 --rounds 2 --data-on-workers --data ",
                        out / "driver", " --data-root ", out / "worker-0"))
            .back()
            .at("weights_hash") == expected);

  const std::string address = "unix:" + (out / "socket");
  const Command worker(Concat("worker --listen ", address, " --data-root ", out / "worker-0",
                              " --parent ", getpid()));
  const bool started =
      Eventually([&] { return worker.log().find("listening") != std::string::npos; });
  INFO(worker.log());
  REQUIRE(started);
  const TrainingOptions options{.population = {.data = out / "driver", .clients = 8},
                                .data_on_workers = true,
                                .cohort = 3,
                                .rounds = 2};
  const RoundReport remote = Must(
      Train(Must(StandardClassifier("mlp")), options, Must(MakeRemoteExecutorFactory(address))));
  CHECK(remote.weights.ComputeDigest().ToString() == expected.get<std::string>());
}

}  // namespace
}  // namespace muster::testing
