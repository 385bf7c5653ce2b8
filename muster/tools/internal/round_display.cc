#include "muster/tools/internal/round_display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "muster/base/support/escape.h"
#include "muster/base/support/overloaded.h"
#include "muster/base/text.h"
#include "muster/tools/internal/json_output.h"

namespace muster::internal {
namespace {

void Print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

// getrusage would not do: its figure starts from that of the parent process.
double PeakResidentMiB() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  double kib = 0;
  return status >> kib ? std::round(kib / 102.4) / 10 : std::nan("");
}

std::string Percent(double fraction) { return absl::StrFormat("%.2f%%", 100 * fraction); }

std::string Repeated(std::string_view piece, int64_t count) {
  std::string text;
  for (int64_t i = 0; i < count; ++i) text += piece;
  return text;
}

// A model's own "accuracy" may be on any scale.
std::string Format(std::string_view name, double value) {
  const bool is_share = name.find("accuracy") != std::string_view::npos && value >= 0 && value <= 1;
  if (is_share) return Percent(value);
  return std::abs(value) < 1e4 && std::abs(value) >= 1e-3 ? absl::StrFormat("%.4f", value)
                                                          : absl::StrFormat("%.4g", value);
}

// The figures of the test set, and then the mean and the spread of those of the clients' own.
std::string DescribeTests(const Figures& figures) {
  constexpr auto kOfTheRun = std::to_array<std::string_view>(
      {"loss", "dropped", "absent", "bytes_down", "bytes_up", "clock", "staleness", "rate_factor",
       "epsilon", "delta", "noise_multiplier", "clip", "clipped_share", "seeded_noise",
       "device_share"});
  const bool is_tested = FindFigure(figures, "test_loss").has_value();
  std::string text;
  for (const Figure& figure : figures) {
    const std::string name = EscapeForOneLine(figure.name);
    if (name.starts_with("client_") && name.ends_with("_mean")) {
      const std::string of = name.substr(0, name.rfind('_'));
      text += Concat("  clients' ", of.substr(of.find('_') + 1), " ", Format(name, figure.number()),
                     " ± ", Format(name, FindFigure(figures, of + "_std").value_or(0)));
    } else if (is_tested && !name.starts_with("client_") &&
               std::ranges::count(kOfTheRun, name) == 0) {
      text += Concat("  test ", name == "test_loss" ? "loss" : name, " ",
                     Format(name, figure.number()));
    }
  }
  return text;
}

std::string DescribeTraining(const RoundReport& report, int64_t dropped) {
  const Figures& figures = report.figures;
  std::string text;
  if (!report.sites.empty()) text += Concat("  sites ", report.sites.size());
  if (!report.sites.empty() && FindFigure(figures, "absent") > 0) {
    text += Concat(" (", Join(report.sites, ", "), ")");
  }
  if (const auto loss = FindFigure(figures, "loss")) text += "  loss " + Format("loss", *loss);
  if (dropped > 0) text += Concat("  dropped ", dropped);
  if (const std::string privacy = DescribePrivacy(figures); !privacy.empty())
    text += "  " + privacy;
  if (!report.device.empty() && report.device != "cpu")
    text += "  on " + EscapeForOneLine(report.device);
  if (const double share = FindFigure(figures, "device_share").value_or(1); share < 1) {
    text += Concat(" for ", Percent(share), " of the steps");
  }
  return text;
}

class TerminalDisplay {
 public:
  explicit TerminalDisplay(int64_t rounds) : rounds_(rounds) {}

  void operator()(const RoundReport& report) {
    seconds_ += report.seconds;
    dropped_ += report.dropped;
    if (const std::optional<double> test_loss = FindFigure(report.figures, "test_loss")) {
      curve_name_ = report.accuracy ? "accuracy" : "test loss";
      const double point = report.accuracy.value_or(*test_loss);
      if (std::isfinite(point)) points_[report.round] = point;
    }
    // The cursor is left at the start of the line, where an error would overwrite the bar.
    Print("\x1b[K" + Bar(report) + "\r");
    if (!report.is_last) return;
    const std::string tests = DescribeTests(report.figures);
    const std::string privacy = DescribePrivacy(report.figures);
    Print(Concat("\n\n", points_.size() > 1 ? Curve(report.round) : "",
                 tests.empty() ? "done" : tests.substr(2),
                 absl::StrFormat(" after %.1f s of training\n", seconds_), privacy,
                 privacy.empty() ? "" : "\n"));
    if (dropped_ > 0) Print(Concat("updates dropped for not being finite: ", dropped_, "\n"));
  }

 private:
  static constexpr int kCurveRows = 10;
  static constexpr int kMargin = 10;

  static int Columns() {
    winsize size{};
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
  }

  std::string Bar(const RoundReport& report) const {
    std::string figures =
        Concat(" round ", report.round, "/", rounds_, DescribeTraining(report, dropped_));
    if (!points_.empty())
      figures += Concat("  ", curve_name_, " ", Format(curve_name_, points_.rbegin()->second));
    figures.resize(std::min<size_t>(figures.size(), Columns() - 1));
    const int64_t width = std::min<int64_t>(Columns() - 1 - std::ssize(figures), 24);
    const int64_t done = width * report.round / rounds_;
    return Repeated("█", done) + Repeated("░", width - done) + figures;
  }

  // Between two evaluations, the line that joins them.
  double ValueAt(double round) const {
    const auto after = points_.lower_bound(static_cast<int64_t>(std::ceil(round)));
    if (after == points_.begin()) return after->second;
    const auto before = std::prev(after);
    if (after == points_.end()) return before->second;
    const double part = (round - static_cast<double>(before->first)) /
                        static_cast<double>(after->first - before->first);
    return std::lerp(before->second, after->second, part);
  }

  std::string Curve(int64_t last) const {
    const int width = std::clamp(Columns() - kMargin - 1, 2, 60);
    const int64_t first = points_.begin()->first;
    std::vector<double> points(width);
    for (int x = 0; x < width; ++x) {
      points[x] = ValueAt(std::lerp(static_cast<double>(first), static_cast<double>(last),
                                    static_cast<double>(x) / (width - 1)));
    }
    const auto [least, greatest] = std::ranges::minmax(points);
    const double step = std::max(greatest - least, 1e-3) / (kCurveRows - 1);
    std::string text;
    for (int row = kCurveRows - 1; row >= 0; --row) {
      text += absl::StrFormat("%8s ┤", Format(curve_name_, least + row * step));
      for (const double point : points)
        text += std::lround((point - least) / step) == row ? "•" : " ";
      text += "\n";
    }
    const std::string start = Concat("round ", first);
    return Concat(
        text, Repeated(" ", kMargin - 1), "└", Repeated("─", width), "\n", Repeated(" ", kMargin),
        start,
        absl::StrFormat("%*d\n\n", std::max<int>(width - static_cast<int>(start.size()), 0), last));
  }

  int64_t rounds_;
  double seconds_ = 0;
  int64_t dropped_ = 0;
  std::string_view curve_name_;
  std::map<int64_t, double> points_;  // By round.
};

}  // namespace

std::string DescribePrivacy(const Figures& figures) {
  const std::optional<double> epsilon = FindFigure(figures, "epsilon");
  if (!epsilon) return "";
  // Rounded up, so that it never claims more privacy than there is.
  return absl::StrFormat("%sepsilon %.3f at delta %g",
                         FindFigure(figures, "seeded_noise") ? "seeded noise (NOT private), " : "",
                         std::ceil(*epsilon * 1000) / 1000,
                         FindFigure(figures, "delta").value_or(0));
}

RoundDisplay JsonDisplay() {
  return [](const RoundReport& report) {
    OutputJson line = {{"round", report.round}, {"seconds", JsonNumber(report.seconds)}};
    for (const Figure& figure : report.figures) {
      OutputJson& field = line[EscapeForOneLine(figure.name)];
      std::visit(Overloaded{[&](double real) { field = JsonNumber(real); },
                            [&](auto exact) { field = exact; }},
                 figure.value);
    }
    if (line.contains("loss")) line["loss"] = JsonNumber(report.loss);
    if (!report.sites.empty()) line["sites"] = report.sites;
    if (!report.device.empty()) line["device"] = EscapeForOneLine(report.device);
    line["weights_hash"] = report.weights_hash.ToString();
    // Memory follows the size of the cohort, which a private run keeps secret.
    if (!line.contains("epsilon")) line["peak_rss_mib"] = JsonNumber(PeakResidentMiB());
    Print(line.dump() + "\n");
  };
}

RoundDisplay HumanDisplay(int64_t rounds) {
  if (isatty(STDOUT_FILENO) != 0) return TerminalDisplay(rounds);
  return [rounds](const RoundReport& report) {
    Print(absl::StrFormat("round %d/%d  %.3f s%s%s\n", report.round, rounds, report.seconds,
                          DescribeTraining(report, report.dropped), DescribeTests(report.figures)));
  };
}

}  // namespace muster::internal
