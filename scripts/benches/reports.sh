# shellcheck shell=bash disable=SC2154
# Reports, the job list and importing, at 100,000 jobs and at $JOBS, beside DuckDB. scripts/bench sources this.

year='from=2026-01-01&to=2026-12-31'
# It begins and ends mid-month, where totals help least.
odd='from=2026-01-16&to=2026-11-15'
# Each is a login and a page. The lead has the largest project, and the member is the user with the most jobs.
report_pages=(
    "admin /" "admin /projects" "admin /projects/project0?range=12m" "admin /projects/project0/statement?month=2026-06"
    "admin /usage" "admin /usage?$year" "admin /usage?$odd&per=day" "admin /usage?$odd&by=user&per=day"
    "admin /usage?$odd&by=user&after=4950" "admin /usage?$odd&by=qos&gpu_type=h100&partition=long&per=week"
    "admin /usage?$year&project=project0&by=user&per=day" "lead /usage?$year&by=user" "member /usage?$odd&per=day" "member /"
    "member /jobs" "member /jobs?state=failed&name=md" "lead /jobs?everyone=true&state=cancelled&gpu_type=v100"
    "admin /jobs?everyone=true" "admin /jobs?everyone=true&to=2026-01-01&after=$((1767229200 / 900 << 30))"
    "admin /jobs?everyone=true&name=train-1999" "admin /jobs?everyone=true&name=absent" "admin /jobs?everyone=true&name=t&state=node_fail"
    "admin /jobs?everyone=true&state=completed&name=eval&project=project499&qos=high&gpu_type=h100"
    "admin /jobs?everyone=true&from=2026-06-01&to=2026-06-01&after=$((1780272000 / 900 << 30))"
    "admin /jobs?user=user4999&project=project0" "admin /queue" "admin /cluster" "admin /cluster/timeline"
)

# viewer_ms LOGIN PATH: the median of nine.
viewer_ms() {
    for _ in {1..9}; do
        curl -gsS -b "$dir/$1.cookies" -o "$work/reply" -w '%{http_code} %{time_total}\n' "$url$2"
    done | awk '$1 != 200 { exit 1 } { print 1000 * $2 }' | median || die "$2 failed"
}

# command_ms COMMAND: the median, of the whole process.
command_ms() {
    hyperfine -N --style none --warmup 2 --runs 21 --export-csv "$work/times" -n command "$1" 2>/dev/null || die "$1 failed"
    awk -F, 'NR == 2 { printf "%.1f", 1000 * $4 }' "$work/times"
}

# under_submissions LABEL COMMAND...: runs it while a job is submitted five times a second.
under_submissions() {
    local began=$EPOCHREALTIME busy
    echo 5 >"/proc/$portal/clear_refs"
    "${@:2}" &
    busy=$!
    while
        api '/jobs?brief=true' -o "$work/reply" -w '%{time_total}\n' -H 'Content-Type: application/json' \
            -d '{"command": "true", "project": "starter", "time_limit": "1m"}' || die "a submission failed"
        sleep 0.2
        kill -0 "$busy" 2>/dev/null
    do :; done >"$work/submissions"
    wait "$busy" || die "$1 failed"
    row "$1" "$(since "$began" | awk '{ printf "%.1f s", $1 }')"
    row "  99% of submissions meanwhile" "$(sort -n "$work/submissions" | awk '{ all[NR] = 1000 * $1 } END {
        most = all[int(NR * 0.99 + 0.99)]; printf "%.0f ms, of %d (target 100, %s)", most, NR, most < 100 ? "met" : "MISSED" }')"
    row "  the server's memory, at its highest" \
        "$(awk '/VmHWM/ { printf "%.0f MiB (target 200, %s)", $2 / 1024, $2 < 204800 ? "met" : "MISSED" }' "/proc/$portal/status")"
}

# Gives two imported users the admin's password, and logs all three in.
log_in_three() {
    local name password
    password=A1-$(grep -oP '/setup\?token=\K\w+' "$dir/output")
    sqlite3 -cmd '.timeout 9000' "$dir/data/state/gpuport.db" "
        UPDATE users SET username = iif(name = 'user0', 'member', 'lead'), email = name || '@example.org', unix_account = NULL,
            status = 'active', password_hash = (SELECT password_hash FROM users WHERE admin) WHERE name IN ('user0', 'user500');
        INSERT INTO members SELECT p.id, u.id, username FROM projects p, users u WHERE p.name = 'project0' AND username IN ('lead', 'member')"
    for name in admin lead member; do post_form "$dir/$name.cookies" /login /login "username=$name" "password=$password"; done
}

download() { api "$1" -o /dev/null; }

reports() {
    need sqlite3:sqlite3 hyperfine:hyperfine
    python_tools duckdb duckdb
    local jobs dir page time limit usage history=("$target/duckdb/bin/python" "$root/scripts/benches/history.py")
    local -A small
    { echo "timezone = 'UTC'"; grep -v '^timezone' "$root/scheduler-bridge/sites/graham.toml"; } >"$work/site.toml"
    for jobs in 100000 "${JOBS:-10000000}"; do
        dir=$(mktemp -d -p "$work")
        "${history[@]}" make "$dir" "$jobs" "$RANDOM"
        start_portal "$dir" serve --site "$work/site.toml"
        set_up_admin "$dir"
        echo "Reports: $jobs jobs, 5,000 users, 500 projects, 1,263 nodes"
        under_submissions "importing them" "$gpuport" admin --data-dir "$dir/data" import-sacct "$dir/sacct.txt"
        row "the database" "$(du -m "$dir/data/state/gpuport.db" | cut -f1) MiB"
        usage="$gpuport admin --data-dir $dir/data usage --by project,month --from 2026-01-01 --to 2026-12-31"
        $usage | grep -v ^starter | cut -d, -f1-3 | cmp - "$dir/expected.csv" || die "the report differs from DuckDB's exact sums"
        time=$("${history[@]}" time "$dir")
        limit=$( ((jobs < 10000000)) || echo 3)
        against "a year by project and month: the command" " ms" "$(command_ms "$usage")" "$time" DuckDB "$limit"
        against "  the API, with curl's start" " ms" \
            "$(command_ms "curl -fsS -H 'Authorization: Bearer $token' $url/api/v1/usage?by=project,month&$year")" "$time" DuckDB "$limit"
        log_in_three
        for page in "${report_pages[@]}"; do
            time=$(viewer_ms "${page% *}" "${page#* }")
            : "${small[$page]:=$time}"
            printf '  %s  %s\n' "$(awk -v time="$time" -v small="${small[$page]}" \
                'BEGIN { printf "%6.1f ms, %-6s", time, (time <= 100 || time <= 3 * small ? "met" : "MISSED") }')" "$page"
        done
        under_submissions "exporting every job as CSV" download '/jobs.csv?everyone=true'
        under_submissions "exporting a year by user and day as CSV" download "/usage.csv?by=user,day&$year"
        under_submissions "exporting a year by user and week as XLSX" download "/usage.xlsx?by=user,week&$year"
        time=$EPOCHREALTIME
        "$gpuport" admin --data-dir "$dir/data" verify >/dev/null
        row "gpuport admin verify" "$(since "$time" | awk '{ printf "%.1f s", $1 }')"
        stop_portal
    done
}
