# shellcheck shell=bash
# PID 1 in the guest: rxe0 (10.77.0.1) and rxe1 (10.77.0.2) on the two ends of a veth pair.
[ $$ = 1 ] || { echo "runs only inside the guest"; exit 1; }
export HOME=/root PATH=/usr/sbin:/usr/bin
mkdir -p /dev/shm
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
ulimit -l unlimited

# rxe needs both ends in the first network namespace, so policy routing keeps their traffic off lo.
ip -b - <<LINKS
link set lo up
link add v0 mtu 9000 type veth peer name v1 mtu 9000
addr add 10.77.0.1/24 dev v0
addr add 10.77.0.2/24 dev v1
link set v0 up
link set v1 up
rule add pref 100 lookup local
rule del pref 0
route add 10.77.0.2 dev v0 src 10.77.0.1 table 10
route add 10.77.0.1 dev v1 src 10.77.0.2 table 10
rule add pref 10 iif lo lookup 10
LINKS
for link in all v0 v1; do echo 1 >/proc/sys/net/ipv4/conf/"$link"/accept_local; done
rdma link add rxe0 type rxe netdev v0
rdma link add rxe1 type rxe netdev v1

# Small queues shorten connection set-up under emulation.
export UCX_{RC,UD}_VERBS_{RX_QUEUE_LEN,RX_BUFS_GROW}=256 UCX_{RC,UD}_VERBS_TX_BUFS_GROW=128
# Through a pipe, so that the job does not take the console for a terminal.
bash "$1" 2>&1 | cat
echo "JOB_RC=${PIPESTATUS[0]}"
/busybox poweroff -f
