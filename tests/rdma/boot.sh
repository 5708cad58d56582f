#!/usr/bin/env bash
# Usage: boot.sh CACHE OUTPUT JOB FOLDER...
# Runs the shell file JOB in an emulated guest that has two Soft-RoCE devices and no network card.
# Each FOLDER is shared read-only at its own path, and one must hold JOB and this script. OUTPUT is
# writable as /out. Exits 0 if JOB did.
set -euo pipefail
mkdir -p "$1" "$2"
cache=$(realpath "$1") output=$(realpath "$2") job=$(realpath "$3")
here=$(dirname "$(realpath "$0")")
shift 3
PATH=$PATH:/usr/sbin:/sbin

for tool in qemu-system-x86_64 busybox cpio depmod xz rdma; do
  command -v "$tool" >/dev/null || {
    echo "$tool is missing: install qemu-system-x86 busybox-static cpio kmod xz-utils iproute2" >&2
    exit 1
  }
done

# Not Debian 12's own 6.1, which pins file mappings that current kernels refuse.
fetch_kernel() {
  local image
  image=$(apt-cache depends linux-image-6.12-amd64 | awk '/Depends: linux-image/ {print $2}')
  rm -rf "$cache/unpacking"
  (cd "$cache" && apt-get -qq download "$image" && dpkg -x "$image"_*.deb unpacking && rm "$image"_*.deb)
  depmod -b "$cache/unpacking" "$(ls "$cache/unpacking/lib/modules")"
  mv "$cache/unpacking" "$cache/kernel"
}
[[ -d $cache/kernel ]] || fetch_kernel

root=$output/initrd
mkdir -p "$root"/{bin,mod,proc,sys,dev,new}
cp "$(command -v busybox)" "$root/bin/"
cp "$here/stage1.sh" "$root/init"
chmod +x "$root/init"
modprobe -C /dev/null -d "$cache/kernel" -S "$(ls "$cache/kernel/lib/modules")" -a --show-depends \
  virtio_pci 9pnet_virtio 9p crc32_generic veth sch_netem ib_uverbs rdma_ucm rdma_rxe |
  awk '/^insmod/ && !seen[$2]++ && $2 !~ /crc32c-intel/ {print $2}' |
  while read -r module; do
    name=$(basename "$module" .xz)
    xz -dcf "$module" >"$root/mod/$name"
    echo "$name"
  done >"$root/mod/order"

share() { shares+=(-virtfs "local,path=${1//,/,,},mount_tag=$2,security_model=none,multidevs=remap$3"); }
shares=()
share "$output" out ""
index=0
for folder in /usr "$@"; do
  realpath "$folder" >>"$root/folders"
  share "$(realpath "$folder")" "folder$((index++))" ,readonly=on
done
printf '%s\n' "$here/stage2.sh" "$job" >"$root/scripts"
(cd "$root" && find . | cpio -o -H newc --quiet) >"$output/initrd.cpio"

timeout 900 qemu-system-x86_64 -accel tcg -cpu Nehalem -smp 1 -m 2048 -nodefaults -nic none \
  -display none -serial stdio -no-reboot -kernel "$cache"/kernel/boot/vmlinuz-* \
  -initrd "$output/initrd.cpio" -append "console=ttyS0 quiet panic=-1 mitigations=off" \
  "${shares[@]}" </dev/null | tee "$output/console.log"
# QEMU's own exit status says nothing about the guest.
grep -q '^JOB_RC=0' "$output/console.log"
