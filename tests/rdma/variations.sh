# shellcheck shell=bash
# Runs in the guest: daemons are restarted under other conditions. test_variations.py judges what it leaves.
# shellcheck source=tests/rdma/daemons.sh
source "$(dirname "$0")/daemons.sh"

add_rdma_devices
start a
start b
put_blocks
eventually reads_by b a 'rxe.:1\+rxe.:1'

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
get b a 5 0,0,0 | cmp - <(cat a.17000001{,,})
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
