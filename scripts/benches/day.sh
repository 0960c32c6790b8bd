# shellcheck shell=bash disable=SC2154
# squeue beside Slurm's, and large transfers beside cp. scripts/bench sources this.

peak_memory() { awk '/VmHWM/ { printf "%.0f MiB", $2 / 1024 }' "/proc/$portal/status"; }

# transfer LABEL MEGABYTES COMMAND...
transfer() {
    local began=$EPOCHREALTIME
    /usr/bin/time -f %M -o "$work/memory" "${@:3}" || die "$1 failed"
    row "$1" "$(rate "$2" "$began") MB/s; the command's memory $(($(<"$work/memory") / 1024)) MiB"
}

day() {
    need ab:apache2-utils hyperfine:hyperfine /usr/bin/time:time
    local dir count began size=${MEGABYTES:-5000}
    printf '#!/bin/bash\n#SBATCH --gres=gpu:a100:1 -t 1\ntrue\n' >"$work/empty.sh"
    printf '{"script": "%s"}' "$(sed -z 's/\n/\\n/g' "$work/empty.sh")" >"$work/job.json"
    dir=$(mktemp -d -p "$work")
    sed '/^\[limits\]/a jobs_per_user = 200000' "$root/tests/sites/test-cluster.toml" >"$dir/site.toml"
    start_portal "$dir" serve --site "$dir/site.toml"
    set_up_admin "$dir"
    export GPUPORT_URL=$url GPUPORT_TOKEN=$token
    start_slurm root MaxJobCount=20000
    block "$gpuport" sbatch >/dev/null 2>&1
    block sbatch -D "$work" >/dev/null
    echo "squeue, with separate jobs waiting"
    for count in 100 9900; do
        through_api "$count" >/dev/null
        seq "$count" | xargs -P4 -I{} sbatch -Q -D "$work" "$work/empty.sh"
        sleep 5
        against "$(squeue -h -t pd | wc -l) of them" " ms" "$(command_ms "$gpuport squeue")" "$(command_ms squeue)" Slurm \
            "$( ((count < 9900)) || echo 3)"
    done
    against "  sacct of one" " ms" "$(command_ms "$gpuport sacct -j 50")" "$(command_ms "sacct -j 50")" Slurm
    against "  sinfo" " ms" "$(command_ms "$gpuport sinfo")" "$(command_ms sinfo)" Slurm
    began=$EPOCHREALTIME
    "$gpuport" scancel --me
    row "  scancel of all" "$(since "$began" | awk '{ printf "%.0f ms", 1000 * $1 }')"
    stop_slurm
    stop_portal

    dir=$(mktemp -d -p "$work")
    start_portal "$dir" serve
    set_up_admin "$dir"
    export GPUPORT_URL=$url GPUPORT_TOKEN=$token
    echo "Files and terminals"
    row "srun true" "$(command_ms "$gpuport srun true") ms"
    head -c "${size}MB" /dev/urandom >"$dir/large"
    row "the server's memory before" "$(peak_memory)"
    transfer "$size MB with cp and sync" "$size" sh -c "cp $dir/large $dir/copy; sync $dir/copy"
    rm "$dir/copy"
    transfer "  gpuport cp, to the portal" "$size" "$gpuport" cp "$dir/large" :data/
    transfer "  and back" "$size" "$gpuport" cp :data/large "$dir/copy"
    cmp "$dir/large" "$dir/copy" || die "the copy differs"
    rm "$dir/copy" "$dir/large"
    transfer "  as a folder" "$size" "$gpuport" cp -r :data "$dir/copy"
    row "  the server's memory, at its highest" "$(peak_memory)"
    mkdir "$dir/small"
    head -c 8MB /dev/urandom | split -b 4000 -a 4 - "$dir/small/"
    began=$EPOCHREALTIME
    "$gpuport" cp -r "$dir/small" :
    row "2,000 files of 4 KB, to the portal" "$(rate 2000 "$began")/s"
    "$gpuport" srun -Q bash -c 'mkdir many; cd many; seq 800000 | xargs touch' 2>/dev/null
    row "a page of a folder of 800,000" "$(command_ms "curl -fsS -H 'Authorization: Bearer $token' $url/api/v1/folders/home/many") ms"
    stop_portal
}
