#!/bin/bash
# Packs the program that is named, installs and upgrades that, and runs jobs. It needs namespaces of its own.
set -euxo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"

mount -t tmpfs none "$PWD"
cd "$PWD"
for folder in usr etc var; do
    mkdir -p "$folder"/{upper,work}
    mount -t overlay none -o "lowerdir=/$folder,upperdir=$PWD/$folder/upper,workdir=$PWD/$folder/work" "/$folder"
done
mount -t tmpfs none /run
ip link set lo up
strip -o program "$1"
GZIP_LEVEL=1 "$root/scripts/package" program .

dpkg --install gpuport_*.deb
systemd-analyze verify gpuport.service --man=no 2>&1 | (! grep gpuport)
[[ $(systemctl is-enabled gpuport.service) == enabled && -s /usr/share/man/man1/gpuport-admin-backup.1.gz ]]
bash -c 'source /usr/share/bash-completion/completions/gpuport; complete -p gpuport'
url=https://localhost
gpuport admin setup --base-url $url
export CURL_CA_BUNDLE=/var/lib/gpuport/https-localhost.crt SSL_CERT_FILE=/var/lib/gpuport/https-localhost.crt no_proxy=localhost
start() {
    sh -c "exec $(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/gpuport.service)" &
    portal=$!
    for _ in {1..600}; do curl -fs $url/healthz && break; sleep 0.1; done
}
start
[[ $(stat -c %U "/proc/$portal/task/$portal") == gpuport ]]
secret=$(gpuport admin setup-link | cut -d= -f2)
post_form cookies "/setup?token=$secret" /setup "token=$secret" name=Admin username=admin email=admin@example.org "password=A1-$secret"
GPUPORT_TOKEN=$(gpuport admin token admin)
export GPUPORT_URL=$url GPUPORT_TOKEN
gpuport admin doctor

job=$(gpuport sbatch --parsable -G 1 --wrap 'echo began; until [[ -e go ]]; do sleep 0.1; done; gpuport kernel matmul --size 9 --seconds 0')
until gpuport logs "$job" | grep began; do sleep 0.1; done
dpkg --install gpuport_*.deb
kill "$portal"
wait "$portal"
start
gpuport cp cookies :go
gpuport logs -f "$job" | grep 'Result checked'
[[ $(gpuport sacct -n -X -P -o state -j "$job") == COMPLETED ]]

kill "$portal"
wait "$portal"
dpkg --purge gpuport
[[ ! -e /usr/bin/gpuport && -s /var/lib/gpuport/state/gpuport.db ]]
tar -C / -xf gpuport-*.tar.gz
/usr/share/gpuport/install
start
gpuport srun true
