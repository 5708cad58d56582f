# shellcheck shell=bash
# What the guest's jobs share: daemons a and b, on two rails of Soft-RoCE.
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
netem() { for link in v0 v1; do tc qdisc "$1" dev $link root "${@:2}"; done; }
step() { echo "$SECONDS s: $*"; }

put_blocks() {
  local name size
  for name in a b; do
    for size in 0 1 1000 40000 1048576 17000001; do head -c $size /dev/urandom >"$name.$size"; done
    ctl $name put --app rdma --shuffle 0 --map 0 $name.{0,1,1000,40000,1048576,17000001}
    cat $name.{0,1,1000,40000,1048576,17000001} >"$name.all"
    for _ in $(seq 8); do cat $name.1048576; done >"$name.eight"
  done
}
