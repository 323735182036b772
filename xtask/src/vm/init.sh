#!/bin/busybox sh
# Puts a root together from the host's files, which stay read-only, and runs the host's jobs in it.
set -e
/bin/busybox --install -s /bin
export PATH=/bin
for module in /modules/*.ko; do
    [ ! -e "$module" ] || insmod "$module"
done
mkdir /host /new
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs -o mode=755 tmpfs /new
cd /new
mkdir -p proc sys dev run/exchange run/home run/tmp tmp
chmod 1777 tmp run/tmp
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 exchange run/exchange

read -r root <run/exchange/root
for entry in "/host$root"/*; do
    name=${entry##*/}
    if [ -e "$name" ]; then
        continue
    elif [ -L "$entry" ]; then
        cp -P "$entry" .
    elif [ -d "$entry" ]; then
        mkdir "$name"
        # An empty folder, such as the /home of a fresh system, stays writable, to take the mounts below.
        [ -z "$(ls -A "$entry" 2>/dev/null)" ] || mount -o bind "$entry" "$name"
    fi
done
for folder in var/cache var/tmp; do
    [ ! -d $folder ] || mount -t tmpfs -o mode="$(stat -c %a $folder)" tmpfs $folder
done
while read -r folder; do
    mkdir -p ".$folder"
    mount -o bind "/host$folder" ".$folder"
done <run/exchange/shared

mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t devtmpfs devtmpfs dev
mkdir dev/pts dev/shm
mount -t devpts devpts dev/pts
mount -t tmpfs tmpfs dev/shm
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
ip link set lo up
hostname localhost
cp /bin/busybox run/
exec switch_root /new /bin/sh /run/exchange/jobs.sh
