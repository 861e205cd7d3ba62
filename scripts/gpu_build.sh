#!/usr/bin/env bash
# gpu-check's build, from gpu-kit/ if that is there.
# Usage: gpu_build.sh PYTHON TARGET..., or --can-install to ask whether it would work without the kit.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh
installed=$PWD/build/gpu/installed

reaches_a_mirror() {
  command -v apt-get >/dev/null || return 0 # only trying will tell
  local folder status=0
  folder=$(mktemp -d)
  # shellcheck disable=SC2016
  apt-get update --print-uris | cut -d"'" -f2 | grep 'InRelease$' | timeout 5 bash -c '
    while read -r uri; do
      /usr/lib/apt/apt-helper -o Acquire::Retries=0 download-file "$uri" "$0/release" && exit
    done; exit 1' "$folder" || status=$?
  rm -r "$folder"
  return "$status"
}

if [[ $1 == --can-install ]]; then
  [[ -e $installed && -x $PYTHON ]] || reaches_a_mirror
  exit
fi

options=(-DMXPOOL_CUDA=ON -DMXPOOL_TESTS=ON -DMXPOOL_BENCHMARKS=ON)
kit=$PWD/build/gpu/kit
mkdir -p "$kit"
if [[ -d gpu-kit ]]; then
  for tool in "${CXX:-c++}" cmake "${CUDACXX:-nvcc}"; do
    PATH=$PATH:/usr/local/cuda/bin command -v "$tool" >/dev/null || fail "$tool is missing, and the kit has none"
  done
  if ! cmp -s gpu-kit/kit.sha256 "$kit/kit.sha256"; then
    tar -C "$kit" -xzf gpu-kit/libraries.tar.gz
    cp gpu-kit/kit.sha256 "$kit"
  fi
  # The second is for compilers that do not know Debian's folders.
  options+=(-DCMAKE_PREFIX_PATH="$kit/usr;$kit/usr/lib/$(uname -m)-linux-gnu/cmake" -DMXPOOL_FETCH=OFF)
elif [[ ! -e $installed || ! -x $PYTHON ]]; then
  install_tools libboost-test-dev libbenchmark-dev
  install_python pytest pytest-xdist scipy torch
  install_mxnet
  touch "$installed"
fi

BUILD=$PWD/build/gpu PYTHON=$1
[[ -n $(gpu_architecture) ]] || CUDAARCHS=${CUDAARCHS:-90}
find_nvcc
NINJA_STATUS='[ninja] ' build "${options[@]}" -- "${@:2}" | sed -u '/^\[ninja\] /d'
echo "$("${CXX:-c++}" --version | head -1); $("$NVCC" --version | grep release)"
