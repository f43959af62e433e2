# What the scripts of this folder share. STATE is the cluster's scratch folder.
# shellcheck shell=bash disable=SC2034

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=${here%/scripts/nodes}
# containerd, runc, the CNI plugins, nftables and busybox.
runtime=$root/.tools/node-runtime

# Node N is 10.200.0.N, and its pods are in 10.244.N.0/24. Node 1 shares the control plane's network.
nodes=(1 2 3)
control_plane_ip=10.200.0.1
service_range=10.96.0.0/16

# Usage: start LOG COMMAND...
start() {
  "${@:2}" </dev/null >>"$STATE/logs/$1.log" 2>&1 &
}

# Repeats a command until it succeeds.
await() {
  local end=$((SECONDS + 180))
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > end)); then
      echo "Timed out waiting for: $*" >&2
      return 1
    fi
    sleep 0.3
  done
}

# Prints the folder of this process's cgroup in each v1 hierarchy.
own_cgroups() {
  awk -F: '$2 != "" {sub(/^name=/, "", $2); sub(/\/$/, "", $3); print "/sys/fs/cgroup/" $2 $3}' /proc/self/cgroup
}
