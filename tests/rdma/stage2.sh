# shellcheck shell=bash
# PID 1 in the guest. It has two rails, each a veth pair: v0 to v1 in 10.77.0.0/24, and v2 to v3 in
# 10.78.0.0/24. 10.99.0.1 is on neither, for TCP. add_rdma_devices puts rxeN on vN.
[ $$ = 1 ] || { echo "runs only inside the guest"; exit 1; }
export HOME=/root PATH=/usr/sbin:/usr/bin
mkdir -p /dev/shm
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
ulimit -l unlimited

# rxe needs both ends in the first network namespace, so policy routing keeps their traffic off lo.
join_links() {
  ip -b - <<LINKS
addr replace $3.1/24 dev $1
addr replace $3.2/24 dev $2
link set $1 up
link set $2 up
route replace $3.2 dev $1 src $3.1 table 10
route replace $3.1 dev $2 src $3.2 table 10
LINKS
}
# shellcheck disable=SC2329
add_rdma_devices() { for n in 0 1 2 3; do rdma link add "rxe$n" type rxe netdev "v$n"; done; }
export -f join_links add_rdma_devices
ip -b - <<LINKS
link set lo up
addr add 10.99.0.1/24 dev lo
link add v0 mtu 9000 type veth peer name v1 mtu 9000
link add v2 mtu 9000 type veth peer name v3 mtu 9000
rule add pref 100 lookup local
rule del pref 0
rule add pref 10 iif lo lookup 10
LINKS
join_links v0 v1 10.77.0
join_links v2 v3 10.78.0
for link in all v0 v1 v2 v3; do echo 1 >/proc/sys/net/ipv4/conf/"$link"/accept_local; done

# Small queues shorten connection set-up under emulation.
export UCX_{RC,UD}_VERBS_{RX_QUEUE_LEN,RX_BUFS_GROW}=256 UCX_{RC,UD}_VERBS_TX_BUFS_GROW=128
# Through a pipe, so that the job does not take the console for a terminal.
bash "$1" 2>&1 | cat
echo "JOB_RC=${PIPESTATUS[0]}"
/busybox poweroff -f
