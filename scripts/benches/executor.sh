# shellcheck shell=bash disable=SC2154
# The embedded executor beside Slurm, HyperQueue and bubblewrap alone. scripts/bench sources this.
# Where the two sides are close, they take turns and the medians count, since a machine's speed drifts.

rate() { awk -v count="$1" -v seconds="$(since "$2")" 'BEGIN { printf "%.1f\n", count / seconds }'; }

# against LABEL UNIT VALUE PEER'S_VALUE PEER [TARGET]: TARGET is the least ratio, which for a time is the peer's to ours.
against() {
    row "$1" "$(awk -v unit="$2" -v ours="$3" -v theirs="$4" -v peer="$5" -v least="${6:-}" 'BEGIN {
        ratio = unit == " ms" || unit == " MiB" ? theirs / ours : ours / theirs
        printf "%s%s; %s %s%s: %.2f×", ours, unit, peer, theirs, unit, ratio
        if (least != "") printf " (target %s×, %s)", least, (ratio >= least ? "met" : "MISSED") }')"
}

# submissions SBATCH...: how many a second, out of 200 processes one after another.
submissions() {
    sync
    sleep 1
    hyperfine -N --style none --runs 200 --export-csv "$work/times" -n sbatch "$* $work/empty.sh" 2>/dev/null ||
        die "a submission failed"
    awk -F, 'NR == 2 { printf "%.1f\n", 1 / $2 }' "$work/times"
}

# start_delay LOG SBATCH...: the median in ms, on an idle machine. LOG is the path of a job's output, with ID in it.
start_delay() {
    local began job
    for _ in {1..61}; do
        began=$EPOCHREALTIME
        job=$("${@:2}" --parsable "$work/clock.sh")
        until sleep 0.2 && [[ -s ${1//ID/$job} ]]; do :; done
        since "$began" "$(<"${1//ID/$job}")"
        sleep "0.$((RANDOM % 900 + 100))"
    done | median | awk '{ printf "%.1f", 1000 * $1 }'
}

# block SBATCH...: takes all eight GPUs, so that later jobs wait. Prints the job's id.
block() { "$@" --parsable --gres=gpu:a100:8 --wrap 'sleep 3000'; }

# through_api COUNT: how many a second, from 16 clients.
through_api() {
    local began=$EPOCHREALTIME
    ab -q -k -l -c16 -n"$1" -p "$work/job.json" -T application/json -H "Authorization: Bearer $token" "$url/api/v1/jobs" >"$work/ab"
    ! grep Non-2xx "$work/ab" >&2 || die "submissions were refused"
    rate "$1" "$began"
}

# portal_finishes BLOCKER COUNT: jobs a second, from cancelling the blocker until the COUNT behind it have ended.
portal_finishes() {
    local began=$EPOCHREALTIME
    api "/jobs/$1/cancel" -X POST >/dev/null
    # Starting curl again and again would slow the jobs, so that waits until the last one has begun.
    until [[ -e $folders/$(($1 + $2)) && $(api '/jobs?state=active') == '{"items":[]'* ]]; do sleep 0.1; done
    rate "$2" "$began"
    [[ $(api '/jobs?state=failed') == '{"items":[]'* ]] || die "jobs failed"
}

# slurm_finishes BLOCKER: the same for the first 300 of the 1,000 jobs behind it.
slurm_finishes() {
    seq $(($1 + 301)) $(($1 + 1000)) | xargs scancel
    local began=$EPOCHREALTIME
    scancel "$1"
    while [[ $(squeue -h -o %i) ]]; do sleep 0.2; done
    rate 300 "$began"
}

bubblewrap_alone() {
    local began=$EPOCHREALTIME
    seq "$1" | xargs -P8 -n1 bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev /bin/bash -c true
    rate "$1" "$began"
}

# start_slurm USER [MORE LINES FOR slurm.conf]
start_slurm() {
    ((EUID == 0)) || die "the Slurm to compare with needs root"
    need_slurm
    slurm=$work/slurm
    chmod 755 "$work"
    eval "$(TC_USERS=$1 TC_CONF=$'SchedulerParameters=batch_sched_delay=0,sched_min_interval=0\n'${2:-} "$root/tests/slurm/test-cluster" up "$slurm")"
}

stop_slurm() {
    [[ -z ${slurm:-} ]] || "$root/tests/slurm/test-cluster" down "$slurm"
    slurm=
}

executor() {
    need ab:apache2-utils hyperfine:hyperfine ip:iproute2
    python_tools hyperqueue hyperqueue==0.27.0
    local dir folders blocker slurm_blocker delay short slurm_rate finished slurm_finished hq_delay hq_finished
    local header=$'#!/bin/bash\n#SBATCH --gres=gpu:a100:1 -t 1'
    echo "$header"$'\ntrue' >"$work/empty.sh"
    echo "$header"$'\necho $EPOCHREALTIME' >"$work/clock.sh"
    printf '{"script": "%s"}' "$(sed -z 's/\n/\\n/g' "$work/empty.sh")" >"$work/job.json"
    dir=$(mktemp -d -p "$work")
    folders=$dir/data/homes/1/portal/jobs
    printf '%s\n' '[limits]' 'jobs_per_user = 200000' '[gpus.a100]' 'price = 0.1' \
        '[[nodes]]' 'names = "n"' 'cpus = 8' 'memory = "8G"' 'gpus = { a100 = 8 }' >"$dir/site.toml"
    start_portal "$dir" serve --site "$dir/site.toml"
    set_up_admin "$dir"
    export GPUPORT_URL=$url GPUPORT_TOKEN=$token
    start_slurm root
    # Installed, as Slurm is. The file that the linker wrote lies in the page cache in smaller pieces, and starts slower.
    install "$gpuport" "$work/gpuport"
    local ours=("$work/gpuport" sbatch) theirs=(sbatch -A lab -D "$slurm/jobs")
    echo "Jobs on 8 simulated GPUs, beside Slurm with batch_sched_delay=0,sched_min_interval=0"

    delay=$(start_delay "$dir/data/homes/1/slurm-ID.out" "${ours[@]}")
    against "from starting sbatch to the script's first instruction" " ms" "$delay" \
        "$(start_delay "$slurm/jobs/slurm-ID.out" "${theirs[@]}")" Slurm 25

    blocker=$(block "${ours[@]}")
    slurm_blocker=$(block "${theirs[@]}")
    for _ in {1..5}; do
        submissions "${ours[@]}" >>"$dir/submitted"
        submissions "${theirs[@]}" >>"$dir/slurm"
    done
    short=$(median <"$dir/submitted") slurm_rate=$(median <"$dir/slurm")
    against "durable submissions, one sbatch after another" /s "$short" "$slurm_rate" Slurm 2
    slurm_finished=$(slurm_finishes "$slurm_blocker")
    stop_slurm

    for _ in {1..5}; do
        portal_finishes "$blocker" 1000 >>"$dir/finished"
        bubblewrap_alone 1000 >>"$dir/bare"
        blocker=$(block "${ours[@]}")
        through_api 1000 >>"$dir/posted"
    done
    finished=$(median <"$dir/finished")
    against "  through the API, 16 clients" /s "$(median <"$dir/posted")" "$slurm_rate" Slurm 10
    against "empty one-GPU jobs finished" /s "$finished" "$slurm_finished" Slurm 15
    against "" /s "$finished" "$(median <"$dir/bare")" "bubblewrap alone" 0.6

    row "filling the queue with 100,000 jobs, through the API" "$(through_api 99000)/s"
    against "  one sbatch after another, behind them" /s "$(for _ in {1..5}; do submissions "${ours[@]}"; done | median)" \
        "$short" "with a short queue" 0.5
    timed "  the queue's page" /queue
    timed "  the job form, with its estimate" '/jobs/new?command=true'
    timed "  an array of 1,001 tasks" /api/v1/jobs -H "Authorization: Bearer $token" --json '{"script": "#SBATCH -G 1 -t 1 -a 0-1000\ntrue"}'
    row "  server memory, resident" "$(awk '/VmRSS/ { printf "%.0f MiB", $2 / 1024 }' "/proc/$portal/status")"
    api /machine/outages --json '{"reason": "The benchmark is over"}' >/dev/null
    api "/jobs/$blocker/cancel" -X POST >/dev/null
    until api "/jobs/$blocker" | grep -q '"state":"CANCELLED"'; do sleep 0.1; done
    stop_portal

    # HyperQueue listens on every address, so it gets a network of its own.
    unshare --net sh -c 'ip link set lo up && exec "$@"' sh \
        "$target/hyperqueue/bin/python" "$root/scripts/benches/time_hyperqueue.py" "$work" >"$work/hq" 2>&1 ||
        die "HyperQueue failed: $(tail "$work/hq")"
    read -r hq_delay hq_finished <"$work/hyperqueue"
    echo "Beside HyperQueue, called from Python, with no sandbox and no journal"
    against "start delay" " ms" "$delay" "$hq_delay" HyperQueue
    against "empty jobs finished" /s "$finished" "$hq_finished" HyperQueue
}

# with_fresh_seed TEST: runs one of the tests, and prints its figures.
with_fresh_seed() {
    export SEED=${SEED:-$RANDOM}
    cargo test --quiet --locked --manifest-path "$root/Cargo.toml" --workspace "$1" -- --nocapture >"$work/test" 2>&1 ||
        die "it failed with SEED=$SEED: $(cat "$work/test")"
    grep '^  ' "$work/test"
}

queue() {
    echo "100,000 simulated jobs on one machine with 8 GPUs"
    with_fresh_seed a_hundred_thousand_jobs
}

crash() {
    echo "kill -9 under load"
    KILLS=200 with_fresh_seed kills_under_load
}
