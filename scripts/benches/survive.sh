# shellcheck shell=bash disable=SC2154
# The portal in trouble. scripts/bench sources this. TROUBLES may name some, and MINUTES shorten the mixed load.

survive() {
    ((EUID == 0)) || die "survive needs root, for a disk that it can fill"
    need aiosmtpd:python3-aiosmtpd ip:iproute2 mkfs.ext4:e2fsprogs
    python_tools aiohttp aiohttp
    if [[ -z ${ALONE:-} ]]; then
        ALONE=1 GPUPORT=$gpuport unshare --mount --net "$root/scripts/bench" survive
        return
    fi
    ip link set lo up
    local dir=$work/small troubles
    truncate -s 2G "$work/disk"
    mkfs.ext4 -q -m 0 "$work/disk"
    mount --mkdir -o loop "$work/disk" "$dir"
    # shellcheck disable=SC2034
    mounted=$dir
    mkdir "$dir/data"
    echo 'mail.smtp_url = "smtp://127.0.0.1:2525"' >"$dir/data/gpuport.toml"
    start_portal "$dir" serve --site "$root/tests/sites/test-cluster.toml"
    set_up_admin "$dir"
    echo "In trouble, while a user opens the home page and submits jobs"
    read -ra troubles <<<"${TROUBLES:-}"
    GPUPORT_TOKEN=$token "$target/aiohttp/bin/python" "$root/scripts/benches/survive.py" "$url" "$portal" "$dir/data" 2525 "${troubles[@]}"
    row "verify" "$("$gpuport" admin --data-dir "$dir/data" verify)"
    stop_portal
}
