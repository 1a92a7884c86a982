# What is checked on a node before a collector starts, whether it is installed or sent.

fail() {
    printf '%s\n' "$1" >&2
    exit 1
}

# Lowers $room to what is left under the limit of the cgroup in $1. Cached files can make way.
room_in_cgroup() {
    read -r limit <"$1/memory.$2" && [ "$limit" != max ] && read -r used <"$1/memory.$3" || return
    [ $(((limit - used) / 1024)) -lt "$room" ] || return
    while read -r name bytes; do
        case $name in "$4"active_file | "$4"inactive_file) used=$((used - bytes)) ;; esac
    done <"$1/memory.stat"
    [ $(((limit - used) / 1024)) -ge "$room" ] || room=$(((limit - used) / 1024))
}

# Our memory counts against the limits of the cgroups that we are in, which may be the job's.
need_memory() {
    room=$1
    while read -r name kb _; do
        [ "$name" != MemAvailable: ] || [ "$kb" -ge "$room" ] || room=$kb
    done </proc/meminfo
    while IFS=: read -r _ controllers group; do
        # A container sees its own cgroup as the root, so the walk includes that.
        while :; do
            case $controllers in
            '') room_in_cgroup "/sys/fs/cgroup$group" max current '' ;;
            memory) room_in_cgroup "/sys/fs/cgroup/memory$group" limit_in_bytes usage_in_bytes total_ ;;
            esac
            [ "$group" ] || break
            group=${group%/*}
        done
    done </proc/self/cgroup
    [ "$room" -ge "$1" ]
} 2>/dev/null

check_node() {
    own_cpu=$(uname -m)
    [ "$own_cpu" = "$cpu" ] || fail "its CPU is $own_cpu, and this install is for $cpu"
    need_memory "$memory_kb" ||
        fail "too little memory is free beside the job, and it may need $((memory_kb / 1024)) MB"
}

# Another user could have made the same path on this node, as under /tmp. So each of the paths must
# belong to root, to us, or to one of the $owners that they have on the login node.
check_install() {
    grep -qF "\"$version\"" "$version_file" || fail "the install is missing, or of another version"
    ls -ldnL "$@" 2>/dev/null | while read -r _ _ owner _; do
        case " 0 $owners " in *" $owner "*) ;; *) exit 1 ;; esac
    done || fail "the install's path belongs to another user"
}
