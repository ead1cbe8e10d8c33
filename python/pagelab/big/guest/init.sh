#!/bin/sh
# The guest's first process. The user's programs may replace busybox's, so it names busybox.
export PATH=/usr/local/bin:/usr/bin:/bin HOME=/root
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs devtmpfs /dev
# The root's limit dates from before most of memory was initialised.
busybox mount -o remount,size=100% /
busybox mkdir /dev/pts /dev/shm
busybox mount -t devpts devpts /dev/pts
busybox mount -t tmpfs tmpfs /dev/shm
busybox cp -a /.pagelab/dev /
busybox ip link set lo up
cd /work || exit
exec /.pagelab/supervisor guest supervise /.pagelab/script /out
