pub mod api;
pub mod chromium;
pub mod client;
pub mod portal;
pub mod providers;
pub mod shell;
pub mod slurm;
pub mod smtp;

use std::time::{Duration, Instant};

pub use api::Api;
pub use client::Client;
pub use portal::{Portal, Setup};
use rustix::process::{Pid, Signal, kill_process};
pub use shell::Shell;
pub use slurm::Cluster;
pub use smtp::Smtp;

/// Where `scripts/test` installs JupyterLab, submitit and schemathesis, since jobs can see it.
pub const PYTHON: &str = "/opt/gpuport-tests-python";
pub const PASSWORD: &str = "Velvet-otter-compass-7";

/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// One that follows no redirect, and trusts no certificate. It keeps no connection: while a test blocks on a program,
/// its client would miss that the portal has closed an idle one.
pub fn http() -> reqwest::ClientBuilder {
    ::client::prepare_tls();
    reqwest::Client::builder()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .pool_max_idle_per_host(0)
}

/// Asks until there is an answer.
pub async fn until<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// The day that is `days` from today, as a date field takes it.
#[expect(clippy::disallowed_methods)]
pub fn day(days: i64) -> String {
    (chrono::Utc::now().date_naive() + chrono::TimeDelta::days(days)).to_string()
}

#[expect(clippy::disallowed_methods)]
pub fn now() -> i64 {
    chrono::Utc::now().timestamp()
}

/// A time of the API's, in Unix seconds.
#[track_caller]
pub fn time(value: &serde_json::Value) -> i64 {
    chrono::DateTime::parse_from_rfc3339(value.as_str().unwrap()).unwrap().timestamp()
}

/// What a program prints, which must succeed.
#[track_caller]
pub fn output_of(program: &str, arguments: &[&str]) -> String {
    let output = std::process::Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A length for `sleep` that no other process has, by which a job's processes can be found.
pub fn marker() -> String {
    format!("600.{}", fastrand::u64(1 << 40..))
}

/// The ids of the processes on this machine that run `sleep MARKER`.
pub fn sleepers(marker: &str) -> Vec<i32> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let sleeps = |process: &std::fs::DirEntry| {
        std::fs::read(process.path().join("cmdline")).is_ok_and(|line| line == format!("sleep\0{marker}\0").as_bytes())
    };
    processes.filter(sleeps).filter_map(|process| process.file_name().to_str()?.parse().ok()).collect()
}

/// One line of `/proc/PID/status`, as words.
pub fn status_of(pid: i32, name: &str) -> Vec<String> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    line.split_whitespace().map(String::from).collect()
}

/// Above a job's script stand the sandbox's first process, bubblewrap, and the supervisor.
pub fn kill_supervisor(script: i32) {
    let supervisor = (0..3).fold(script, |pid, _| status_of(pid, "PPid")[0].parse().unwrap());
    assert_eq!(status_of(supervisor, "Name"), ["gpuport-job"]);
    kill_process(Pid::from_raw(supervisor).unwrap(), Signal::KILL).unwrap();
}

/// The address of a way to `url` on which every connection breaks after `bytes` in one direction.
pub fn flaky(url: &str, bytes: u64) -> String {
    use std::net::{Shutdown, TcpListener, TcpStream};
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), url.trim_start_matches("http://").to_owned());
    let address = format!("http://{}", listener.local_addr().unwrap());
    let carry = move |from: &TcpStream, to: &TcpStream| {
        let (from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        std::thread::spawn(move || {
            let _ = std::io::copy(&mut std::io::Read::take(&from, bytes), &mut to);
            let _ = [from, to].map(|end| end.shutdown(Shutdown::Both));
        });
    };
    std::thread::spawn(move || {
        for (near, far) in
            listener.incoming().flatten().filter_map(|near| Some((near, TcpStream::connect(&target).ok()?)))
        {
            carry(&near, &far);
            carry(&far, &near);
        }
    });
    address
}

/// Ends a process that a test started, even if the test fails.
pub struct Process(pub std::process::Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected “{part}” in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "did not expect “{part}” in:\n{text}");
}
