# shellcheck shell=bash disable=SC2154
# The portal in front of a real Slurm, beside Slurm's own commands. scripts/bench sources this.

# mean_ms RUNS COMMAND...
mean_ms() {
    hyperfine -N --style none --runs "$1" --export-csv "$work/times" -n command "${*:2}" 2>/dev/null || die "${*:2} failed"
    awk -F, 'NR == 2 { printf "%.1f", 1000 * $2 }' "$work/times"
}

# page_ms PATH: the mean of 50 requests, with the cookies in $dir.
page_ms() {
    for _ in {1..50}; do curl -fsS -b "$dir/cookies" -o /dev/null -w '%{time_total}\n' "$url$1"; done |
        awk '{ sum += $1 } END { printf "%.1f", 1000 * sum / NR }'
}

# cpu_seconds PID: with those of the children that have ended.
cpu_seconds() { awk '{ print ($14 + $15 + $16 + $17) / 100 }' "/proc/$1/stat"; }

slurm() {
    need hyperfine:hyperfine
    # The portal's account, and a user's, exist in a mount namespace of this run's own.
    if [[ -z ${BENCH_ACCOUNTS:-} ]]; then
        BENCH_ACCOUNTS=1 unshare --mount "$root/scripts/bench" slurm
        return
    fi
    local dir began count before
    dir=$(mktemp -d -p "$work")
    install -d -o 5101 -g 5101 "$work/home"
    { grep -v '^gpuport:' /etc/passwd; echo gpuport:x:5100:5100::/:/bin/false; echo "bench:x:5101:5101::$work/home:/bin/bash"; } >"$work/passwd"
    mount --bind "$work/passwd" /etc/passwd
    start_slurm bench $'MaxJobCount=100000\nMaxArraySize=10001'
    sacctmgr -i add user gpuport account=root adminlevel=operator >/dev/null
    local theirs=(setpriv --reuid 5101 --regid 5101 --clear-groups sbatch -Q -D "$work/home")
    printf '%s\n' '#!/bin/bash' '#SBATCH -A lab --gres=gpu:a100:1 -t 1' true >"$work/empty.sh"
    echo "In front of Slurm, polling every 5 s"

    "${theirs[@]}" --array=1-10000 --begin=now+1day "$work/empty.sh"
    sleep 6 # until accounting has it
    scancel --user=bench
    sleep 2
    began=$EPOCHREALTIME
    count=$("$gpuport" admin --data-dir "$dir/data" adopt-slurm | grep -oP 'jobs \K[\d,]+')
    row "adopting a year with $count jobs that never ran" "$(since "$began" | awk '{ printf "%.1f s", $1 }')"

    start_portal "$dir" serve
    set_up_admin "$dir"
    post_form "$dir/cookies" /admin/slurm /projects/lab/allocations hours=100000 "until=$(date -d '+30 days' +%F)"
    api /slurm/links --json '{"list": "bench admin", "apply": true}' >/dev/null
    "${theirs[@]}" --gres=gpu:a100:8 -t 60 --wrap 'sleep 3000'
    install "$gpuport" "$work/gpuport"
    export GPUPORT_URL=$url GPUPORT_TOKEN=$token
    against "gpuport sbatch, until it has Slurm's id" " ms" "$(mean_ms 100 "$work/gpuport" sbatch "$work/empty.sh")" \
        "$(mean_ms 100 "${theirs[@]}" "$work/empty.sh")" "plain sbatch"
    for count in 200 10000; do
        if ((count > 200)); then
            began=$EPOCHREALTIME
            for _ in {1..98}; do "${theirs[@]}" --array=1-100 "$work/empty.sh"; done
        fi
        until api /queue | grep -q "\"waiting_count\":$count"; do sleep 0.2; done
        ((count == 200)) || row "9,800 more from outside, until all are in the portal" "$(since "$began" | awk '{ printf "%.1f s", $1 }')"
        echo "  with $count jobs waiting"
        against "  the queue's page" " ms" "$(page_ms /queue)" "$(mean_ms 20 squeue --array)" "squeue --array"
        row "  the home page" "$(page_ms /) ms"
        before=$(cpu_seconds "$portal")
        sleep 30
        row "  CPU of the idle portal and its commands" "$(since "$before" "$(cpu_seconds "$portal")" | awk '{ printf "%.1f%% of a core", $1 / 0.3 }')"
    done
    row "  server memory, resident" "$(awk '/VmRSS/ { printf "%.0f MiB", $2 / 1024 }' "/proc/$portal/status")"
    stop_portal
    stop_slurm
}
