# shellcheck shell=bash disable=SC2154
# Times every page, reading call and command at two sizes, and prints the slowest. scripts/bench sources this.

sweep() {
    need hyperfine:hyperfine jq:jq
    local size users jobs dir cookie node path command
    for size in "1000 100000" "10000 1000000"; do
        read -r users jobs <<<"$size"
        dir=$(mktemp -d -p "$work")
        start_portal "$dir" demo --users "$users" --jobs "$jobs"
        sleep 10 # while the demo starts its jobs
        token=$("$gpuport" admin --data-dir "$dir/data" token admin)
        cookie=$(log_in_to_demo "$dir" admin)
        node=$(api /cluster | jq -r '.nodes[0].name')
        {
            grep -oP '\.get\("\K[^"]+' "$root/backend/web/routes.rs" | grep -v '^/live/'
            api /openapi.json | jq -r '.paths | to_entries[] | select(.value.get) | "/api/v1" + .key'
            printf '%s\n' /jobs{,.csv}'?everyone=true' '/usage?range=12m&by='{user,project,gpu_type} '/admin/users?search=zz' '/api/v1/advice?precision=fp32'
        } | sed -E "s/\{project\}/demo/; s/\{username\}/lead/; s/\{node\}/$node/; s/\{kind\}/limit/; s/\{\*?path\}/home/; s/\{[a-z_]+\}/1/g" |
            while read -r path; do
                for _ in 1 2 3; do
                    curl -s -o /dev/null -w "%{time_total} %{http_code} $path\n" -H "Cookie: $cookie" -H "Authorization: Bearer $token" "$url$path"
                done | sort -n | sed -n 2p
            done | awk '$2 == 200 { printf "%.1f %s\n", 1000 * $1, $3 } $2 >= 500 { print 1e9, $3, "FAILED" }' >"$dir/times"
        export GPUPORT_URL=$url GPUPORT_TOKEN=$token
        for command in squeue sinfo "sacct -a" "sacct -a -S now-30days" "scontrol show job" "scontrol show node" "logs $jobs" \
            "admin --data-dir $dir/data "{doctor,usage,verify,"backup $dir/backup.tar"}; do
            hyperfine -Ni --style none --runs 3 --export-csv "$work/times" -n command "$gpuport $command" 2>/dev/null
            awk -F, -v name="gpuport ${command//$dir/}" 'NR == 2 { printf "%.1f %s\n", 1000 * $4, name }' "$work/times" >>"$dir/times"
        done
        echo "All $(wc -l <"$dir/times") of them, as an admin, with $users users and $jobs jobs: the median is $(cut -d' ' -f1 "$dir/times" | median) ms. The slowest:"
        sort -rn "$dir/times" | sed -n 1,14p | while read -r size path; do row "$path" "$size ms"; done
        stop_portal
    done
}
