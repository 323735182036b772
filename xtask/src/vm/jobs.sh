# The first process of the virtual machine. The host adds a line `job NUMBER COMMAND...` for each job.
# It is not /tmp, where the workspace may be.
export TMPDIR=/run/tmp HOME=/run/home

job() {
    files=/run/exchange/$1
    shift
    "$@" </dev/null >"$files.output" 2>&1
    status=$?
    # Whatever a failed test has left running would slow down the next.
    kill -KILL -1 2>/dev/null
    /run/busybox find $TMPDIR -mindepth 1 -maxdepth 1 ! -name testkit -exec /run/busybox rm -rf {} +
    /run/busybox dmesg -c >"$files.kernel"
    echo "$status $(/run/busybox cat /proc/sys/kernel/tainted)" >"$files.status"
}

/run/busybox dmesg -c >/run/exchange/boot.kernel
