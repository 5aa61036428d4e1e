# shellcheck shell=bash disable=SC2154  # settings.sh comes first.
# Furnishes the node's new namespaces, so that nothing in them changes the host.

isolate_cgroups() {
  local point type options
  # New mounts start at the node's own cgroups. Covering the old ones is not enough: runc reads mountinfo.
  umount --lazy /sys
  mount -t sysfs sysfs /sys
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while read -r point type options _; do
    mkdir -p "$point"
    mount -t "$type" -o "$options" "$type" "$point"
  done <hierarchies
  mount -o remount,bind,ro /sys
}

isolate_sysctls() {
  local setting file
  # Only net.* belongs to a namespace.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  # The kubelet demands these host-wide values, so it reads them from ordinary files.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=sysctl/${setting%=*}
    mkdir -p "${file%/*}"
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
}

isolate_files() {
  local folder
  mount -t tmpfs tmpfs /run
  for folder in var/lib var/log; do
    mkdir -p "$folder"
    mount --bind "$folder" "/$folder"
  done
  # Volumes need propagation. unshare has already cut these mounts off from the host's.
  mount --make-rshared /
}

isolate_network() {
  hostname "$node_name"
  ip link set lo up
  # Left to itself, a bridge changes its MAC address as pods come and go.
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip address add "$node_ip/${pod_network#*/}" dev cni0
  ip link set cni0 up
  # A connection to a Service needs some route before kube-proxy's rules redirect it.
  ip route add "$service_network" dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
}

isolate() {
  mount -t proc proc /proc
  isolate_cgroups
  isolate_sysctls
  isolate_files
  isolate_network
}
