//! A portal of a test's own, on a free loopback port.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use sqlx::ConnectOptions;
use tempfile::TempDir;

use super::smtp::Mailbox;
use super::{Api, Client, PASSWORD, Process, Smtp, until};

/// Has no account on the machine, and owns nothing there.
const ORDINARY_UID: u32 = 64_990;
pub const SERVER_SECRET: &str = "a-secret-in-the-servers-environment";

#[derive(Clone, Default)]
pub struct Setup {
    /// Start as an ordinary user even if the tests run as root.
    pub ordinary: bool,
    pub config: String,
    pub site: String,
    /// In place of `serve`.
    pub command: Vec<&'static str>,
    /// Shell commands that root runs first, in the test's folder and a mount namespace of the portal's own.
    pub mounts: String,
    /// Where the people that a test makes confirm their addresses.
    pub mailbox: Option<Mailbox>,
}

impl Setup {
    pub fn with_mail(smtp: &Smtp) -> Self {
        let config = format!("[mail]\nsmtp_url = 'smtp://127.0.0.1:{}'\n", smtp.port);
        Self { config, mailbox: smtp.is_up().then(|| smtp.mailbox.clone()), ..Self::default() }
    }

    pub fn with_site(site: &str) -> Self {
        Self { site: site.into(), ..Self::default() }
    }

    /// Puts further settings first.
    pub fn and(self, config: &str) -> Self {
        Self { config: format!("{config}\n{}", self.config), ..self }
    }
}

pub struct Portal {
    pub url: String,
    pub setup: Setup,
    server: Option<Process>,
    /// Private, like a home.
    pub folder: TempDir,
}

impl Portal {
    pub async fn start(setup: Setup) -> Self {
        let folder = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir().unwrap();
        let mut portal = Self { url: String::new(), setup, server: None, folder };
        fs::create_dir(portal.data()).unwrap();
        if portal.switches_user() {
            // The build folder may be closed to that user.
            let copied = Command::new("cp").arg(env!("CARGO_BIN_EXE_gpuport")).arg(portal.folder.path()).status();
            assert!(copied.unwrap().success());
            for path in [portal.folder.path(), &portal.data()] {
                chown(path, Some(ORDINARY_UID), Some(ORDINARY_UID)).unwrap();
            }
        }
        portal.resume().await;
        portal
    }

    /// A portal with its first admin, who is logged in.
    pub async fn with_admin(setup: Setup) -> (Self, Client) {
        let portal = Self::start(setup).await;
        let admin = portal.first_admin().await;
        (portal, admin)
    }

    pub async fn first_admin(&self) -> Client {
        let admin = self.visitor();
        let fields =
            [("name", "Test admin"), ("username", "admin"), ("email", "admin@example.org"), ("password", PASSWORD)];
        admin.submit(&self.setup_link(), "/setup", &fields).await.ok();
        self.confirm("admin").await;
        admin
    }

    /// Follows the link in the user's confirmation mail, if mail is on.
    pub async fn confirm(&self, username: &str) {
        if let Some(mailbox) = &self.setup.mailbox {
            let link = mailbox.mail(&format!("{username}@example.org"), "Confirm").await.link(&self.url);
            self.visitor().submit(&link, "/confirm", &[]).await.ok();
        }
    }

    /// Waits until all mail that is due has been written and sent, so that a test can tell what was not.
    pub async fn mail_settles(&self, admin: &Client) {
        tokio::time::sleep(std::time::Duration::from_millis(2200)).await;
        until("the outbox is empty", async || {
            admin.get("/admin/mail").await.text().contains("No mail waits").then_some(())
        })
        .await;
    }

    fn switches_user(&self) -> bool {
        self.setup.ordinary && geteuid().is_root()
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// `gpuport`, as the user who starts this portal.
    pub fn program(&self) -> Command {
        let copy = self.folder.path().join("gpuport");
        let program = if self.switches_user() { copy.as_path() } else { Path::new(env!("CARGO_BIN_EXE_gpuport")) };
        let mut command = Command::new(if self.setup.mounts.is_empty() { program } else { Path::new("unshare") });
        if !self.setup.mounts.is_empty() {
            command.args(["--mount", "sh", "-ec", &format!("{}\nexec \"$@\"", self.setup.mounts), "sh"]);
            let id = ORDINARY_UID.to_string();
            let switch = ["setpriv", "--reuid", &id, "--regid", &id, "--clear-groups"];
            command.args(switch.into_iter().filter(|_| self.switches_user())).arg(program);
        } else if self.switches_user() {
            command.uid(ORDINARY_UID).gid(ORDINARY_UID);
        }
        command.current_dir(self.folder.path()).env("SERVER_SECRET", SERVER_SECRET).stdin(Stdio::null());
        command
    }

    /// Starts the server on the data that is there.
    pub async fn resume(&mut self) {
        fs::write(self.data().join("gpuport.toml"), &self.setup.config).unwrap();
        fs::write(self.folder.path().join("site.toml"), &self.setup.site).unwrap();
        let output = File::create(self.folder.path().join("output")).unwrap();
        let mut command = self.program();
        command.args(if self.setup.command.is_empty() {
            &["serve", "--site", "site.toml"][..]
        } else {
            &self.setup.command
        });
        command
            .args(["--data-dir", "data", "--listen", "127.0.0.1:0"])
            .stdout(output.try_clone().unwrap())
            .stderr(output);
        self.server = Some(Process(command.spawn().unwrap()));
        self.url = until("the portal is ready", async || {
            assert!(self.server.as_mut()?.0.try_wait().unwrap().is_none(), "the portal ended:\n{}", self.output());
            let line = self.output().split_once("gpuport is ready at ")?.1.split_once('\n')?.0.to_owned();
            Some(
                line.split_once("listening on ")
                    .map_or(line.clone(), |(_, at)| format!("http://{}", at.trim_end_matches(')'))),
            )
        })
        .await;
    }

    pub fn pid(&self) -> i32 {
        self.server.as_ref().unwrap().0.id().cast_signed()
    }

    pub fn stop(&mut self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid()).unwrap(), signal).unwrap();
        self.server.take().unwrap().0.wait().unwrap();
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.folder.path().join("output")).unwrap()
    }

    pub fn setup_link(&self) -> String {
        self.output().split_whitespace().find_map(|word| Some(&word[word.find("/setup?token=")?..])).unwrap().into()
    }

    pub fn admin_command(&self, arguments: &[&str]) -> Output {
        self.program().args(["admin", "--data-dir", "data"]).args(arguments).output().unwrap()
    }

    /// Runs a command as root, where the mounts are as the portal has them.
    pub fn shell(&self, command: &str) -> String {
        super::output_of("nsenter", &["--mount", "--target", &self.pid().to_string(), "sh", "-ec", command])
    }

    /// What an admin command prints, which must succeed.
    pub fn admin_says(&self, arguments: &[&str]) -> String {
        let output = self.admin_command(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    #[track_caller]
    pub fn admin_refuses(&self, arguments: &[&str], cause: &str) {
        let output = self.admin_command(arguments);
        assert_eq!(output.status.code(), Some(1), "{}", String::from_utf8_lossy(&output.stdout));
        super::assert_has(&String::from_utf8_lossy(&output.stderr), cause);
    }

    pub fn visitor(&self) -> Client {
        Client::new(&self.url)
    }

    pub async fn logged_in(&self, username: &str) -> Client {
        let client = self.visitor();
        client.log_in(username, PASSWORD).await.ok();
        client
    }

    pub fn api(&self, username: &str) -> Api {
        Api::new(&self.url, self.admin_says(&["token", username]))
    }

    /// Registers and is approved. The project `-` is none.
    pub async fn member(&self, admin: &Client, username: &str, project: &str) -> Client {
        self.visitor().register(username, &format!("{username}@example.org")).await.ok();
        self.confirm(username).await;
        admin.submit("/admin?kind=account", "/approve", &[("project", project)]).await.ok();
        self.logged_in(username).await
    }

    /// For what only the passing of time could otherwise bring about.
    pub async fn sql(&self, sql: &'static str) {
        let options = sqlx::sqlite::SqliteConnectOptions::new().filename(self.data().join("state/gpuport.db"));
        let mut connection = options.connect().await.unwrap();
        sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
        sqlx::Connection::close(connection).await.unwrap();
    }
}

impl Drop for Portal {
    /// Jobs outlive a portal, so each is told to end.
    fn drop(&mut self) {
        self.server.take();
        for entry in fs::read_dir(self.data().join("spool")).into_iter().flatten().flatten() {
            if entry.path().extension().is_some_and(|kind| kind == "control") {
                let _ = File::options()
                    .read(true)
                    .write(true)
                    .open(entry.path())
                    .map(|pipe| rustix::io::write(pipe, b"\n{\"cancel\":true}\n"));
            }
        }
        if std::thread::panicking() {
            let output = self.output();
            let lines = Vec::from_iter(output.lines().filter(|line| !line.contains(r#""level":"INFO""#)));
            eprintln!("The portal printed, besides its routine log:\n{}", lines.join("\n"));
        }
    }
}
