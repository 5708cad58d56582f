# shellcheck shell=bash
# Two daemons of the bundle in this directory's parent exchange a block. Prints what carried it.
# Usage: exchange.sh [LISTEN_A LISTEN_B]. The default is the guest's two RDMA devices.
set -euo pipefail
PATH=$(dirname "$0")/../bin:/usr/bin
cd /tmp
trap 'cat ./*.log; jobs -p | xargs -r kill' EXIT
start() {
  shuffled --socket "$1.sock" --data-dir "$1" --listen "$2" --memory 128m --workers 1 \
    "${@:3}" 2>"$1.log" &
  shuffle-ctl --socket "$1.sock" wait --timeout 120
}
transport=ucx
if (($# == 0)); then
  add_rdma_devices
  transport=rdma
fi
start a "${1:-10.77.0.1:7733}" --transport $transport --ucx NET_DEVICES=rxe0:1
start b "${2:-10.77.0.2:7733}" --transport $transport --ucx NET_DEVICES=rxe1:1
head -c 3000000 /dev/urandom >block
shuffle-ctl --socket a.sock put --app a --shuffle 0 --map 0 block
shuffle-ctl --socket b.sock --retry 120 get --app a --shuffle 0 --partition 0 --maps 0 --from "${1:-10.77.0.1:7733}" |
  cmp - block
shuffle-ctl --socket b.sock peers
