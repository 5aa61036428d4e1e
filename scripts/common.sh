# shellcheck shell=bash
# Sourced by every script here.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
# shellcheck disable=SC2034  # The scripts that source this use it.
tools=$root/.tools/bin

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Prints the calling script's opening comment.
usage() {
  sed -n '/^# shellcheck/q; 2,$s/^# \?//p' "$0" >&2
  exit 2
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || die "run this as root, or install sudo: $*"
    sudo "$@"
  fi
}

# One job a core, as far as memory allows: the heaviest files take 1.5 GB to compile.
job_count() {
  local cores kilobytes limit fit
  cores=$(nproc)
  kilobytes=$(awk '/^MemAvailable:/ {print $2}' /proc/meminfo)
  limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true)
  if [[ $limit =~ ^[0-9]+$ ]] && ((limit / 1024 < kilobytes)); then kilobytes=$((limit / 1024)); fi
  fit=$((kilobytes / 1500000))
  echo $((fit < 1 ? 1 : fit < cores ? fit : cores))
}

# Prints belay's version, provided that the chart has the same, and RELEASE_TAG too if it is set.
release_version() {
  local version field
  version=$(sed -nE 's/^project\(belay VERSION ([0-9.]+) .*/\1/p' "$root/CMakeLists.txt")
  for field in version appVersion; do
    grep -qxF "$field: $version" "$root/deploy/chart/Chart.yaml" ||
      die "$field in deploy/chart/Chart.yaml must be $version, as in CMakeLists.txt"
  done
  [[ ${RELEASE_TAG:-v$version} == "v$version" ]] ||
    die "the tag is $RELEASE_TAG, but the version in CMakeLists.txt and deploy/chart/Chart.yaml is $version"
  echo "$version"
}

# configure_sanitized FOLDER SANITIZERS [CMAKE_ARGUMENT...]
configure_sanitized() {
  cmake -S "$root" -B "$1" -G Ninja -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22 \
    -DBELAY_SANITIZE="$2" "${@:3}" --log-level WARNING >/dev/null
}

# run_ctest FOLDER [CTEST_ARGUMENT...]: with a control plane that lasts for the run.
run_ctest() (
  cluster=$(mktemp -d)
  trap '"$root/scripts/control-plane" down "$cluster" && rm -rf "$cluster"' EXIT
  "$root/scripts/control-plane" up "$cluster" || exit
  # KUBECONFIG too, so that no test can reach the cluster that its user works with.
  PATH=$tools:$PATH KUBECONFIG=$cluster/kubeconfig \
    BELAY_TEST_KUBECONFIG=$cluster/kubeconfig BELAY_TEST_CLIENT_CA_DIR=$cluster/client-ca \
    ctest --test-dir "$1" --output-on-failure --no-tests=error "${@:2}"
)

# wait_for SECONDS COMMAND...: succeeds as soon as COMMAND does.
wait_for() {
  local deadline=$((SECONDS + $1))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || return 1
    sleep 0.1
  done
}

# free_ports COUNT: unused ports, one a line, below the range that outgoing connections draw from.
free_ports() {
  local port sockets left=$1
  sockets=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null || true)
  for port in $(shuf -i 10000-19999 -n 200); do
    [[ $sockets == *"$(printf ':%04X ' "$port")"* ]] && continue
    echo "$port"
    ((--left > 0)) || return 0
  done
  die "found no free port"
}
