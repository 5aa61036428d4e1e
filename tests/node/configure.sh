# shellcheck shell=bash disable=SC2154  # settings.sh comes first.
# Writes the settings of the node's programs into the current folder.

# scripts/control-plane runs the programs beside it. This copy of it finds an API server that pods can reach.
configure_control_plane() {
  mkdir -p control/scripts control/.tools/bin
  cp "$root"/scripts/{control-plane,common.sh} control/scripts
  ln -s "$tools"/{etcd,kube-controller-manager,kube-scheduler} control/.tools/bin
  printf '#!/bin/bash\nexec %q "$@"\n' "$here/kube-apiserver" >control/.tools/bin/kube-apiserver
  chmod +x control/.tools/bin/kube-apiserver
}

configure_containerd() {
  mkdir cni
  cat >cni/pods.conflist <<EOF
{
  "cniVersion": "1.0.0",
  "name": "pods",
  "plugins": [{
    "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
    "ipam": {"type": "host-local", "ranges": [[{"subnet": "$pod_network"}]]}
  }]
}
EOF
  cat >containerd.toml <<EOF
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # It writes to the host's /opt.

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true  # Lowering the score takes CAP_SYS_RESOURCE.
disable_apparmor = true        # Profiles are host-wide.

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "$debian/containernetworking-plugins/usr/lib/cni"
conf_dir = "$PWD/cni"
EOF
}

configure_kubelet() {
  cat >kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# Only the node's own network namespace can connect.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
# The defaults of these two take CAP_SYS_RESOURCE.
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
# On a host with a fairly full disk, keep the pods, and the images: there is no registry to pull them from.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
EOF
}
