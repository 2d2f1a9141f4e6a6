#!/bin/sh
# Tests the kubernetes backend against a cluster of two real kubelets. The cluster and the tests run
# in private namespaces, and all of it ends with this script. Run it as root; needs micromamba.
set -eu
self=$(realpath "$0")
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

if [ $$ != 1 ]; then
    need_packages busybox-static containerd containernetworking-plugins iproute2 iptables openssl runc
    need_conda kubernetes kubernetes-server kubernetes-node kubernetes-client etcd
    TESTS=$(build_tests)
    WORK=$(mktemp -d)
    export TESTS WORK
    trap 'rm -rf "$WORK"' EXIT
    unshare --net --mount --pid --uts --fork --mount-proc --kill-child "$self" "$@"
    exit
fi

export TEST_KUBECTL_BIN="$COMPONENTS/kubernetes/bin" TEST_KUBECONFIG="$WORK/kubeconfig"
export PATH="$TEST_KUBECTL_BIN:$PATH" KUBECONFIG="$TEST_KUBECONFIG" KUBECACHEDIR="$WORK/cache"
cd "$WORK"
make_image "$WORK"

hostname node1
ip link set lo up
ip link add nodes type bridge
ip addr add 10.99.0.1/24 dev nodes
ip link set nodes up
for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$folder"; done
# A kubelet insists on these machine-wide settings. It gets stand-ins, and the machine keeps its own.
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    stand_in=$(mktemp -p "$WORK")
    echo "${setting#*=}" >"$stand_in"
    mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done

openssl genrsa -out accounts.key 2048 2>/dev/null
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
cat >kubeconfig <<END
{"apiVersion": "v1", "kind": "Config", "current-context": "test",
 "clusters": [{"name": "test", "cluster":
   {"server": "https://10.99.0.1:6443", "certificate-authority": "$WORK/certs/apiserver.crt"}}],
 "users": [{"name": "admin", "user": {"token": "$token"}}],
 "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}]}
END
mkdir cni
cat >cni/10-pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
 "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.98.0.0/24"}}]}
END
for node in node1 node2; do
    cat >"$node.toml" <<END
version = 2
root = "$WORK/$node"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$TEST_IMAGE"
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$WORK/cni"
END
done
# The kubelets' API is open to all, which is fit only for this private network.
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
protectKernelDefaults: true
makeIPTablesUtilChains: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: $WORK/flex
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
END
cat >node.sh <<'END'
containerd --config "$1.toml" &
until ctr --namespace k8s.io images import image.tar; do sleep 1; done
exec kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip "$2"
END

etcd --data-dir etcd --unsafe-no-fsync >etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs \
    --bind-address 10.99.0.1 --advertise-address 10.99.0.1 --service-cluster-ip-range 10.96.0.0/24 \
    --token-auth-file tokens.csv --authorization-mode RBAC --kubelet-preferred-address-types InternalIP \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --service-account-issuer https://test >api.log 2>&1 &
wait_for kubectl get --raw /readyz
kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --service-account-private-key-file accounts.key --root-ca-file certs/apiserver.crt \
    --flex-volume-plugin-dir "$WORK/flex" >controllers.log 2>&1 &
kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0 >scheduler.log 2>&1 &

ip netns add node2
ip link add to-node2 type veth peer name eth0 netns node2
ip link set to-node2 master nodes up
ip -n node2 addr add 10.99.0.2/24 dev eth0
ip -n node2 link set eth0 up
ip -n node2 link set lo up
nsenter --net=/run/netns/node2 unshare --mount --uts sh -ec '
    hostname node2
    mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/lib; mount -t tmpfs tmpfs /var/log
    exec sh node.sh node2 10.99.0.2' >node2.log 2>&1 &
sh node.sh node1 10.99.0.1 >node1.log 2>&1 &
wait_for kubectl wait --for=condition=Ready --timeout=1s node/node1 node/node2
wait_for kubectl get serviceaccount default

"$TESTS" --ignored --test-threads=1 "${@:-backends::kubernetes::}"
