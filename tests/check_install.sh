#!/usr/bin/env bash
# Installs a build, and builds and runs the C++ examples against that, outside the tree.
# Usage: check_install.sh BUILD_DIR
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cmake --install "$1" --prefix "$folder/prefix"
cp -r "$(dirname "$0")/../examples/cpp" "$folder/example"
cmake -S "$folder/example" -B "$folder/build" -DCMAKE_PREFIX_PATH="$folder/prefix"
cmake --build "$folder/build"
diff <("$folder/build/sliced_embedding") <(echo "1 2 3 4 5 6 7 8 9 10 of 1000 x 2997129")
diff <("$folder/build/train_and_search") <(echo "500 of 500 successors found")
