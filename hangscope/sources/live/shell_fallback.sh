# What a POSIX shell can tell of a user's processes. It touches only /proc and the node's own tools.
# The caller sets uid, variables, libraries and watch. $1 is the node's name.
# Each line is "@hangscope-sh NODE FILE:TEXT", and short enough for srun to pass in one piece.
LC_ALL=C
export LC_ALL
prefix="@hangscope-sh $1 "

say() { printf '%s%.800s\n' "$prefix" "$1"; }

# One write a line, because several of these run at once.
say_each() { while IFS= read -r line; do say "$1:$line"; done; }

label() { cut -c 1-800 | sed "s/^/$prefix/"; }

# These reads block while the process faults on a dead filesystem.
read_memory_of() {
    tr '\000\n' '\n ' <"$1/cmdline" | say_each "$1/cmdline"
    tr '\000\n' '\n ' <"$1/environ" | grep -E "$variables" | say_each "$1/environ"
    grep -E "$libraries" "$1/maps" | say_each "$1/maps"
    say "$1/answered:"
}

sample() {
    pids=$(grep -l "^Uid:[[:space:]]*${uid}[[:space:]]" [0-9]*/status | cut -d / -f 1)
    readers=
    for pid in $pids; do
        read_memory_of "$pid" &
        readers="$readers $!"
    done
    # Every child is waited for. In a container, a rank that is pid 1 would inherit the others.
    (
        trap 'kill "$!"; wait; exit' TERM
        sleep 3 &
        wait "$!" && kill -s USR1 $$
    ) >/dev/null &
    alarm=$!
    [ -z "$readers" ] || wait $readers
    kill "$alarm"
    wait "$alarm"
    {
        grep '' /dev/null uptime net/tcp net/tcp6 mounts sys/kernel/osrelease
        echo "architecture:$(uname -m)"
        for daemon in $(grep -lx slurmstepd [0-9]*/comm | cut -d / -f 1); do
            echo "title/$daemon:$(tr '\000\n' '  ' <"$daemon/cmdline")"
        done
        for pid in $pids; do
            grep '' /dev/null "$pid/cgroup" "$pid"/task/*/stat "$pid"/task/*/wchan "$pid"/task/*/syscall
            grep -E '^(voluntary|CoreDumping)' /dev/null "$pid"/task/*/status
            grep -E '^(pos|flags|lock|tfd):' /dev/null "$pid"/fdinfo/*
            # With no terminal and no -L, ls reads each link and never what it points to.
            ls -ln "$pid/fd/" | sed -n "s|^l[^>]* \([0-9]*\) -> |$pid/fd/\1:|p"
        done
    } | label
    say "stage:$1"
}

main() {
    cd /proc || return
    uid=${uid:-$(sed -n 's/^Uid:[[:space:]]*\([0-9]*\).*/\1/p' self/status)}
    trap : USR1
    if [ "$watch" ]; then
        sample sampled
        read -r _ || return
    fi
    sample done
}

main 2>/dev/null; exit
