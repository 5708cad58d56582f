# shellcheck shell=bash
# Runs in the guest: two daemons exchange blocks over Soft-RoCE. test_rdma.py judges what it leaves.
set -euo pipefail
checkout=$(dirname "$0")/../..
PATH=$checkout/dist/bin:$PATH
cd /tmp
trap 'cp ./*.log /out; jobs -p | xargs -r kill -9 || true' EXIT
declare -A pids
declare -A address=([a]=10.99.0.1:7001 [b]=10.99.0.1:7002)
declare -A ports=([a]="rxe0:1,rxe2:1" [b]="rxe1:1,rxe3:1")
wrapper=()

launch() {
  local name=$1
  shift
  "${wrapper[@]}" shuffled --socket "$name.sock" --data-dir "$name" --memory 128m \
    --listen "${address[$name]:-10.99.0.1:0}" --ucx "NET_DEVICES=${ports[$name]:-rxe1:1}" "$@" \
    2>>"$name.log" &
  pids[$name]=$!
}
start() { launch "$@" && ctl "$1" wait --timeout 120; }
ctl() { shuffle-ctl --socket "$1.sock" "${@:2}"; }
get() { ctl "$1" get --app rdma --shuffle 0 --partition "$3" --maps "${4:-0}" --from "${address[$2]}"; }
stop() {
  local name
  for name in "$@"; do kill "${pids[$name]}"; done
  for name in "$@"; do wait "${pids[$name]}"; done
}
eventually() {
  for _ in $(seq 150); do if "$@"; then return; else sleep 1; fi; done
  echo "never happened: $*"
  return 1
}
# reads_by READER SOURCE PATTERN: whether `peers` shows that after a fetch.
reads_by() {
  get "$1" "$2" 4 0,0,0,0,0,0,0,0 >got
  cmp got "$2.eight" || exit 1
  ctl "$1" peers | grep -E "$3" >/dev/null
}
counters() {
  cat /sys/class/infiniband/rxe{0,1,2,3}/ports/1/hw_counters/rcvd_pkts /sys/class/net/lo/statistics/rx_bytes \
    >"/out/counters.$1"
}
netem() { for link in v0 v1; do tc qdisc "$1" dev $link root "${@:2}"; done; }
step() { echo "$SECONDS s: $*"; }

step "the daemons start before their devices exist"
start a
start b --http 127.0.0.1:7734 --ucx IB_TRAFFIC_CLASS=104
launch waiting --listen rdma:7733
for name in a b; do
  for size in 0 1 1000 40000 1048576 17000001; do head -c $size /dev/urandom >"$name.$size"; done
  ctl $name put --app rdma --shuffle 0 --map 0 $name.{0,1,1000,40000,1048576,17000001}
  cat $name.{0,1,1000,40000,1048576,17000001} >"$name.all"
  for _ in $(seq 8); do cat $name.1048576; done >"$name.eight"
done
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

step "the source comes back after kill -9, with RDMA and then as a node that has none"
for transport in ucx tcp; do
  kill -9 "${pids[a]}"
  wait "${pids[a]}" || true
  start a --transport $transport
  eventually reads_by b a "${transport/ucx/rc_verbs}"
  ctl b --json peers >"/out/b.peers.$transport"
done
stop a b

step "copies and registrations"
# UCX is kept from copying by any means but the C library's.
for name in a b; do
  head -c 16 /dev/zero >"$name.tally"
  wrapper=(env "LD_PRELOAD=$checkout/dist/test/libtally.so" "TALLY_FILE=/tmp/$name.tally"
    UCX_BUILTIN_MEMCPY_MIN=inf UCX_NT_BUFFER_TRANSFER_MIN=inf)
  start "$name"
done
wrapper=()
tally() { od -An -v -tu8 a.tally b.tally >"/out/tally.$1"; }
small=(bench --block-size 4k --blocks 4096 --maps 1024 --threads 1 --seconds 0)
ctl a "${small[@]}" --keep >/dev/null
eventually reads_by b a 'rxe.:1\+rxe.:1'
reads_by b a rc_verbs
tally warm
get b a 5 0,0,0 | cmp - <(head -c 51000003 large)
echo 51000003 >/out/large.bytes
tally large
ctl b "${small[@]}" --from "${address[a]}" >/dev/null
tally small
stop a

step "faults for doctor to find, each of which leaves a daemon that seems to work"
examine() {
  start "$@"
  ctl "$1" doctor >"/out/doctor.$1" || true
  ctl "$1" get --app rdma --shuffle 0 --partition 4 --maps 0 --from "${address[b]}" | cmp - b.1048576
  stop "$1"
}
wrapper=(prlimit --memlock=67108864 setpriv --bounding-set=-ipc_lock)
examine limited
wrapper=()
mv /dev/infiniband /dev/hidden
examine barred
mv /dev/hidden /dev/infiniband
stop b

step "with RDMA alone, on a rail whose first address leads nowhere"
join_links v0 v1 10.66.0
ip rule add pref 5 to 10.77.0.0/24 blackhole
address=([a]=10.66.0.1:7733 [b]=10.66.0.2:7733)
ports=([a]=rxe0:1 [b]=rxe1:1)
start a --transport rdma
start b --transport rdma
get b a 0-5 | cmp - a.all
ctl b --json peers >/out/b.peers.only

step "that link is cut in mid-transfer, and healed"
ctl b --retry 10 get --app rdma --shuffle 0 --partition 5 --maps 0,0,0,0,0,0 --from "${address[a]}" \
  2>/out/cut.error | { head -c 1 >/dev/null && netem add netem loss 100% && cut=$SECONDS &&
  wc -c >/out/cut.bytes && echo $((SECONDS - cut)) >/out/cut.seconds; } || true
netem del
get b a 0-5 | cmp - a.all
stop a b
step "done"
