//! Gives a sandbox the network that its job may have, and no more.
//!
//! slirp4netns turns the sandbox's packets into connections made as the job's owner. A firewall inside the sandbox's
//! network namespace, where the job has no rights, decides which packets get that far. A host that an exception names
//! is looked up here and written into the job's `/etc/hosts`, so that the job needs no name server.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::net::{IpAddr, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::thread::move_into_link_name_space;

use super::process::Sandbox;
use crate::embedded::sandbox::{NAME_SERVER, SYSTEM_PATH};
use crate::host::Identity;
use crate::network::{Access, INNER, Index, Permit, is_own, range};

/// The ranges that slirp4netns has for itself, in which some addresses stand for the machine's loopback.
const LINK: [&str; 2] = ["198.18.0.0/24", "fd00::/64"];
/// Closed to jobs that may reach the internet, besides the private ranges and the machine's own addresses.
const UNUSUAL: [&str; 6] = ["0.0.0.0/8", "127.0.0.0/8", "198.18.0.0/15", "224.0.0.0/3", "::/3", "e000::/3"];
/// How often names are looked up again.
const REFRESH: Duration = Duration::from_secs(60);
/// A name's earlier addresses stay open, so that a download survives a change. This many are kept.
const MAX_ADDRESSES: usize = 64;

/// The job's `/etc/hosts`.
pub struct Hosts {
    pub file: File,
    pub node: String,
}

impl Hosts {
    pub fn write(&self, names: &[(IpAddr, &str)]) -> io::Result<()> {
        let named: String = names.iter().map(|(address, name)| format!("{address} {name}\n")).collect();
        let text = format!("127.0.0.1 localhost {}\n::1 localhost\n{named}", self.node);
        self.file.write_all_at(text.as_bytes(), 0)?;
        if self.file.metadata()?.len() > text.len() as u64 { self.file.set_len(text.len() as u64) } else { Ok(()) }
    }
}

/// Costs nothing until the job may reach something.
pub struct Gateway<'a> {
    hosts: Option<Hosts>,
    identity: &'a Identity,
    access: Access,
    /// To the thread that keeps it, and how each of its turns went.
    keeper: Option<(Sender<Access>, Receiver<io::Result<()>>)>,
}

impl<'a> Gateway<'a> {
    pub fn new(hosts: Hosts, identity: &'a Identity) -> Self {
        Self { hosts: Some(hosts), identity, access: Access::default(), keeper: None }
    }

    /// Takes effect a moment later. The sandbox must be built.
    pub fn allow(&mut self, sandbox: &Sandbox, access: &Access) {
        if self.access == *access {
            return;
        }
        self.access = access.clone();
        if let Some(hosts) = self.hosts.take() {
            let ((orders, given), (report, reports)) = (channel(), std::sync::mpsc::sync_channel(1));
            let (namespace, identity) = (sandbox.network_namespace(), self.identity.clone());
            std::thread::spawn(move || match namespace.and_then(|namespace| Keeper::new(namespace, identity, hosts)) {
                Ok(keeper) => keeper.run(&given, |outcome| drop(report.try_send(outcome))),
                Err(cause) => drop(report.send(Err(cause))),
            });
            self.keeper = Some((orders, reports));
        }
        self.keeper.iter().for_each(|(orders, _)| drop(orders.send(access.clone())));
    }

    pub fn wait_until_open(&self) -> io::Result<()> {
        let first = self.keeper.iter().try_for_each(|(_, reports)| reports.recv().map_err(io::Error::other)?);
        first.map_err(|cause| io::Error::other(format!("its network could not be set up ({cause})")))
    }
}

struct Keeper {
    /// The sandbox's network namespace comes after the user namespace that owns it.
    namespaces: [OwnedFd; 2],
    identity: Identity,
    hosts: Hosts,
    /// Each name's addresses, the latest first.
    addresses: BTreeMap<String, Vec<IpAddr>>,
    /// slirp4netns, which ends when the pipe is closed.
    link: Option<(Child, PipeWriter)>,
}

fn unix_now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs().cast_signed())
}

fn own_addresses() -> io::Result<BTreeSet<IpAddr>> {
    let address = |socket: nix::sys::socket::SockaddrStorage| {
        socket.as_sockaddr_in().map(|v4| v4.ip().into()).or(socket.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    Ok(nix::ifaddrs::getifaddrs()?.filter_map(|interface| address(interface.address?)).collect())
}

fn on_loopback(access: &Access) -> Option<&Index> {
    access.index.as_ref().filter(|index| index.host == Index::LOOPBACK)
}

fn towards(range: &IpNet) -> String {
    format!("{} daddr {range}", if range.addr().is_ipv4() { "ip" } else { "ip6" })
}

impl Keeper {
    #[expect(unsafe_code)]
    fn new(network: File, identity: Identity, hosts: Hosts) -> io::Result<Self> {
        // SAFETY: this request takes no argument, and returns a new descriptor that nothing else owns.
        let user = unsafe {
            OwnedFd::from_raw_fd(nix::errno::Errno::result(libc::ioctl(network.as_raw_fd(), libc::NS_GET_USERNS))?)
        };
        Ok(Self { namespaces: [user, network.into()], identity, hosts, addresses: BTreeMap::new(), link: None })
    }

    fn run(mut self, orders: &Receiver<Access>, report: impl Fn(io::Result<()>)) {
        let Ok(mut access) = orders.recv() else { return };
        loop {
            access.permits.retain(|permit| permit.until > unix_now());
            let outcome = self.apply(&access);
            // Rules that could not be changed may allow too much.
            if let Some((mut link, _)) = self.link.take_if(|_| outcome.is_err()) {
                let _ = link.kill().and(link.wait());
            }
            report(outcome);
            let ends = access
                .permits
                .iter()
                .map(|permit| Duration::from_secs((permit.until - unix_now()).max(0).unsigned_abs()));
            match orders.recv_timeout(ends.fold(REFRESH, Duration::min)) {
                Ok(new) => access = new,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn apply(&mut self, access: &Access) -> io::Result<()> {
        let own = own_addresses()?;
        let names =
            access.permits.iter().map(|permit| &permit.opening.destination).filter(|name| range(name).is_none());
        let names: BTreeSet<_> = names.collect();
        self.addresses.retain(|name, _| names.contains(name));
        // What has ended is closed before any look-up, which may be slow.
        if self.link.is_some() && !names.is_empty() {
            self.load(&self.rules(access, &own))?;
        }
        for name in names {
            // Whoever answers for a name must not be able to point it at this machine, or at a cloud's metadata.
            let link_local = |address: &IpAddr| match address {
                IpAddr::V4(v4) => v4.is_link_local(),
                IpAddr::V6(v6) => v6.is_unicast_link_local(),
            };
            let found =
                (name.as_str(), 0).to_socket_addrs().into_iter().flatten().map(|found| found.ip().to_canonical());
            let found = found.filter(|address| !is_own(*address) && !own.contains(address) && !link_local(address));
            let (known, mut seen) = (self.addresses.entry(name.clone()).or_default(), BTreeSet::new());
            *known = found
                .chain(known.iter().copied())
                .filter(|address| seen.insert(*address))
                .take(MAX_ADDRESSES)
                .collect();
        }
        self.load(&self.rules(access, &own))?;
        let named =
            self.addresses.iter().flat_map(|(name, all)| all.iter().map(move |address| (*address, name.as_str())));
        self.hosts.write(&named.collect::<Vec<_>>())?;
        if self.link.as_mut().is_none_or(|(link, _)| !matches!(link.try_wait(), Ok(None))) {
            self.link = Some(self.connect(on_loopback(access).is_some())?);
        }
        Ok(())
    }

    /// They keep no state, so a connection ends with the rule that allowed it.
    fn rules(&self, access: &Access, own: &BTreeSet<IpAddr>) -> String {
        let refuse = |range: IpNet| format!("{} reject", towards(&range));
        let mut rules = vec![
            "oifname lo accept".into(),
            "icmpv6 type { nd-router-solicit, nd-neighbor-solicit, nd-neighbor-advert } accept".into(),
        ];
        rules.extend(
            access.internet.then(|| format!("ip daddr {NAME_SERVER} meta l4proto {{ tcp, udp }} th dport 53 accept")),
        );
        rules.extend(
            on_loopback(access).map(|Index { host, port, .. }| format!("ip daddr {host} tcp dport {port} accept")),
        );
        rules.extend(LINK.into_iter().filter_map(range).map(refuse));
        for Permit { opening, .. } in &access.permits {
            let named =
                self.addresses.get(&opening.destination).into_iter().flatten().map(|address| IpNet::from(*address));
            let (protocol, ports) = (opening.protocol.name(), opening.port_list());
            let ranges = range(&opening.destination).into_iter().chain(named);
            rules.extend(ranges.map(|range| format!("{} {protocol} dport {{ {ports} }} accept", towards(&range))));
        }
        rules.extend(
            INNER.into_iter().chain(UNUSUAL).filter_map(range).chain(own.iter().map(|own| (*own).into())).map(refuse),
        );
        rules.push(if access.internet { "accept" } else { "reject" }.into());
        let chain = "type filter hook output priority 0; policy drop;";
        format!("flush ruleset\ntable inet gpuport {{ chain out {{ {chain}\n{}\n}}\n}}\n", rules.join("\n"))
    }

    #[expect(unsafe_code)]
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        // SAFETY: the switch makes plain system calls, and neither allocates nor locks.
        unsafe { command.env_clear().env("PATH", SYSTEM_PATH).current_dir("/").pre_exec(self.identity.switch()) };
        command
    }

    fn namespaces(&self) -> io::Result<[OwnedFd; 2]> {
        Ok([self.namespaces[0].try_clone()?, self.namespaces[1].try_clone()?])
    }

    #[expect(unsafe_code)]
    fn load(&self, rules: &str) -> io::Result<()> {
        let (mut nft, namespaces) = (self.command("nft"), self.namespaces()?);
        // If either fails, nft does not run, so the machine's own rules are never touched.
        let enter = move || {
            namespaces.iter().try_for_each(|each| move_into_link_name_space(each.as_fd(), None))?;
            // Probing for a duplicate address would leave the job without IPv6 for its first seconds.
            let setting = File::options().write(true).open("/proc/sys/net/ipv6/conf/default/accept_dad");
            let _ = setting.and_then(|mut file| file.write_all(b"0"));
            Ok(())
        };
        // SAFETY: the closure makes plain system calls, and neither allocates nor locks.
        let nft = unsafe { nft.pre_exec(enter) }.args(["-f", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut nft = nft.map_err(|cause| io::Error::other(format!("cannot run nft: {cause}")))?;
        let written = nft.stdin.take().map_or(Ok(()), |mut input| input.write_all(rules.as_bytes()));
        let said = nft.wait_with_output()?;
        if said.status.success() {
            written
        } else {
            Err(io::Error::other(format!("nft: {}", String::from_utf8_lossy(&said.stderr).trim())))
        }
    }

    #[expect(unsafe_code)]
    fn connect(&self, with_loopback: bool) -> io::Result<(Child, PipeWriter)> {
        let ((mut ready, tell), (watched, leash), [user, network]) = (io::pipe()?, io::pipe()?, self.namespaces()?);
        let mut slirp = self.command("slirp4netns");
        slirp
            .args((!with_loopback).then_some("--disable-host-loopback"))
            .args(["--configure", "--mtu=65520", "--enable-ipv6", "--enable-seccomp", "--netns-type=path"])
            .args([
                format!("--cidr={}", LINK[0]),
                format!("--ready-fd={}", tell.as_raw_fd()),
                format!("--exit-fd={}", watched.as_raw_fd()),
                format!("--userns-path=/proc/self/fd/{}", user.as_raw_fd()),
                format!("/proc/self/fd/{}", network.as_raw_fd()),
                "tap0".into(),
            ]);
        let files = [tell.into(), watched.into(), user, network];
        // SAFETY: the closure makes plain system calls, and neither allocates nor locks.
        unsafe { slirp.pre_exec(move || Ok(files.iter().try_for_each(|file| fcntl_setfd(file, FdFlags::empty()))?)) };
        let mut link = slirp.spawn().map_err(|cause| io::Error::other(format!("cannot run slirp4netns: {cause}")))?;
        drop(slirp);
        if ready.read(&mut [0])? == 0 {
            return Err(io::Error::other(format!(
                "slirp4netns failed with {}; it needs /dev/net/tun open to all",
                link.wait()?
            )));
        }
        Ok((link, leash))
    }
}
