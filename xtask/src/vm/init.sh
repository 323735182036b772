#!/bin/busybox sh
# The virtual machine's only process tree. Each step leaves NAME.log and NAME.status in /out, which goes to the host
# as a tar stream on the second serial port. The kernel's command line sets LD_LIBRARY_PATH and TRACE_OPTIONS.
/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /proc /sys /dev /tmp /out
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
cd /out

step() {
    name=$1
    shift
    "$@" >"$name.log" 2>&1
    echo $? >"$name.status"
    echo "$name: status $(cat "$name.status") at $(cut -d' ' -f1 /proc/uptime) s"
}

# Waits until a file has a line that matches, unless the process that writes it ends first.
await() {
    until grep -q "$2" "$1"; do
        kill -0 "$3" || return 1
        sleep 0.1
    done
}

attach_to_deep_stack() {
    mkfifo /tmp/gate
    WORKLOAD_GATED=1 deep_stack --depth 100 </tmp/gate >attach.totals &
    workload=$!
    exec 3>/tmp/gate
    await attach.totals '^ready' $workload || return
    gputrace attach $TRACE_OPTIONS --pid $workload -o attach.gtrace 3>&- &
    tracer=$!
    await attach.log '^gputrace: tracing' $tracer && echo go >&3 && await attach.totals '^done' $workload
    exec 3>&-
    wait $workload && wait $tracer
}

step doctor gputrace doctor $TRACE_OPTIONS
step vector gputrace run $TRACE_OPTIONS -o vector.gtrace -- vector
step leak gputrace run $TRACE_OPTIONS -o leak.gtrace -- vector --leak
step attach attach_to_deep_stack

stty -F /dev/ttyS1 raw 115200
tar -c . >/dev/ttyS1
poweroff -f
