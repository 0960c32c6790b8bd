# shellcheck shell=bash
# What the scripts share. Source it; it sets $root, $target and $gpuport, and leaves the working folder alone.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# need COMMAND:PACKAGE...: installs the Debian package of each command, or file, that is missing.
need() {
    local pair missing=() as_root=()
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || [[ $pair == /* && -e ${pair%%:*} ]] || missing+=("${pair#*:}")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${missing[*]}" >&2
    {
        "${as_root[@]}" apt-get update -qq &&
            "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
    } >&2 || die "cannot install these packages; install them, and run this again: ${missing[*]}"
}

# python_tools NAME PACKAGE...: installs packages from PyPI into $target/NAME.
python_tools() {
    python3 -c 'import ensurepip' 2>/dev/null || need ensurepip:python3-venv
    [[ -x $target/$1/bin/pip ]] || python3 -m venv "$target/$1"
    "$target/$1/bin/pip" install --quiet "${@:2}"
}

need_slurm() {
    need slurmctld:slurmctld slurmd:slurmd slurmdbd:slurmdbd sbatch:slurm-client munged:munge mariadbd:mariadb-server
}

has_wasm_target() {
    [[ -d $(rustc --print target-libdir --target wasm32-unknown-unknown) ]]
}

# What every build needs. Without the WebAssembly target, the build warns and gives a portal of plain pages.
prepare() {
    command -v cargo >/dev/null || die "Rust 1.100 or later is needed; see https://rustup.rs"
    need cc:build-essential bwrap:bubblewrap slirp4netns:slirp4netns nft:nftables
    has_wasm_target || rustup target add wasm32-unknown-unknown >&2 || true
}

# build PROFILE: builds the program, and sets $gpuport to its path.
build() {
    prepare
    cargo build --locked --manifest-path "$root/Cargo.toml" --profile "$1" --bin gpuport
    # shellcheck disable=SC2034
    gpuport=$target/$1/gpuport
}

# start_portal DIR ARGS...: runs "$gpuport ARGS" on a free loopback port, with its data and output in DIR.
# Sets $url, and $portal to its process id.
start_portal() {
    local dir=$1
    shift
    : >"$dir/output"
    "$gpuport" "$@" --data-dir "$dir/data" --listen 127.0.0.1:0 >"$dir/output" 2>&1 &
    portal=$!
    until url=$(sed -n 's/^gpuport is ready at //p' "$dir/output") && [[ $url ]]; do
        kill -0 "$portal" 2>/dev/null || die "the portal did not start: $(cat "$dir/output")"
        sleep 0.1
    done
}

# post_form JAR PAGE ACTION NAME=VALUE...: fills in a form as a browser would, with the cookies in the file JAR.
post_form() {
    local jar=$1 page=$2 action=$3 field fields=() csrf
    shift 3
    csrf=$(curl -fsS -b "$jar" -c "$jar" "$url$page" | grep -oP 'name="csrf" value="\K[^"]+' | sed -n 1p)
    for field in "csrf=$csrf" "$@"; do fields+=(--data-urlencode "$field"); done
    curl -fsS -b "$jar" -c "$jar" -o /dev/null "${fields[@]}" "$url$action"
}

# set_up_admin DIR: creates the first admin of the portal in DIR, and sets $token to an API token of theirs.
set_up_admin() {
    local secret
    secret=$(grep -oP '/setup\?token=\K\w+' "$1/output")
    post_form "$1/cookies" "/setup?token=$secret" /setup "token=$secret" name=Admin username=admin \
        email=admin@example.org "password=A1-$secret"
    token=$("$gpuport" admin --data-dir "$1/data" token admin)
}

# api PATH [CURL ARGS...]: calls the API with $token.
api() {
    curl -sS --fail-with-body -H "Authorization: Bearer $token" "${@:2}" "$url/api/v1$1"
}
