# Receives a parcel into nameless files, and becomes its collector. See docs/collectors.md.
# It follows checks.sh, and the settings of delivery.py. $1 is the node's name.

# A holder makes $files empty files that may be executed, prints their paths, and keeps them open
# until its output is closed. If that takes more than $seconds, it exits with the status $LATE.
LATE=75
hold_with_perl() {
    PERL5OPT= perl -e '($call, $count, $seconds, $late, $name) = (@ARGV, "hangscope");
        @paths = map { "/proc/$$/fd/" . syscall($call + 0, $name, 0) } 1 .. $count;
        -x $paths[-1] or exit 1;
        syswrite STDOUT, "@paths\n"; vec($output, 1, 1) = 1;
        select $output, undef, undef, $seconds or exit $late
    ' "$memfd_create" "$files" "$seconds" "$LATE"
}

hold_with_python() {
    "$1" -IS -c 'if 1:
        import ctypes, os, select, sys
        call, count, seconds, late = map(int, sys.argv[1:])
        make = lambda: ctypes.CDLL(None).syscall(call, b"hangscope", 0)
        paths = ["/proc/%d/fd/%d" % (os.getpid(), make()) for _ in range(count)]
        os.access(paths[-1], os.X_OK) or sys.exit(1)
        os.write(1, (" ".join(paths) + "\n").encode())
        select.select([1], [], [], seconds)[0] or sys.exit(late)
    ' "$memfd_create" "$files" "$seconds" "$LATE"
}

# A shell has few descriptors, so each file is held by a subshell of its own.
hold_in() (
    if [ "$2" = 0 ]; then
        trap '' PIPE
        echo "$3"
        while [ $((seconds -= 1)) -ge 0 ]; do
            sleep 1
            echo || exit 0
        done
        exit "$LATE"
    fi
    read -r pid _ </proc/self/stat
    file=$1/.hangscope-$pid held=/proc/$pid/fd/4
    # With noclobber, opening the file fails unless we make it. Its name is not used again.
    exec 8>"$file" && rm -f "$file" && [ -f /proc/self/fd/8 ] || exit
    exec 4</proc/self/fd/8 8>&-
    chmod 755 "$held" && "$held" && hold_in "$1" $(($2 - 1)) "$3 $held"
    exit
)

local_folders() {
    printf '%s\n' /tmp /var/tmp
    while read -r _ point type options _; do
        case $type,$options in
        *,noexec*) ;;
        tmpfs,rw* | overlay,rw* | ext[234],rw* | xfs,rw* | btrfs,rw*) printf '%s\n' "$point" ;;
        esac
    done </proc/self/mounts
}

has_space() { # so much that the job will not miss ours
    [ -d "$1" ] && [ -w "$1" ] &&
        df -Pk "$1" | { read -r _ && read -r _ _ _ free _ && [ "$free" -gt $((5 * $2)) ]; }
}

hold_in_folder() {
    set -C
    for place in $(local_folders); do
        has_space "$place" "$first_kb" && hold_in "$place" "$files"
        case $? in 0) return ;; "$LATE") return "$LATE" ;; esac
    done
}

# Ends the descendants of a process, but for the subshell $me, the deepest first.
end_under() {
    for stat in /proc/[0-9]*/stat; do
        read -r line <"$stat" && pid=${line%% *} && set -- "$1" ${line##*) } || continue
        if [ "$3" = "$1" ] && [ "$pid" != "$me" ]; then (end_under "$pid") && kill "$pid"; fi
    done
    return 0
}

hold() {
    for holder in hold_with_perl "hold_with_python python3" "hold_with_python python" hold_in_folder; do
        $holder
        case $? in
        0) return ;;
        "$LATE")
            # The sender is gone, and the input is still open, as when srun was killed.
            read -r me _ </proc/self/stat && set +f && end_under $$
            return
            ;;
        esac
    done
}

# sbcast needs a name to write to. It is removed as soon as sbcast has opened the file.
offer_file() {
    [ "$folder" ] && has_space /tmp "$parcel_kb" && mkdir "$folder" || return
    trap 'rm -rf "$folder"' EXIT
    trap 'exit 1' HUP INT PIPE TERM
    true >"$folder/parcel" && exec 7<"$folder/parcel" || return
    (
        while [ -d "$folder" ] && [ -d /proc/$$ ] && [ ! -s /proc/self/fd/7 ]; do sleep 0.1; done
        rm -rf "$folder"
    ) <&- >&- 2>&- 3>&- 6<&- &
}

receive() {
    exec 6<&0 <&5 5<&-
    read -r paths <&6 ||
        fail "nowhere to run from: no writable folder allows programs, and there is no perl or python"
    offer=$(gzip </dev/null >/dev/null 2>&1 && echo gzip || echo plain)
    if offer_file 2>/dev/null; then offer="$offer $SLURM_JOB_ID.$SLURM_STEP_ID"; fi
    printf '\n@hangscope-ready %s %s\n' "$host" "$offer"
    read -r way || exit
    case $offer in *" "*) rm -rf "$folder" && trap - EXIT ;; esac
    [ "$way" = broadcast ] || exec 7<&0
    for path in $paths; do
        read -r size decoder <&7 || exit
        dd bs="$size" count=1 iflag=fullblock <&7 2>/dev/null | $decoder >"$path"
    done
    read -r end <&7 && [ "$end" = whole ] || fail "the parcel was cut short, or dd lacks iflag=fullblock"

    set -- $paths
    modules=$1 loader=$2 python=$3 libraries=
    shift 3
    while [ $((preloaded -= 1)) -ge 0 ]; do
        libraries="$libraries $1"
        shift
    done
    exec env -i HANGSCOPE_COLLECTOR=1 PATH="$PATH" ${LD_LIBRARY_PATH:+"LD_LIBRARY_PATH=$LD_LIBRARY_PATH"} \
        LD_PRELOAD="$libraries" PYTHONPATH="$modules" PYTHONHOME=/proc/self/none \
        "$loader" "$python" -X utf8 -S -B -P -c 'import arrival; arrival.unpack()' "$module" "$host" $paths
}

main() {
    host=$1
    check_node
    ulimit -c 0
    umask 077
    set -f
    cd / && exec 5<&0
    hold <&- 2>/dev/null 3>&- 5<&- | receive
}

main "$1"; exit
