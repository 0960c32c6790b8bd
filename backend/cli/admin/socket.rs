//! How a command reaches the portal: through the running server's socket, which only those who can open the data folder
//! can reach, or under the folder's lock if it is down. Either way it is a stream of frames to the same function.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use scheduler_bridge::host::{DataDir, StartError};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::runtime::Runtime;

use super::{Command, SITE_SETTING, perform};
use crate::app::App;
use crate::clock;
use crate::db::{Db, settings};
use crate::error::{Error, Result};

const LARGEST_FRAME: u32 = 16 << 20;

/// The last frame, after an empty one: what to print, or why there is nothing.
#[derive(Serialize, Deserialize)]
struct Answer(std::result::Result<String, String>);

/// The portal's end. Each frame is its length and its bytes.
pub struct Channel(tokio::net::UnixStream);

impl Channel {
    /// An empty frame ends a series.
    pub async fn receive(&mut self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.0.read_u32().await?.min(LARGEST_FRAME) as usize];
        Ok(self.0.read_exact(&mut bytes).await.map(|_| bytes)?)
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result {
        self.0.write_u32(bytes.len() as u32).await?;
        Ok(self.0.write_all(bytes).await?)
    }

    async fn serve(mut self, db: &Db, app: Option<&App>) -> Result {
        let command = serde_json::from_slice(&self.receive().await?)?;
        let outcome = perform::perform(db, app, command, &mut self, clock::now()).await;
        self.send(&[]).await?;
        self.send(&serde_json::to_vec(&Answer(outcome.map_err(|error: Error| format!("{error:#}"))))?).await
    }
}

/// A socket's path may be only 107 bytes long, so it is reached through a handle on its folder.
fn with_socket<T>(data_dir: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(DataDir::state_in(data_dir))?;
    work(Path::new(&format!("/proc/self/fd/{}/admin.sock", folder.as_raw_fd())))
}

pub fn bind(data_dir: &Path) -> io::Result<UnixListener> {
    with_socket(data_dir, |path| {
        let _ = std::fs::remove_file(path);
        UnixListener::bind(path)
    })
}

pub async fn listen(app: App, listener: UnixListener) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            continue;
        };
        let app = app.clone();
        tokio::spawn(async move { Channel(stream).serve(&app.db, Some(&app)).await });
    }
}

/// The command's end.
pub enum Portal {
    Running(PathBuf),
    Down { runtime: Runtime, db: Arc<Db>, data_dir: Box<DataDir> },
}

fn send(stream: &mut UnixStream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&(bytes.len() as u32).to_be_bytes()).and_then(|()| stream.write_all(bytes))
}

fn receive(stream: &mut UnixStream) -> anyhow::Result<Vec<u8>> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    stream.read_exact(&mut length).context("the portal stopped before the command was done; run it again")?;
    stream.take(u32::from_be_bytes(length).into()).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Portal {
    pub fn check(path: &Path) -> anyhow::Result<()> {
        match DataDir::is_one(path) {
            Ok(true) => Ok(()),
            Ok(false) => bail!("{} holds no gpuport data; give the portal's folder with --data-dir", path.display()),
            Err(cause) => bail!("cannot open {} ({cause}); run this as the user who starts gpuport", path.display()),
        }
    }

    /// If the portal is down, this gives up root, and `site` becomes its site file's text.
    pub fn reach(path: &Path, site: Option<&str>) -> anyhow::Result<Self> {
        Self::check(path)?;
        let data_dir = match DataDir::lock(path) {
            Err(StartError::Locked(_)) => return Ok(Self::Running(path.into())),
            locked => Box::new(locked?),
        };
        data_dir.act_as_server()?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let db = runtime.block_on(async {
            let db = Db::open(&DataDir::state_in(data_dir.path())).await?;
            if let Some(site) = site {
                let mut tx = db.write().await?;
                settings::set(&mut tx, SITE_SETTING, site).await?;
                tx.commit().await?;
            }
            anyhow::Ok(Arc::new(db))
        })?;
        Ok(Self::Down { runtime, db, data_dir })
    }

    /// Where this process may keep a large file.
    pub fn scratch(&self) -> PathBuf {
        DataDir::state_in(match self {
            Self::Running(path) => path,
            Self::Down { data_dir, .. } => data_dir.path(),
        })
    }

    fn connect(&self) -> anyhow::Result<UnixStream> {
        match self {
            Self::Running(path) => with_socket(path, |path| UnixStream::connect(path)).map_err(|_| {
                anyhow!("the portal is starting, or another admin command has its data folder; try again")
            }),
            Self::Down { runtime, db, .. } => {
                let ((ours, theirs), db) = (UnixStream::pair()?, db.clone());
                theirs.set_nonblocking(true)?;
                runtime.spawn(async move { Channel(tokio::net::UnixStream::from_std(theirs)?).serve(&db, None).await });
                Ok(ours)
            }
        }
    }

    /// `input` follows the command, and a file that it makes goes to standard output. Returns what else to print.
    pub(super) fn ask(
        &self,
        command: &Command,
        input: impl IntoIterator<Item = io::Result<Vec<u8>>>,
    ) -> anyhow::Result<String> {
        let mut stream = self.connect()?;
        send(&mut stream, &serde_json::to_vec(command)?)?;
        for piece in input {
            // If the portal has stopped reading, its answer says why.
            if send(&mut stream, &piece?).is_err() {
                break;
            }
        }
        while let Some(piece) = Some(receive(&mut stream)?).filter(|piece| !piece.is_empty()) {
            match io::stdout().write_all(&piece) {
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(String::new()),
                written => written?,
            }
        }
        serde_json::from_slice::<Answer>(&receive(&mut stream)?)?.0.map_err(|cause| anyhow!(cause))
    }
}

/// Asks from another process, since a command gives up root if the portal is down.
pub(super) fn ask_apart(data_dir: &Path, words: &[&str]) -> anyhow::Result<String> {
    let mut command = std::process::Command::new("/proc/self/exe");
    let done = command.arg("admin").arg("--data-dir").arg(data_dir).args(words).output()?;
    if !done.status.success() {
        bail!("{}", String::from_utf8_lossy(&done.stderr).trim().trim_start_matches("gpuport: "));
    }
    Ok(String::from_utf8(done.stdout)?)
}
