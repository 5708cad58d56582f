# shellcheck shell=bash
# Runs in the guest: two daemons exchange blocks over Soft-RoCE. test_rdma.py judges what it leaves.
set -euo pipefail
checkout=$(dirname "$0")/../..
PATH=$checkout/dist/bin:$PATH
cd /tmp
trap 'cp ./*.log /out; jobs -p | xargs -r kill -9 || true' EXIT
declare -A pids
wrapper=()

start() {
  local name=$1
  shift
  # Under emulation the first connection can take a quarter of a minute.
  "${wrapper[@]}" shuffled --socket "$name.sock" --data-dir "$name" --memory 128m --workers 1 \
    --set peers.timeout=120s "$@" 2>>"$name.log" &
  pids[$name]=$!
  ctl "$name" wait --timeout 120
}
ctl() { shuffle-ctl --socket "$1.sock" --retry 120 "${@:2}"; }
get() { ctl "$1" get --app rdma --shuffle 0 --partition 0-5 --maps 0 --from "$2"; }
stop_all() {
  kill "${pids[@]}"
  for pid in "${pids[@]}"; do wait "$pid"; done
}
packets() { cat /sys/class/infiniband/rxe{0,1}/ports/1/hw_counters/rcvd_pkts; }
tcp_segments() { grep '^Tcp: [0-9]' /proc/net/snmp | cut -d' ' -f11; }

start a --listen 10.77.0.1/32:7733
# v1 is the first interface with an RDMA port.
start b --listen rdma:7733 --ucx IB_TRAFFIC_CLASS=104
for name in a b; do
  for size in 0 1 1000 40000 1048576 17000001; do head -c $size /dev/urandom >"$name.$size"; done
  ctl $name put --app rdma --shuffle 0 --map 0 $name.{0,1,1000,40000,1048576,17000001}
  cat $name.{0,1,1000,40000,1048576,17000001} >"$name.all"
done
stat -c %s a.all >/out/size

{ packets && tcp_segments; } >/out/counters.before
get b 10.77.0.1:7733 | cmp - a.all
{ packets && tcp_segments; } >/out/counters.between
get a 10.77.0.2:7733 | cmp - b.all
{ packets && tcp_segments; } >/out/counters.after
cat /proc/net/tcp >/out/tcp.both
for name in a b; do
  ctl $name --json status >"/out/$name.status"
  ctl $name --json peers >"/out/$name.peers"
done
ctl b peers
ctl b doctor 10.77.0.1:7733 >/out/doctor.sound

# Many small blocks, and unregistered memory for a client with no window.
ctl b --json bench --source-socket a.sock --block-size 1k --blocks 4096 --maps 64 --seconds 0 >/out/small.bench
ctl b --no-window get --app rdma --shuffle 0 --partition 4 --maps 0 --from 10.77.0.1:7733 | cmp - a.1048576

# The source comes back after kill -9, several times with RDMA and then as a node that has none.
for transport in rdma rdma rdma tcp; do
  kill -9 "${pids[a]}"
  wait "${pids[a]}" || true
  if [[ $transport == rdma ]]; then
    start a --listen 10.77.0.1/32:7733
  else
    start a --listen v0:7733 --ucx TLS=tcp --ucx NET_DEVICES=v0 --ucx SOCKADDR_TLS_PRIORITY=tcp \
      --ucx RNDV_SCHEME=put_zcopy --ucx TCP_MAX_BW=2200MBps
  fi
  ctl b get --app rdma --shuffle 0 --partition 4 --maps 0 --from 10.77.0.1:7733 | cmp - a.1048576
  ctl b --json peers >"/out/b.peers.$transport"
done

stop_all

# Copies and registrations. UCX is kept from copying by any means but the C library's.
for node in a=10.77.0.1 b=10.77.0.2; do
  name=${node%=*}
  head -c 16 /dev/zero >"$name.tally"
  wrapper=(env "LD_PRELOAD=$checkout/dist/test/libtally.so" "TALLY_FILE=$name.tally"
    UCX_BUILTIN_MEMCPY_MIN=inf UCX_NT_BUFFER_TRANSFER_MIN=inf)
  start "$name" --listen "${node#*=}/32:7733"
done
wrapper=()
tally() { od -An -v -tu8 a.tally b.tally >"/out/tally.$1"; }
small=(bench --block-size 4k --blocks 4096 --maps 1024 --threads 1 --seconds 0)
ctl a "${small[@]}" --keep >/dev/null
get b 10.77.0.1:7733 | cmp - a.all
tally warm
cat a.17000001 a.17000001 a.17000001 >large
ctl b get --app rdma --shuffle 0 --partition 5 --maps 0,0,0 --from 10.77.0.1:7733 | cmp - large
stat -c %s large >/out/large.bytes
tally large
ctl b "${small[@]}" --from 10.77.0.1:7733 >/dev/null
tally small
stop_all

# Faults for `doctor` to find, each of which leaves a daemon that seems to work.
examine() {
  ctl "$1" doctor >"/out/doctor.$1" || true
  kill "${pids[$1]}"
  wait "${pids[$1]}"
  unset "pids[$1]"
}
start misplaced --listen lo:7733
examine misplaced
wrapper=(prlimit --memlock=67108864 setpriv --bounding-set=-ipc_lock)
start limited --listen rdma:7733
examine limited
wrapper=()
mv /dev/infiniband /dev/hidden
start barred --listen rdma:7733
examine barred
mv /dev/hidden /dev/infiniband

# With RDMA only, and a cluster key. The link is cut in mid-transfer, and healed.
(umask 077 && head -c 32 /dev/urandom | base64 >key)
only=(--transport rdma --set peers.key_file=key --set peers.timeout=20s)
start a --listen 10.77.0.1/32:7733 "${only[@]}"
start b --listen 10.77.0.2/32:7733 "${only[@]}"
get b 10.77.0.1:7733 | cmp - a.all
ctl b --json peers >/out/b.peers.only
cat /proc/net/tcp /proc/net/tcp6 >/out/tcp.only || true

links() { for link in v0 v1; do tc qdisc "$1" dev $link root "${@:2}"; done; }
shuffle-ctl --socket b.sock --retry 20 get --app rdma --shuffle 0 --partition 5 --maps 0,0,0,0,0,0 --from 10.77.0.1:7733 \
  2>/out/cut.error | { head -c 1 >/dev/null && links add netem loss 100% && cut=$SECONDS &&
  wc -c >/out/cut.bytes && echo $((SECONDS - cut)) >/out/cut.seconds; } || true
links del
get b 10.77.0.1:7733 | cmp - a.all
stop_all
