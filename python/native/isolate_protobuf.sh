#!/bin/bash
# usage: isolate_protobuf.sh PATCHELF LIBRARY COPY
# Copies Protobuf's shared library, and renames its "unique" symbols in the copy.
#
# The loader merges unique symbols across a whole process, even between libraries that cannot see each other. Under their
# own names, ours would share their state with another version of Protobuf, such as that in grpcio-tools, and crash.
set -euo pipefail
patchelf=$1 library=$2 copy=$3

mkdir -p "$(dirname "$copy")"
nm --dynamic --defined-only "$library" | awk '$2 == "u" && /protobuf/ { print $3, "muster_" $3 }' >"$copy.renamed"
"$patchelf" --rename-dynamic-symbols "$copy.renamed" --output "$copy" "$library"
