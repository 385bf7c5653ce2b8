// usage: generate_fields DESCRIPTOR_SET FOLDER
//
// Muster reads and writes messages field by field, so it needs only their numbers. protoc's classes
// would also register every message in the process's one descriptor pool, where a second definition
// of gRPC's health checks or of TFF's service aborts the program before main.
//
// For each PATH.proto in the set, this writes FOLDER/PATH.fields.h, with the constants that protoc
// would give. It also writes FOLDER/descriptors.cc, which holds the set itself for reflection.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>

#include <google/protobuf/descriptor.pb.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace {

namespace protobuf = google::protobuf;

std::string DeclareEnum(const protobuf::EnumDescriptorProto& type) {
  std::string text = absl::StrCat("enum ", type.name(), " : int {\n");
  for (const auto& value : type.value()) {
    absl::StrAppend(&text, value.name(), " = ", value.number(), ",\n");
  }
  return text + "};\n";
}

std::string DeclareMessage(const protobuf::DescriptorProto& type) {
  std::string text = absl::StrCat("struct ", type.name(), " {\n");
  for (const auto& nested : type.enum_type()) text += DeclareEnum(nested);
  for (const auto& nested : type.nested_type()) text += DeclareMessage(nested);
  for (const auto& field : type.field()) {
    std::string name = field.json_name();  // It is in camel case.
    name[0] = absl::ascii_toupper(name[0]);
    absl::StrAppend(&text, "static constexpr int k", name, "FieldNumber = ", field.number(), ";\n");
  }
  return text + "};\n";
}

// The package muster.v1 becomes the namespace muster::v1, and grpc.health.v1 becomes
// muster::grpc_health_v1. The inline namespace keeps them apart from classes that a user generates.
std::string MakeHeader(const protobuf::FileDescriptorProto& file) {
  std::string text = absl::StrCat("// Generated from ", file.name(), ".\n#pragma once\n");
  for (const std::string& imported : file.dependency()) {
    absl::StrAppend(&text, "#include \"", absl::StripSuffix(imported, ".proto"), ".fields.h\"\n");
  }
  absl::StrAppend(&text, "namespace muster::inline fields::",
                  absl::StrReplaceAll(absl::StripPrefix(file.package(), "muster."), {{".", "_"}}),
                  " {\n");
  for (const auto& type : file.enum_type()) text += DeclareEnum(type);
  for (const auto& type : file.message_type()) text += DeclareMessage(type);
  return text + "}\n";
}

std::string MakeDescriptorSource(const std::string& set) {
  return absl::StrCat("#include \"muster/proto/support/descriptors.h\"\n",
                      "std::string_view muster::internal::SerializedDescriptors() {\nreturn {\"",
                      absl::StrReplaceAll(absl::CEscape(set), {{"?", "\\?"}}), "\", ", set.size(),
                      "};\n}\n");
}

bool Write(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  if (std::ofstream(path) << text << std::flush) return true;
  std::cerr << "cannot write " << path << '\n';
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  protobuf::FileDescriptorSet set;
  std::ifstream input(argc == 3 ? argv[1] : "", std::ios::binary);
  if (!input || !set.ParseFromIstream(&input)) {
    std::cerr << "usage: generate_fields DESCRIPTOR_SET FOLDER\n";
    return 2;
  }
  const std::filesystem::path folder = argv[2];
  for (const auto& file : set.file()) {
    if (!Write((folder / file.name()).replace_extension(".fields.h"), MakeHeader(file))) return 1;
  }
  return Write(folder / "descriptors.cc", MakeDescriptorSource(set.SerializeAsString())) ? 0 : 1;
}
