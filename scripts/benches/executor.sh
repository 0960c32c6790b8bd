# shellcheck shell=bash disable=SC2154
# The embedded executor beside Slurm, HyperQueue and bubblewrap alone. scripts/bench sources this.
# Each measurement takes the command that submits, so both schedulers go through the same steps.

rate() { awk -v count="$1" -v seconds="$(since "$2")" 'BEGIN { printf "%.1f", count / seconds }'; }

# against LABEL UNIT VALUE PEER'S_VALUE PEER [TARGET]: TARGET is the least ratio, which for a time is the peer's to ours.
against() {
    row "$1" "$(awk -v unit="$2" -v ours="$3" -v theirs="$4" -v peer="$5" -v least="${6:-}" 'BEGIN {
        ratio = unit == " ms" ? theirs / ours : ours / theirs
        printf "%s%s; %s %s%s: %.2f×", ours, unit, peer, theirs, unit, ratio
        if (least != "") printf " (target %s×, %s)", least, (ratio >= least ? "met" : "MISSED") }')"
}

# submissions COUNT SBATCH...: how many a second, one process after another.
submissions() {
    hyperfine -N --style none --runs "$1" --export-csv "$work/times" -n sbatch "${*:2} $work/empty.sh" 2>/dev/null ||
        die "a submission failed"
    awk -F, 'NR == 2 { printf "%.1f", 1 / $2 }' "$work/times"
}

# start_delay LOG SBATCH...: the median in ms, on an idle machine. LOG is the path of a job's output, with ID in it.
start_delay() {
    local began job
    for _ in {1..21}; do
        began=$EPOCHREALTIME
        job=$("${@:2}" --parsable "$work/clock.sh")
        until sleep 0.2 && [[ -s ${1//ID/$job} ]]; do :; done
        since "$began" "$(<"${1//ID/$job}")"
        sleep "0.$((RANDOM % 900 + 100))"
    done | median | awk '{ printf "%.1f", 1000 * $1 }'
}

# finished COUNT IS_EMPTY COMMAND...: jobs a second, from the command that lets COUNT waiting jobs go until none is left.
finished() {
    local began=$EPOCHREALTIME
    "${@:3}" >/dev/null
    until "$2"; do sleep 0.1; done
    rate "$1" "$began"
}

# through_api COUNT: how many a second, from 16 clients.
through_api() {
    local began=$EPOCHREALTIME
    ab -q -k -l -c16 -n"$1" -p "$work/job.json" -T application/json -H "Authorization: Bearer $token" "$url/api/v1/jobs" >"$work/ab"
    ! grep Non-2xx "$work/ab" >&2 || die "submissions were refused"
    rate "$1" "$began"
}

# Starting curl ten times a second would slow the jobs, so that waits until the last one has begun.
portal_is_empty() { [[ -e $dir/data/homes/1/portal/jobs/$((blocker + 4000)) && $(api '/jobs?state=active') == '{"items":[]'* ]]; }
slurm_is_empty() { [[ -z $(squeue -h -o %i) ]]; }

stop_slurm() {
    [[ -z ${slurm:-} ]] || "$root/tests/slurm/test-cluster" down "$slurm"
    slurm=
}

# Sets $slurm_delay, $slurm_rate and $slurm_finished.
time_slurm() {
    ((EUID == 0)) || die "the Slurm to compare with needs root"
    need_slurm
    slurm=$work/slurm
    chmod 755 "$work"
    eval "$(TC_USERS=root TC_CONF=SchedulerParameters=batch_sched_delay=0,sched_min_interval=0 "$root/tests/slurm/test-cluster" up "$slurm")"
    local submit=(sbatch -A lab -D "$slurm/jobs") blocker
    slurm_delay=$(start_delay "$slurm/jobs/slurm-ID.out" "${submit[@]}")
    blocker=$("${submit[@]}" --parsable --gres=gpu:a100:8 --wrap 'sleep 600')
    slurm_rate=$(submissions 1000 "${submit[@]}")
    seq $((blocker + 301)) $((blocker + 1000)) | xargs scancel
    slurm_finished=$(finished 300 slurm_is_empty scancel "$blocker")
    stop_slurm
}

executor() {
    need ab:apache2-utils hyperfine:hyperfine ip:iproute2
    python_tools hyperqueue hyperqueue==0.27.0
    local dir submit=("$gpuport" sbatch) blocker began ours short long hq_delay hq_finished slurm_delay slurm_rate slurm_finished
    local header=$'#!/bin/bash\n#SBATCH --gres=gpu:a100:1 -t 1'
    echo "$header"$'\ntrue' >"$work/empty.sh"
    echo "$header"$'\necho $EPOCHREALTIME' >"$work/clock.sh"
    echo "{\"script\": \"${header/$'\n'/\\n}\\ntrue\"}" >"$work/job.json"
    time_slurm
    # HyperQueue listens on every address, so it gets a network of its own.
    unshare --net sh -c 'ip link set lo up && exec "$@"' sh \
        "$target/hyperqueue/bin/python" "$root/scripts/benches/time_hyperqueue.py" "$work" >"$work/hq" 2>&1 ||
        die "HyperQueue failed: $(tail "$work/hq")"
    read -r hq_delay hq_finished <"$work/hyperqueue"

    dir=$(mktemp -d -p "$work")
    printf '[gpus.a100]\nprice = 0.1\n[limits]\njobs_per_user = 200000\n[[nodes]]\nnames = "n"\ncpus = 8\nmemory = "8G"\ngpus = { a100 = 8 }\n' >"$dir/site.toml"
    start_portal "$dir" serve --site "$dir/site.toml"
    set_up_admin "$dir"
    export GPUPORT_URL=$url GPUPORT_TOKEN=$token
    echo "Jobs on 8 simulated GPUs, beside Slurm with batch_sched_delay=0,sched_min_interval=0"
    ours=$(start_delay "$dir/data/homes/1/portal/jobs/ID/slurm-ID.out" "${submit[@]}")
    against "from starting sbatch to the script's first instruction" " ms" "$ours" "$slurm_delay" Slurm 25
    against "" " ms" "$ours" "$hq_delay" "HyperQueue, from a call in Python,"

    blocker=$("${submit[@]}" --parsable --gres=gpu:a100:8 --wrap 'sleep 600')
    short=$(submissions 1000 "${submit[@]}")
    against "durable submissions, one sbatch after another" /s "$short" "$slurm_rate" Slurm 2
    against "  through the API, 16 clients" /s "$(through_api 3000)" "$slurm_rate" Slurm 10
    ours=$(finished 4000 portal_is_empty api "/jobs/$blocker/cancel" -X POST)
    [[ $(api '/jobs?state=failed') == '{"items":[]'* ]] || die "jobs failed"
    against "empty one-GPU jobs finished" /s "$ours" "$slurm_finished" Slurm 15
    began=$EPOCHREALTIME
    seq 4000 | xargs -P8 -n1 bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev /bin/bash -c true
    against "" /s "$ours" "$(rate 4000 "$began")" "bubblewrap alone" 0.6
    against "" /s "$ours" "$hq_finished" "HyperQueue, with no sandbox or journal,"

    blocker=$("${submit[@]}" --parsable --gres=gpu:a100:8 --wrap 'sleep 600')
    row "filling the queue with 100,000 jobs, through the API" "$(through_api 100000)/s"
    long=$(submissions 1000 "${submit[@]}")
    against "  one sbatch after another, behind them" /s "$long" "$short" "with a short queue" 0.5
    timed "  the queue's page" /queue
    timed "  the job form, with its estimate" '/jobs/new?command=true'
    timed "  an array of 1,001 tasks" /api/v1/jobs -H "Authorization: Bearer $token" --json '{"script": "#SBATCH -G 1 -t 1 -a 0-1000\ntrue"}'
    row "  server memory, resident" "$(awk '/VmRSS/ { printf "%.0f MiB", $2 / 1024 }' "/proc/$portal/status")"
    api /machine/outages --json '{"reason": "The benchmark is over"}' >/dev/null
    api "/jobs/$blocker/cancel" -X POST >/dev/null
    until api "/jobs/$blocker" | grep -q '"state":"CANCELLED"'; do sleep 0.1; done
    stop_portal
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
