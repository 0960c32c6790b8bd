//! A real Slurm of a test's own, with Unix accounts that only it and its portal see.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, Client, Portal, Setup, output_of, until};

const CONTROL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/slurm/test-cluster");
/// The portal runs as the first. The next two are in the account `lab`.
const USERS: [&str; 4] = ["gpuport", "unix1", "unix2", "unix3"];
pub const OPERATOR_UID: u32 = 5100;
const QUICK: &str = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=2";

pub struct Cluster(TempDir);

impl Cluster {
    /// `conf` is for slurm.conf.
    pub fn start(conf: &str) -> Self {
        let this = Self(tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir().unwrap());
        let [mut users, mut groups] = ["/etc/passwd", "/etc/group"].map(|file| {
            let lines = fs::read_to_string(file).unwrap();
            lines
                .lines()
                .filter(|line| !line.starts_with("gpuport:"))
                .map(|line| format!("{line}\n"))
                .collect::<String>()
        });
        for (id, name) in (OPERATOR_UID..).zip(USERS) {
            fs::create_dir(this.path(name)).unwrap();
            chown(this.path(name), Some(id), Some(id)).unwrap();
            users += &format!("{name}:*:{id}:{id}::{}:/bin/bash\n", this.path(name).display());
            groups += &format!("{name}:x:{id}:\n");
        }
        for (name, text) in [("passwd", users), ("group", groups), ("calls", String::new())] {
            this.write(name, &text, 0o666);
        }
        // The portal's calls pass through these, which count them and inject faults.
        for command in ["sbatch", "srun", "squeue", "sacct", "sinfo", "scontrol", "scancel", "sacctmgr", "sshare"] {
            let (real, here) = (output_of("which", &[command]), this.0.path().display());
            let script = format!(
                "#!/bin/bash\necho {command} >> {here}/calls\nreal={real}\n. {here}/{command}.fault\nexec $real \"$@\""
            );
            this.write(&format!("bin/{command}"), &script, 0o755);
            this.fault(command, "");
        }
        this.root(&format!(
            "TC_USERS='unix1 unix2' TC_ENFORCE=limits,safe,qos TC_CONF='{QUICK}\n{conf}' {CONTROL} up slurm"
        ));
        this.root("sacctmgr -i add user gpuport account=root adminlevel=operator");
        this
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str, mode: u32) {
        let (new, path) = (self.path("new"), self.path(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&new, text).unwrap();
        fs::set_permissions(&new, fs::Permissions::from_mode(mode)).unwrap();
        fs::rename(new, path).unwrap();
    }

    /// Shell commands that come before each of the portal's calls. `$real` is the command itself.
    pub fn fault(&self, command: &str, script: &str) {
        self.write(&format!("{command}.fault"), script, 0o644);
    }

    /// How often the portal has called it.
    pub fn calls(&self, command: &str) -> usize {
        fs::read_to_string(self.path("calls")).unwrap().lines().filter(|line| *line == command).count()
    }

    fn entry(&self) -> String {
        let here = self.0.path().display();
        format!(
            "mount --bind {here}/passwd /etc/passwd; mount --bind {here}/group /etc/group; export SLURM_CONF={here}/slurm/etc/slurm.conf"
        )
    }

    /// What shell commands print, which must succeed.
    #[track_caller]
    pub fn root(&self, commands: &str) -> String {
        let script = format!("{}; cd {}; {commands}", self.entry(), self.0.path().display());
        output_of("unshare", &["--mount", "bash", "-ec", &script])
    }

    /// As if they had come in over SSH.
    #[track_caller]
    pub fn ssh(&self, user: &str, commands: &str) -> String {
        self.root(&format!("cd {user}; runuser -u {user} -- bash -ec {}", shlex::try_quote(commands).unwrap()))
    }

    #[track_caller]
    pub fn sbatch(&self, user: &str, arguments: &str) -> i64 {
        self.ssh(user, &format!("sbatch --parsable {arguments}")).parse().unwrap()
    }

    /// `halt` or `resume`, for slurmctld.
    pub fn control(&self, verb: &str) {
        self.root(&format!("{CONTROL} {verb} slurm"));
    }

    /// Waits until the commands print this.
    pub async fn shows(&self, commands: &str, text: &str) {
        until(&format!("`{commands}` prints “{text}”"), async || (self.root(commands) == text).then_some(())).await;
    }

    /// Spares a job that was requeued the two minutes that Slurm would have it wait.
    pub async fn hurry(&self, job: impl std::fmt::Display) {
        self.shows(&format!("squeue -h -o %T -j {job}"), "PENDING").await;
        // Its new credential must be younger than the revocation of its last.
        self.root(&format!("sleep 2; scontrol update JobId={job} StartTime=now"));
    }

    /// `prices` is the `[gpus]` part of the site file.
    pub fn setup(&self, setup: Setup, prices: &str) -> Setup {
        let site = include_str!("../sites/test-cluster.toml").replace("[gpus.a100]\n[gpus.a800]\n[gpus.a2]", prices);
        Setup {
            site: format!("scheduler = 'slurm'\nslurm = {{ poll_seconds = 1, timeout_seconds = 15 }}\n{site}"),
            mounts: format!("{}; PATH={}:$PATH", self.entry(), self.path("bin").display()),
            ..setup
        }
    }

    /// A portal that keeps Slurm in step, and whose admin is unix1.
    pub async fn portal(&self, setup: Setup) -> (Portal, Client, Api) {
        let (portal, admin) = Portal::with_admin(setup).await;
        let api = portal.api("admin");
        link(&api, "unix1 admin").await;
        manage(&api).await;
        (portal, admin, api)
    }
}

pub async fn link(api: &Api, list: &str) -> Value {
    let rows = api.decide("/slurm", "links", json!({ "list": list, "apply": true })).await;
    assert!(rows.as_array().unwrap().iter().all(|row| row["problem"].is_null()), "{rows}");
    rows
}

/// Turns the reconciler on, as soon as its plan stands still.
pub async fn manage(api: &Api) {
    until("the reconciler is on", async || {
        let seen = json!({ "managing": true, "plan_version": api.get("/slurm").await["plan_version"] });
        (api.post("/slurm/manage", seen).await.0 == 200).then_some(())
    })
    .await;
}

/// Waits until the portal knows the job with this id of Slurm's, in this state.
pub async fn seen(api: &Api, id: i64, state: &str) -> Value {
    until(&format!("Slurm's job {id} is {state}"), async || {
        Some(api.send(api.request(reqwest::Method::GET, &format!("/jobs/{id}"))).await.1)
            .filter(|job| job["state"] == state)
    })
    .await
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let script = format!("{}; {CONTROL} down {}", self.entry(), self.path("slurm").display());
        let _ = std::process::Command::new("unshare").args(["--mount", "bash", "-c", &script]).status();
    }
}
