//! What jobs can reach, in two network namespaces of the test's own: the portal's machine, and the world around it.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::{Api, Portal, Process, Setup, day, output_of, status_of, until};

/// Each answers on the machine itself. The first three are in the internet.
const TARGETS: [&str; 10] = [
    "data.test:8000",
    "data.test:8001",
    "203.0.113.11:8000",
    "10.9.0.5:8000",
    "169.254.7.7:8000",
    "[fd09::5]:8000",
    "inner.test:8000",
    "203.0.113.1:8000",
    "127.0.0.1:8000",
    "trap.test:8000",
];

async fn namespace() -> Process {
    let holder = Process(Command::new("unshare").args(["--net", "sleep", "600"]).spawn().unwrap());
    until("it is made", async || (status_of(holder.0.id().cast_signed(), "Name") == ["sleep"]).then_some(())).await;
    holder
}

/// Moves this thread, and all that it starts, into a namespace with nothing but a loopback.
pub async fn enter_namespace() -> Process {
    let holder = namespace().await;
    let handle = File::open(format!("/proc/{}/ns/net", holder.0.id())).unwrap();
    rustix::thread::move_into_link_name_space(handle.as_fd(), None).unwrap();
    output_of("ip", &["link", "set", "lo", "up"]);
    holder
}

fn start_in(namespace: &Process, command: &str) -> Process {
    let mut start = Command::new("nsenter");
    start.args(["--net", "--target", &namespace.0.id().to_string()]).args(command.split_whitespace());
    Process(start.stderr(Stdio::null()).spawn().unwrap())
}

/// Moves this thread, and all that it starts, onto the machine. Returns what must go on running.
async fn build_world(pages: &Path) -> Vec<Process> {
    let (machine, world) = (enter_namespace().await, namespace().await);
    let id = world.0.id();
    let wiring = format!(
        "ip link add out type veth peer name in netns {id}; ip link set out up
         ip addr add 203.0.113.1/24 dev out; ip addr add fd09::1/64 dev out nodad; ip route add default dev out
         nsenter --net --target {id} sh -ec 'ip link set in up; ip addr add fd09::5/64 dev in nodad
            for address in 203.0.113.10 203.0.113.11 203.0.113.53 10.9.0.5 169.254.7.7; do ip addr add $address/24 dev in; done'"
    );
    output_of("sh", &["-ec", &wiring]);
    let names = "dnsmasq -d -C /dev/null --no-resolv --no-hosts --local=/test/ --host-record=data.test,203.0.113.10
        --host-record=other.test,203.0.113.11 --host-record=inner.test,10.9.0.5 --host-record=trap.test,203.0.113.1";
    let serve = |place, port| start_in(place, &format!("busybox httpd -f -h {} -p {port}", pages.display()));
    vec![start_in(&world, names), serve(&world, 8000), serve(&world, 8001), serve(&machine, 8000), machine, world]
}

fn probe(targets: &[&str]) -> String {
    let each =
        |target| format!("curl -gsm 5 --noproxy '*' 'http://{target}/page' | grep -q hello && echo '{target}'\n");
    targets.iter().map(each).collect::<String>() + "getent hosts other.test > /dev/null && echo DNS; true"
}

/// The last two are where slirp4netns would offer the machine's loopback.
async fn reached(api: &Api) -> Vec<String> {
    let targets = [&TARGETS[..], &["198.18.0.2:8000", "[fd00::2]:8000"]].concat();
    api.run(&probe(&targets)).await.1.lines().map(String::from).collect()
}

async fn open(asker: &Api, admin: &Api, destination: &str) -> String {
    let request =
        asker.ask(json!({ "kind": "network", "destination": destination, "ports": "8000", "until": day(2) })).await;
    admin.decide(&request, "approve", json!({})).await;
    request
}

async fn walk(ordinary: bool) {
    let pages = tempfile::tempdir().unwrap();
    std::fs::write(pages.path().join("page"), "hello\n").unwrap();
    let _world = build_world(pages.path()).await;
    let mut mounts =
        "echo nameserver 203.0.113.53 > resolver; chmod 644 resolver; mount --bind resolver /etc/resolv.conf"
            .to_owned();
    if ordinary {
        mounts += "\nmount -t tmpfs none /dev/net; mknod -m 666 /dev/net/tun c 10 200";
    }
    let (portal, admin) = Portal::with_admin(Setup { ordinary, mounts, ..Setup::default() }).await;
    let all = TARGETS.join("\n") + "\nDNS";
    until("the machine itself reaches all", async || (portal.shell(&probe(&TARGETS)) == all).then_some(())).await;
    portal.member(&admin, "member", "starter").await;
    let (api, member) = (portal.api("admin"), portal.api("member"));
    assert_eq!(reached(&member).await, [""; 0]);

    // An exception reaches a job that is running already, and its end does too.
    let watch = "echo ready; until curl -sm 1 data.test:8000/page; do sleep 0.1; done
        while curl -sm 1 data.test:8000/page > /dev/null; do sleep 0.1; done; echo closed";
    let running = member.keep_running(watch).await;
    let named = open(&member, &api, "data.test").await;
    member.prints(running, "hello").await;
    for destination in ["10.9.0.0/24", "fd09::5", "trap.test"] {
        open(&member, &api, destination).await;
    }
    assert_eq!(reached(&member).await, ["data.test:8000", "10.9.0.5:8000", "[fd09::5]:8000"]);
    assert_eq!(reached(&api).await, [""; 0], "it is the member's own");
    member.run("! nft flush ruleset && ! unshare -r nft flush ruleset && ! curl -sm 5 203.0.113.10:8001").await;
    assert_eq!(member.job(running).await["state"], "RUNNING");
    api.decide(&named, "end", json!({ "answer": "No longer needed" })).await;
    assert_eq!(member.ends_as(running, "COMPLETED").await, "ready\nhello\nclosed\n");

    admin.submit("/admin/machine", "/internet", &[]).await.ok();
    assert_eq!(reached(&api).await, [&TARGETS[..3], &["DNS"]].concat());
    admin.submit("/admin/machine", "/internet", &[]).await.ok();
    assert_eq!(reached(&api).await, [""; 0]);

    // One runs out while the portal is down.
    let mut portal = portal;
    open(&api, &api, "data.test").await;
    portal.sql("UPDATE requests SET ends_at = unixepoch() + 8 WHERE id = (SELECT max(id) FROM requests)").await;
    portal.sql("UPDATE settings SET value = '' WHERE name = 'conditions'").await;
    let job = api.keep_running(watch).await;
    api.prints(job, "hello").await;
    portal.stop(rustix::process::Signal::KILL);
    let log = portal.data().join(format!("homes/1/portal/jobs/{job}/slurm-{job}.out"));
    until("it is closed", async || std::fs::read_to_string(&log).unwrap().contains("closed").then_some(())).await;
}

pub fn a_job_reaches_exactly_what_is_open(ordinary: bool) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(walk(ordinary))).join().unwrap();
}
