#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first program: builds a root from the host's shared folders, and switches to it.
[ $$ = 1 ] || { echo "runs only inside the guest"; exit 1; }
set -e
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
while read -r module; do insmod "/mod/$module"; done </mod/order

mount -t tmpfs -o mode=755 root /new
cd /new
mkdir -p etc proc sys dev run tmp var root out
chmod 1777 tmp
for name in bin sbin lib lib64; do ln -s "usr/$name" "$name"; done
options=trans=virtio,version=9p2000.L,msize=512000
index=0
while read -r folder; do
  mkdir -p ".$folder"
  mount -t 9p -o "ro,cache=loose,$options" "folder$index" ".$folder"
  index=$((index + 1))
done </folders
mount -t 9p -o "$options" out out
echo root:x:0:0::/root:/bin/sh >etc/passwd
echo root:x:0: >etc/group
cp /bin/busybox busybox
{
  read -r stage2
  read -r job
} </scripts
for name in proc sys dev; do mount --move "/$name" "$name"; done
exec switch_root /new /bin/bash "$stage2" "$job"
