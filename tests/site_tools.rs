//! What a site builds around the portal, with the real tools: its command that makes accounts, sshd, and nftables.
//! These need root. Each has its own user database and its own network, in namespaces.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::support::providers::{DIRECTORY_PASSWORD, Ldap};
use crate::support::{Client, Portal, Process, Setup, assert_has, day, free_port, until};

/// Gives the portal two Unix accounts, one named by digits that are not its uid, and a host name.
const MOUNTS: &str = "mkdir -p real/one real/5001 data; chown 5001 real/one; chown 5002 real/5001
    [ -e passwd ] || { cat /etc/passwd; echo one:*:5001:5001::/mnt/one:/bin/sh; echo 5001:*:5002:5002::/mnt/5001:/bin/sh; } > passwd
    [ -e hosts ] || printf '127.0.0.1 localhost\\n192.0.2.9 data.test\\n' > hosts; echo 'hosts: files' > nsswitch; grep -v ^hosts /etc/nsswitch.conf >> nsswitch
    chmod 644 passwd hosts nsswitch
    mount --bind real /mnt; mount --bind passwd /etc/passwd; mount --bind hosts /etc/hosts; mount --bind nsswitch /etc/nsswitch.conf";

fn setup() -> Setup {
    Setup { mounts: MOUNTS.into(), ..Setup::default() }
}

async fn linked(portal: &Portal, admin: &Client, username: &str, unix_account: &str) -> Client {
    let client = portal.member(admin, username, "starter").await;
    admin.submit(&format!("/admin/users/{username}"), "/link", &[("unix_account", unix_account)]).await.ok();
    client
}

pub async fn the_sites_command_makes_a_unix_account_and_the_directory_links_one() {
    let directory = Ldap::start(&[("one", "one@example.org"), ("root", "root@example.org")]).await;
    let (mut portal, _) =
        Portal::with_admin(setup().and(&(directory.config() + "unix_attribute = 'uid'\napprove = true"))).await;
    let (folder, data) = (portal.folder.path().to_owned(), portal.data());
    let script = "#!/bin/sh\n[ \"$2\" != taken ] || { echo the directory is full >&2; exit 4; }\n\
        install -d -o 5003 \"/mnt/$2\"; echo \"$1 $GPUPORT_NAME $GPUPORT_EMAIL\" > /mnt/said; echo \"$2:*:5003:5003::/mnt/$2:/bin/sh\" >> /etc/passwd";
    std::fs::write(folder.join("real/make"), script).unwrap();
    std::fs::set_permissions(folder.join("real/make"), std::fs::Permissions::from_mode(0o700)).unwrap();
    std::fs::write(data.join("helper.toml"), "provision = ['/mnt/make', '--site']").unwrap();
    portal.stop(rustix::process::Signal::TERM);
    portal.resume().await;
    let admin = portal.visitor();
    admin
        .submit(
            "/login",
            "/login",
            &[("username", "admin"), ("password", crate::support::PASSWORD), ("with", "password")],
        )
        .await
        .ok();
    admin.submit("/account", "/profile", &[("name", "$(touch x); \"Admin\"")]).await.ok();
    let make = async |name| {
        admin.submit("/admin/users/admin", "/link", &[("unix_account", name), ("provision", "true")]).await
    };
    for (name, cause) in [
        ("--help", "starting with a letter"),
        ("7000", "starting with a letter"),
        ("one", "already"),
        ("taken", "(exit status: 4), and said “the directory is full”"),
    ] {
        assert_has(&make(name).await.text(), cause);
    }
    make("fresh").await.ok();
    assert_eq!(
        std::fs::read_to_string(folder.join("real/said")).unwrap(),
        "--site $(touch x); \"Admin\" admin@example.org\n"
    );
    assert_eq!(portal.api("admin").run("echo $HOME").await.1, "/mnt/fresh\n");

    for (name, home) in [("one", "That of the Unix account one"), ("root", "Managed by the portal")] {
        let client = portal.visitor();
        let page = crate::outside::through_ldap(&client, name, DIRECTORY_PASSWORD).await;
        client
            .fill(&page, "/login/new", &[("affiliation", "Test lab"), ("username", &format!("{name}-chosen"))], None)
            .await
            .ok();
        assert_has(&client.get("/account").await.text(), home);
    }
}

pub async fn sshd_takes_the_keys_of_active_linked_accounts() {
    let (portal, admin) = Portal::with_admin(setup()).await;
    let (member, folder, port) = (linked(&portal, &admin, "member", "one").await, portal.folder.path(), free_port());
    let [key, _] = ["ed25519", "ecdsa"].map(|kind| crate::security::new_key(folder, kind));
    std::fs::write(folder.join("real/header"), format!("Authorization: Bearer {}", portal.admin_says(&["ssh-token"])))
        .unwrap();
    let settings = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {}/ecdsa\nPidFile none\nAuthorizedKeysFile none\nAuthorizedKeysCommandUser nobody\n\
         AuthorizedKeysCommand /usr/bin/curl -fsS -m 10 -H @/mnt/header {}/ssh-keys/%u",
        folder.display(),
        portal.url
    );
    std::fs::write(folder.join("sshd_config"), settings).unwrap();
    let start = format!(
        "{MOUNTS}\nmount -t tmpfs run /run; mkdir /run/sshd; exec /usr/sbin/sshd -D -f sshd_config -E sshd.log"
    );
    let _sshd =
        Process(Command::new("unshare").args(["--mount", "sh", "-ec", &start]).current_dir(folder).spawn().unwrap());
    until("sshd listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await;
    let ssh = |user: &str| {
        let options = "-F none -i ed25519 -o BatchMode=yes -o IdentityAgent=none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
        let output = Command::new("ssh")
            .args(options.split(' '))
            .args(["-p", &port.to_string(), "-l", user, "127.0.0.1", "id -u"])
            .current_dir(folder)
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert_eq!(ssh("one"), "");
    member.submit("/account/keys", "/account/keys", &[("key", &key)]).await.ok();
    assert_eq!([ssh("one"), ssh("5001")], ["5001\n", ""]);
    admin.submit("/admin/users/member", "/status", &[("reason", "A test")]).await.ok();
    assert_eq!(ssh("one"), "");
}

pub async fn the_nftables_file_opens_exactly_what_is_in_force() {
    let (portal, admin) = Portal::with_admin(setup()).await;
    linked(&portal, &admin, "one", "one").await;
    linked(&portal, &admin, "digits", "5001").await;
    let api = portal.api("admin");
    let mut last = String::new();
    for (asker, project, destination, ports, protocol) in [
        ("digits", "", "192.0.2.0/30", "8000-8002, 443", "tcp"),
        ("admin", "starter", "Data.Test", "53", "udp"),
        ("one", "", "2001:db8::1", "443", "tcp"),
        ("one", "", "missing.test", "443", "tcp"),
        ("one", "", "192.0.2.1", "22", "tcp"),
    ] {
        let opening = json!({ "kind": "network", "project": project, "destination": destination, "ports": ports, "protocol": protocol, "until": day(9) });
        last = portal.api(asker).ask(opening).await;
        api.decide(&last, "approve", json!({})).await;
    }
    portal.sql("UPDATE requests SET ends_at = unixepoch() + 3 WHERE id = (SELECT max(id) FROM requests)").await;
    let file = admin.get("/admin/network.nft").await.ok().html;
    assert_has(&file, "dport { 22 }");
    std::fs::write(portal.folder.path().join("gpuport.nft"), &file).unwrap();
    until("the last one expires", async || (api.get(&last).await["state"] == "expired").then_some(())).await;

    let probes = [
        (5002, "tcp/192.0.2.1/443", true),
        (5002, "tcp/192.0.2.1/8002", true),
        (5002, "tcp/192.0.2.1/8003", false),
        (5002, "udp/192.0.2.1/443", false),
        (5002, "tcp/192.0.2.9/443", false),
        (5001, "tcp/192.0.2.1/443", false),
        (5001, "udp/192.0.2.9/53", true),
        (5002, "udp/192.0.2.9/53", true),
        (5003, "udp/192.0.2.9/53", false),
        (5001, "tcp/2001:db8::1/443", true),
        (5002, "tcp/2001:db8::1/443", false),
        (5001, "tcp/192.0.2.1/22", false),
    ];
    // In a network of its own, where those addresses are local and nothing listens. What the file lets through is counted.
    let mut script = String::from(
        "ip link set lo up; ip addr add 192.0.2.0/24 dev lo; ip addr add 2001:db8::1 dev lo nodad; nft -f gpuport.nft; nft -f gpuport.nft
         nft 'add chain inet filter output { type filter hook output priority 0; }; add rule inet filter output jump gpuport_exceptions
            add rule inet filter output meta skuid > 0 reject; add counter inet filter passed
            add chain inet filter after { type filter hook output priority 9; }; add rule inet filter after meta skuid > 0 counter name passed'\n",
    );
    for (uid, target, _) in probes {
        script += &format!(
            "setpriv --reuid {uid} timeout 2 bash -c 'echo > /dev/{target}' 2>/dev/null || true
             nft reset counter inet filter passed | grep -q 'packets 0' && echo false || echo true\n"
        );
    }
    let output = Command::new("unshare")
        .args(["--net", "sh", "-ec", &script])
        .current_dir(portal.folder.path())
        .output()
        .unwrap();
    let expected: String = probes.iter().map(|probe| format!("{}\n", probe.2)).collect();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        expected,
        "{}\n{file}",
        String::from_utf8_lossy(&output.stderr)
    );
}
