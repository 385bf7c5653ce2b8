#include "muster/tools/internal/curve_plot.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "muster/base/support/escape.h"
#include "muster/base/text.h"

namespace muster::internal {
namespace {

// In pixels. The frame is the part of a panel that the curve may reach.
constexpr int kPanelWidth = 460;
constexpr int kHeight = 380;
constexpr double kFrameLeft = 70;
constexpr double kFrameRight = 435;
constexpr double kFrameTop = 80;
constexpr double kFrameBottom = 320;

// Beyond this many, dots would run together.
constexpr size_t kMostDots = 60;

struct Series {
  std::string name;
  std::string colour;
  std::string unit;
  std::vector<std::pair<double, double>> points;  // Rounds, and finite values.
};

// About five round numbers that enclose a range.
struct Axis {
  Axis(double low, double high, double least_step) {
    const double rough = std::max((high - low) / 6, least_step);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    for (const double factor : {10, 5, 2, 1}) {
      if (factor * power >= rough) step = factor * power;
    }
    first = std::floor(low / step);
    count = std::max(1, static_cast<int>(std::ceil(high / step) - first));
  }

  double Tick(int index) const { return (first + index) * step; }
  double Share(double value) const { return (value / step - first) / count; }

  double step = 1;
  double first = 0;  // In steps.
  int count = 1;
};

std::string Text(double x, double y, std::string_view attributes, std::string_view text) {
  const std::string escaped = absl::StrReplaceAll(
      EscapeForOneLine(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\uFFFE", "?"}, {"\uFFFF", "?"}});
  return absl::StrFormat("<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, ToAbsl(attributes),
                         escaped);
}

std::string GridLine(double x1, double y1, double x2, double y2) {
  return absl::StrFormat(
      "<line x1=\"%.1f\" y1=\"%.1f\" x2=\"%.1f\" y2=\"%.1f\" stroke=\"#e0e0e0\"/>\n", x1, y1, x2,
      y2);
}

std::string Panel(const Series& series, size_t rounds) {
  double least = series.points.empty() ? 0 : series.points[0].second;
  double most = least;
  for (const auto& [round, value] : series.points) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  const Axis across(0, static_cast<double>(rounds), 1);
  // A flat curve gets room below it, since 100% has none above.
  const Axis up(least == most ? 0.9 * least : least, most, std::max(1e-3 * most, 1e-9));
  const auto x = [&](double round) {
    return std::lerp(kFrameLeft, kFrameRight, across.Share(round));
  };
  const auto y = [&](double value) { return std::lerp(kFrameBottom, kFrameTop, up.Share(value)); };

  std::string svg = Text(kFrameLeft, kFrameTop - 14, R"(font-weight="bold")", series.name);
  for (int i = 0; i <= across.count; ++i) {
    const double at = x(across.Tick(i));
    svg += GridLine(at, kFrameTop, at, kFrameBottom) +
           Text(at, kFrameBottom + 18, R"(text-anchor="middle")",
                absl::StrFormat("%.0f", across.Tick(i)));
  }
  for (int i = 0; i <= up.count; ++i) {
    const double at = y(up.Tick(i));
    svg += GridLine(kFrameLeft, at, kFrameRight, at) +
           Text(kFrameLeft - 8, at + 4, R"(text-anchor="end")",
                absl::StrFormat("%g%s", up.Tick(i), series.unit));
  }
  svg +=
      Text((kFrameLeft + kFrameRight) / 2, kFrameBottom + 40, R"(text-anchor="middle")", "round");

  std::string line;
  for (const auto& [round, value] : series.points) {
    absl::StrAppendFormat(&line, "%.1f,%.1f ", x(round), y(value));
    if (series.points.size() > kMostDots) continue;
    absl::StrAppendFormat(&svg, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.5\" fill=\"%s\"/>\n",
                          x(round), y(value), series.colour);
  }
  std::string last = "not finite";
  if (!series.points.empty()) {
    // A run that was stopped may not have evaluated its last round.
    const auto [round, value] = series.points.back();
    const std::string when =
        round == static_cast<double>(rounds) ? "last" : absl::StrFormat("round %.0f", round);
    last = absl::StrFormat("%s: %.4g%s", when, value, series.unit);
  }
  return Concat(svg, R"(<polyline fill="none" stroke-width="2" stroke-linejoin="round" stroke=")",
                series.colour, R"(" points=")", line, "\"/>\n",
                Text(kFrameRight, kFrameTop - 14, R"(text-anchor="end")", last));
}

// The training loss, which a private run lacks; and the accuracy, or else the test loss.
std::vector<Series> SeriesOf(std::span<const CurvePoint> curve) {
  Series loss{"Training loss", "#c2410c", ""};
  Series accuracy{"Test accuracy", "#1d4ed8", "%"};
  Series test_loss{"Test loss", "#1d4ed8", ""};
  const auto add = [](Series& series, size_t index, double value) {
    if (std::isfinite(value)) series.points.emplace_back(index + 1, value);
  };
  for (size_t i = 0; i < curve.size(); ++i) {
    add(loss, i, curve[i].loss);
    if (curve[i].accuracy) add(accuracy, i, 100 * *curve[i].accuracy);
    if (curve[i].test_loss) add(test_loss, i, *curve[i].test_loss);
  }
  const Series& tested = accuracy.points.empty() ? test_loss : accuracy;
  if (tested.points.empty()) return {loss};
  if (!loss.points.empty()) return {loss, tested};
  if (accuracy.points.empty()) return {test_loss};
  return {test_loss, accuracy};
}

}  // namespace

std::string PlotCurves(std::string_view title, std::span<const CurvePoint> curve) {
  const std::vector<Series> panels = SeriesOf(curve);
  const int width = kPanelWidth * static_cast<int>(panels.size());
  std::string svg = absl::StrFormat(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%1$d\" height=\"%2$d\" viewBox=\"0 0 %1$d "
      "%2$d\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#222\">\n"
      "<rect width=\"%1$d\" height=\"%2$d\" fill=\"white\"/>\n",
      width, kHeight);
  svg += Text(width / 2.0, 30, R"(text-anchor="middle" font-size="17")", title);
  svg += Panel(panels[0], curve.size());
  if (panels.size() > 1) {
    svg += Concat("<g transform=\"translate(", kPanelWidth, ")\">\n",
                  Panel(panels[1], curve.size()), "</g>\n");
  }
  return svg + "</svg>\n";
}

}  // namespace muster::internal
