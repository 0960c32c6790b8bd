# shellcheck shell=bash disable=SC2154
# Pages beside ColdFront's. scripts/bench sources this.

# requests ADDRESS COOKIE [-H HEADER]: how many a second.
requests() {
    local report
    sleep 1 # the other side may still be answering its last turn
    [[ $(curl -s -o /dev/null -w '%{http_code}' -H "Cookie: $2" "${@:3}" "$1") == 200 ]] || die "$1 does not answer"
    report=$(wrk -t1 -c16 -d5 -H "Cookie: $2" "${@:3}" "$1")
    [[ $report != *Non-2xx* ]] || die "$1 failed under load"
    awk '/Requests\/sec/ { printf "%.0f\n", $2 }' <<<"$report"
}

# resident PID: of it and its children, in MiB, with shared pages counted once.
resident() {
    for process in "$1" $(pgrep -P "$1" || true); do cat "/proc/$process/smaps_rollup"; done | awk '/^Pss:/ { sum += $2 } END { printf "%.0f", sum / 1024 }'
}

coldfront() {
    need wrk:wrk pgrep:procps
    python_tools coldfront coldfront==1.1.10 gunicorn
    local dir tools=$target/coldfront/bin session project peer cookie pair other=127.0.0.1:$((20000 + RANDOM % 9999))
    dir=$(mktemp -d -p "$work")
    local settings=(env -C "$dir" DJANGO_SETTINGS_MODULE=coldfront.config.settings DEBUG=False "SECRET_KEY=$RANDOM$RANDOM" "DB_URL=sqlite:///$dir/coldfront.db" "STATIC_ROOT=$dir/static")
    "${settings[@]}" "$tools/coldfront" collectstatic --no-input >/dev/null 2>&1
    "${settings[@]}" "$tools/coldfront" initial_setup --force_overwrite >/dev/null
    read -r session project < <("${settings[@]}" "$tools/python" "$root/scripts/benches/coldfront_site.py")
    "${settings[@]}" timeout 600 "$tools/gunicorn" --workers 2 --bind "$other" --pid "$dir/pid" --log-level error coldfront.config.wsgi &
    peer=$!
    start_portal "$dir" demo --users 1000 --jobs 100000
    stop_portal # as ColdFront, it serves in another process than the one that filled it
    start_portal "$dir" demo
    sleep 10 # while the demo starts its jobs
    cookie=$(log_in_to_demo "$dir" lead)
    echo "Beside ColdFront with 2 workers: 1,000 users; wrk, 16 connections; the median of three turns"
    for pair in "/ /" "/projects/demo /project/$project/"; do
        for _ in 1 2 3; do echo "$(requests "$url${pair% *}" "$cookie") $(requests "http://$other${pair#* }" "sessionid=$session")"; done >"$work/rates"
        against "${pair% *}" /s "$(cut -d' ' -f1 "$work/rates" | median)" "$(cut -d' ' -f2 "$work/rates" | median)" ColdFront 50
    done
    against "memory" " MiB" "$(resident "$portal")" "$(resident "$(<"$dir/pid")")" ColdFront 2
    kill "$peer"
    wait "$peer" || true
    stop_portal
}
