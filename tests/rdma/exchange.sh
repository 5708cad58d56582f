# shellcheck shell=bash
# Runs in the guest: two daemons exchange blocks over Soft-RoCE. test_exchange.py judges what it leaves.
# shellcheck source=tests/rdma/daemons.sh
source "$(dirname "$0")/daemons.sh"

counters() {
  cat /sys/class/infiniband/rxe{0,1,2,3}/ports/1/hw_counters/rcvd_pkts /sys/class/net/lo/statistics/rx_bytes \
    >"/out/counters.$1"
}

step "the daemons start before their devices exist"
start a
start b --http 127.0.0.1:7734 --ucx IB_TRAFFIC_CLASS=104
launch waiting --listen rdma:7733
put_blocks
stat -c %s a.all >/out/size
reads_by b a ' tcp '
eventually grep -q 'waiting for it' waiting.log
ss -Hltnp >/out/listening.without
add_rdma_devices
ctl waiting wait --timeout 120
ctl waiting --json status >/out/waiting.status
stop waiting
eventually reads_by b a 'rxe.:1\+rxe.:1'
eventually reads_by a b 'rxe.:1\+rxe.:1'
ss -Hltnp >/out/listening.with
rdma resource show cm_id >/out/rdma.listeners

step "both rails carry bytes"
counters before
get b a 0-5 | cmp - a.all
counters between
get a b 0-5 | cmp - b.all
counters after
for name in a b; do
  ctl $name --json status >"/out/$name.status"
  ctl $name --json peers >"/out/$name.peers"
done
ctl b doctor "${address[a]}" >/out/doctor.sound
# Many small blocks, and unregistered memory for a client with no window.
ctl b --json bench --source-socket a.sock --block-size 1k --blocks 4096 --maps 64 --seconds 0 >/out/small.bench
ctl b --no-window get --app rdma --shuffle 0 --partition 4 --maps 0 --from "${address[a]}" | cmp - a.1048576

step "in one fetch with no retries, a rail's link goes down, and then the other drops everything"
for _ in $(seq 6); do cat a.17000001; done >large
ctl b --retry 0 get --app rdma --shuffle 0 --partition 5 --maps 0,0,0,0,0,0 --from "${address[a]}" | {
  head -c 2000000
  ip link set v2 down
  head -c 40000000
  ctl b --json peers >/out/b.peers.one
  netem add netem loss 100%
  cat
} | cmp - large
ctl b --json peers >/out/b.peers.none
ctl b peers >/out/peers.none
ctl b doctor >/out/doctor.none
/busybox wget -qO /out/metrics.none http://127.0.0.1:7734/metrics

step "both come back"
netem del
join_links v2 v3 10.78.0
eventually reads_by b a 'rxe.:1\+rxe.:1.* connected$'
stop a b
step "done"
