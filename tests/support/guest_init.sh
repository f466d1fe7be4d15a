#!/busybox sh
# shellcheck shell=dash
# The first process of a guest (guest.py): mounts the host's files, runs the job, and powers off.
set -e
/busybox mkdir -p /bin /host /checkout
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

share=trans=virtio,version=9p2000.L,msize=512000
# QEMU refuses writes. Mounted with `ro`, it could pass for an image, where no digest is kept.
mount -t 9p -o "$share,noatime,cache=loose" root /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
echo +memory >/host/sys/fs/cgroup/cgroup.subtree_control
mount -t devtmpfs dev /host/dev
mkdir /host/dev/pts /host/dev/shm
mount -t devpts devpts /host/dev/pts
mount -t tmpfs shm /host/dev/shm
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr
mount -t tmpfs -o mode=755 run /host/run
mkdir /host/run/job
mount -t 9p -o "$share" job /host/run/job
cp /busybox /host/run

# The checkout may lie under /tmp, which the disk is about to hide.
checkout=/host$(cat /host/run/job/checkout)
mount --bind "$checkout" /checkout
mount -t ext4 /host/dev/vda /host/tmp
chmod 1777 /host/tmp
mkdir -p "$checkout"
mount --move /checkout "$checkout"
ip link set lo up

# This shell stays the first process, which reaps orphans.
exec switch_root /host /bin/sh -c '
    /bin/sh -e /run/job/script </dev/null >/run/job/output 2>&1
    echo $? >/run/job/status
    /run/busybox poweroff -fn'
