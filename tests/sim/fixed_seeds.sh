#!/usr/bin/env bash
# Runs the first seeds, and then some of them again in another way, which must change nothing.
set -euo pipefail
sim=$1
seeds=$2
replayed=$3

digests() { grep digest | sort -k2n; }

report=$("$sim" --seed 1 --seeds "$seeds" --digests)
tail -n 1 <<<"$report"
first=$(digests <<<"$report" | sed -n "1,${replayed}p")
# Each alone and with its log, on a heap that is laid out and filled differently.
again=$(for seed in $(seq "$replayed"); do
  GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.perturb=165 "$sim" --seed "$seed" --digests
done | digests)

diff <(echo "$first") <(echo "$again")
# Else the digests would show nothing.
[[ $(cut -d' ' -f5 <<<"$first" | sort -u | wc -l) == "$replayed" ]]
