# shellcheck shell=bash disable=SC2034
# Sourced by every script here. The addresses exist only in the node's network namespace.
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"

here=$root/tests/node
debian=$root/.tools/debian
node_name=node1
node_ip=10.88.0.1
pod_network=10.88.0.0/24
service_network=10.96.0.0/24
api_service_ip=10.96.0.1

PATH=$tools:$debian/containerd/usr/bin:$debian/runc/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin
