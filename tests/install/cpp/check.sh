#!/bin/bash
# usage: check.sh BUILD SCRATCH
# Installs the build into a folder outside the checkout, and trains with a program that is built on
# that. It links Muster into a shared library beside other gRPC code, with g++ and with clang. Then it
# makes the Debian package, and looks at what that holds and needs.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
checkout=$(realpath "$here/../../..")
build=$(realpath "$1")
mkdir -p "$2"
scratch=$(realpath "$2")
prefix=$scratch/prefix

fail() { echo "$*" >&2 && exit 1; }

# It is moved, since a package must not depend on where it was put.
for component in runtime development; do
  cmake --install "$build" --prefix "$scratch/first" --component $component >/dev/null
done
mv "$scratch/first" "$prefix"
! grep -rIl -e "$checkout/" -e "$build/" "$prefix" || fail "these name the checkout or the build"

headers=$(cd "$prefix/include" && find . -type f ! -name '*.proto' | sort)
diff <(cd "$checkout" && printf './%s\n' muster/*/*.h | sort) - <<<"$headers" ||
  fail "the installed headers are not the public ones"
! grep -rE '#include *.(grpc|google/protobuf|boost|Eigen)' "$prefix/include" ||
  fail "a public header shows a library that is not in the API"
(cd "$scratch" && xargs -P "$(nproc)" -I{} "${CXX:-c++}" -std=c++20 -Wall -Wextra -Werror -fsyntax-only \
  -I"$prefix/include" -include {} -x c++ /dev/null <<<"$headers") || fail "a header does not compile on its own"

cp -r "$here" "$scratch/user"
cmake -S "$scratch/user" -B "$scratch/user/build" -G Ninja -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build "$scratch/user/build"
ours=$("$scratch/user/build/train" | tail -n 1)
"$prefix/bin/muster" train --model softmax --rounds 3 --json | tail -n 1 | grep -F "${ours##* }" ||
  fail "the installed program's weights differ from the library's: $ours"

"$here/../host/check.sh" "$prefix" "$scratch"

(cd "$scratch" && cpack --config "$build/CPackConfig.cmake" -B "$scratch/deb" >/dev/null)
package=$(echo "$scratch"/deb/muster_*.deb)
depends=$(dpkg-deb --field "$package" Depends)
for needed in 'libhwy[0-9]' 'libgrpc++[0-9]' libabsl-dev libgrpc++-dev; do
  grep -q "$needed" <<<"$depends" || fail "the Debian package does not ask for $needed: $depends"
done
dpkg-deb --extract "$package" "$scratch/unpacked"
diff -r "$prefix/include" "$scratch/unpacked/usr/include"
"$scratch/unpacked/usr/bin/muster" --version
cmp "$prefix/share/bash-completion/completions/muster" "$scratch/unpacked/usr/share/bash-completion/completions/muster"
echo "The C++ package installs, and trains."
