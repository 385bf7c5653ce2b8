// Convolution and pooling have kernels for channels_last alone. At load, a node with its channels
// first becomes one with them last, between transpositions.
#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "muster/kernels/control/control_ops.h"
#include "muster/kernels/control/expansion.h"

namespace muster::internal {
namespace {

// A letter for each of an op's first inputs, and for its output: `i` for images, `s` for a size of
// each of their axes, and `-` for what has no layout.
struct Roles {
  std::string_view op;
  std::string_view inputs;
  char output = 'i';
};

constexpr auto kRoles = std::to_array<Roles>({
    {"Conv2D", "i"},
    {"_FusedConv2D", "i"},
    {"Conv2DBackpropInput", "s-i"},
    {"Conv2DBackpropFilter", "i-i", '-'},
    {"DepthwiseConv2dNative", "i"},
    {"DepthwiseConv2dNativeBackpropInput", "s-i"},
    {"DepthwiseConv2dNativeBackpropFilter", "i-i", '-'},
    {"Conv3D", "i"},
    {"Conv3DBackpropInputV2", "s-i"},
    {"Conv3DBackpropFilterV2", "i-i", '-'},
    {"MaxPool", "i"},
    {"MaxPoolV2", "iss"},
    {"MaxPoolGrad", "iii"},
    {"MaxPoolGradV2", "iiiss"},
    {"AvgPool", "i"},
    {"AvgPoolGrad", "si"},
    {"MaxPool3D", "i"},
    {"MaxPool3DGrad", "iii"},
    {"AvgPool3D", "i"},
    {"AvgPool3DGrad", "si"},
});

// Moves the second of `rank` equal parts to the end. A list of another length is left for the
// kernel to refuse.
template <typename T>
std::vector<T> ChannelsLast(std::vector<T> list, size_t rank) {
  const auto part = static_cast<int64_t>(list.size() / rank);
  std::rotate(list.begin() + part, list.begin() + 2 * part, list.end());
  return list;
}

Port WithChannelsLast(Expansion& e, const Roles& roles, const std::string& format) {
  const std::string last_format = format == "NCHW" ? "NHWC" : "NDHWC";
  const size_t rank = format.size();
  const auto transpose = [&](Port images, std::string_view from, std::string_view to) {
    std::vector<int64_t> order;
    for (const char axis : to) order.push_back(static_cast<int64_t>(from.find(axis)));
    return e.Op("Transpose", {images, e.Constant(Tensor::Vector<int64_t>(order))});
  };
  std::vector<Port> inputs;
  for (size_t i = 0; i < e.original().inputs.size(); ++i) {
    Port input = i == 0 ? e.start() : e.Take();
    const char role = i < roles.inputs.size() ? roles.inputs[i] : '-';
    if (role == 'i') input = transpose(input, format, last_format);
    if (role == 's') {
      input = e.Op("DataFormatVecPermute", {input},
                   {{"src_format", format}, {"dst_format", last_format}});
    }
    inputs.push_back(input);
  }
  Attrs attrs = {{"data_format", last_format}};
  for (const char* const name : {"strides", "dilations", "ksize", "explicit_paddings"}) {
    if (const auto* const list = FindAttr<std::vector<Attr>>(e.original(), name)) {
      attrs[name] = ChannelsLast(*list, rank);
    }
  }
  const Port output = e.Op(e.original().op, std::move(inputs), std::move(attrs));
  return roles.output == 'i' ? transpose(output, last_format, format) : output;
}

}  // namespace

absl::Status MoveChannelsLast(FlowGraph& graph) {
  const size_t original_count = graph.nodes.size();
  for (size_t index = 0; index < original_count; ++index) {
    const auto* const given = FindAttr<std::string>(graph.nodes[index], "data_format");
    if (given == nullptr || (*given != "NCHW" && *given != "NCDHW")) continue;
    const auto* const roles = std::ranges::find(kRoles, graph.nodes[index].op, &Roles::op);
    if (roles == kRoles.end()) continue;
    const std::string format = *given;
    Expansion expansion(graph, index);
    MUSTER_RETURN_IF_ERROR(expansion.Finish({WithChannelsLast(expansion, *roles, format)}));
  }
  return graph.nodes.size() == original_count ? absl::OkStatus() : graph.Tidy();
}

}  // namespace muster::internal
