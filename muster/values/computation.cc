#include "muster/values/computation.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "muster/base/support/overloaded.h"
#include "muster/base/text.h"

namespace muster {
namespace {

// Works out what a node knows about its whole tree, from what its children know.
class Summary {
 public:
  void operator()(const Computation::Leaf& leaf) {
    digester.AddDigest(leaf.graph.digest()).AddText(leaf.initializer);
    AddBinding(leaf.result);
    if (leaf.parameter) AddBinding(*leaf.parameter);
    memory_size += leaf.graph.MemorySize();
  }
  void operator()(const Computation::Intrinsic& intrinsic) { digester.AddText(intrinsic.uri); }
  void operator()(const Computation::Lambda& lambda) {
    Bind(lambda.parameter);
    AddChild(lambda.result);
  }
  void operator()(const Computation::Block& block) {
    for (const auto& local : block.locals) {
      AddChild(local.value);
      Bind(local.name);
    }
    AddChild(block.result);
  }
  void operator()(const Computation::Reference& reference) {
    digester.AddText(reference.name);
    free_names.insert(reference.name);
  }
  void operator()(const Computation::Call& call) {
    AddChild(call.function);
    if (call.argument) AddChild(*call.argument);
  }
  void operator()(const Computation::Tuple& tuple) {
    for (size_t i = 0; i < tuple.elements.size(); ++i) {
      digester.AddText(tuple.names[i]);
      AddChild(tuple.elements[i]);
    }
  }
  void operator()(const Computation::Selection& selection) {
    digester.AddNumber(selection.index);
    AddChild(selection.source);
  }
  void operator()(const Computation::Literal& literal) {
    digester.AddDigest(literal.value.ComputeDigest(HashFunction::kSha256));
    memory_size += literal.value.MemorySize();
  }
  void operator()(const Computation::Data& data) {
    digester.AddText(data.uri).AddText(data.content_type).AddText(data.content);
    memory_size += data.uri.size() + data.content.size();
  }
  void operator()(const Computation::PlacementLiteral& literal) {
    digester.AddNumber(static_cast<uint64_t>(literal.placement));
  }

  Digester digester;
  int depth = 1;
  size_t memory_size = 0;
  std::set<std::string_view> free_names;

 private:
  void Bind(std::string_view name) {
    digester.AddText(name);
    bound_.insert(name);
  }

  void AddChild(const Computation& child) {
    digester.AddDigest(child.digest());
    depth = std::max(depth, child.depth() + 1);
    memory_size += child.MemorySize();
    for (const std::string& name : child.free_names()) {
      if (!bound_.contains(name)) free_names.insert(name);
    }
  }

  void AddBinding(const Binding& binding) {
    digester.AddNumber(static_cast<uint64_t>(binding.kind)).AddText(binding.tensor);
    digester.AddNumber(binding.elements.size());
    for (const Binding& element : binding.elements) AddBinding(element);
  }

  std::set<std::string_view> bound_;
};

std::string PrintBlock(const Computation::Block& block) {
  std::string out = "(let ";
  for (const auto& local : block.locals) {
    out += Concat(&local == block.locals.data() ? "" : ",", local.name, "=", local.value);
  }
  return Concat(out, " in ", block.result, ")");
}

std::string PrintTuple(const Computation::Tuple& tuple) {
  std::string out = "<";
  for (size_t i = 0; i < tuple.elements.size(); ++i) {
    out += Concat(i > 0 ? "," : "", tuple.names[i], tuple.names[i].empty() ? "" : "=",
                  tuple.elements[i]);
  }
  return out + ">";
}

}  // namespace

struct Computation::Content {
  Form form;
  std::optional<Type> type;
  Digest digest;
  int depth;
  size_t memory_size;
  std::vector<std::string> free_names;
};

std::shared_ptr<const Computation::Content> Computation::Summarize(Form form,
                                                                   std::optional<Type> type) {
  Summary summary;
  summary.digester.AddNumber(form.index()).AddDigest(type ? type->digest() : Digest());
  std::visit(summary, form);
  std::vector<std::string> free_names(summary.free_names.begin(), summary.free_names.end());
  return std::make_shared<const Content>(
      Content{std::move(form), std::move(type), summary.digester.Finish(), summary.depth,
              sizeof(Content) + summary.memory_size, std::move(free_names)});
}

const Computation::Form& Computation::form() const { return content_->form; }
const std::optional<Type>& Computation::type() const { return content_->type; }
const Digest& Computation::digest() const { return content_->digest; }
int Computation::depth() const { return content_->depth; }
const std::vector<std::string>& Computation::free_names() const { return content_->free_names; }
size_t Computation::MemorySize() const { return content_->memory_size; }

std::string Computation::ToString() const {
  return std::visit(
      internal::Overloaded{
          [&](const Leaf&) { return Concat("graph#", digest().ToString().substr(0, 8)); },
          [](const Intrinsic& intrinsic) { return intrinsic.uri; },
          [](const Lambda& f) { return Concat("(", f.parameter, " -> ", f.result, ")"); },
          [](const Block& block) { return PrintBlock(block); },
          [](const Reference& reference) { return reference.name; },
          [](const Call& call) {
            return Concat(call.function, "(", call.argument ? call.argument->ToString() : "", ")");
          },
          [](const Tuple& tuple) { return PrintTuple(tuple); },
          [](const Selection& s) { return Concat(s.source, "[", s.index, "]"); },
          [](const Literal& literal) { return literal.value.ToString(); },
          [](const Data& data) {
            return Concat("data(", Quote(data.uri.empty() ? data.content_type : data.uri), ")");
          },
          [](const PlacementLiteral& literal) { return Concat(literal.placement); }},
      form());
}

}  // namespace muster
