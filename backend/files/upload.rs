//! Takes a user's program into their home, as a stream, and only if it could run.

use std::io::{self, ErrorKind};

use axum::body::Bytes;
use axum::extract::{FromRequest, Multipart, Request};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use frontend::Form;
use futures_util::{Stream, TryStreamExt};
use scheduler_bridge::script;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio_util::io::StreamReader;

use super::if_there;
use crate::accounts::{Actor, store};
use crate::app::App;
use crate::error::{Error, Result};
use crate::input::Check;
use crate::jobs::submission::Submission;
use crate::secret;
use crate::web::{MAX_JOB_BYTES, Member, Posted};

const MAX_FIELDS: usize = 50;

/// Each upload has a folder of its own, so none replaces a program that a waiting job will run.
pub fn path(folder: &str, name: &str) -> String {
    format!("portal/uploads/{folder}/{name}")
}

fn refuse(message: impl Into<String>) -> Error {
    Error::invalid("program", message)
}

fn too_large(app: &App) -> Error {
    Error::TooLarge(format!("An upload may be at most {} MiB.", app.config.max_upload_mb))
}

fn limit(app: &App) -> u64 {
    u64::from(app.config.max_upload_mb) << 20
}

/// Refuses before reading anything, if the client says how much is coming.
pub fn check_length(app: &App, headers: &HeaderMap, besides: usize) -> Result {
    let length = headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    if length.is_some_and(|length| length > limit(app) + besides as u64) { Err(too_large(app)) } else { Ok(()) }
}

/// Returns the file's path, relative to the home.
pub async fn receive<E>(
    app: &App,
    actor: &Actor,
    name: &str,
    content: impl Stream<Item = Result<Bytes, E>>,
) -> Result<String>
where
    E: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
    if ["", ".", ".."].contains(&name) || name.len() > 200 || name.contains(char::is_control) {
        return Err(refuse("A file's name is one line of 1 to 200 bytes. Rename it."));
    }
    let content = content.map_err(|cause| io::Error::new(ErrorKind::ConnectionAborted, cause));
    let content = std::pin::pin!(StreamReader::new(content));
    let (owner, path) =
        (store::by_id(&mut *app.db.read().await?, actor.id).await?.owner(), path(&secret::random(4)?, name));
    let stored = match app.host.create(&owner, &path).await {
        Ok(file) => copy(app, content, file.into()).await,
        Err(cause) => return Err(refuse(format!("It cannot be stored as ~/{path}: {cause}."))),
    };
    if stored.is_err() {
        app.host.remove(&owner, &path).await?;
    }
    stored.map(|()| path)
}

async fn copy(app: &App, content: impl AsyncRead + Unpin, mut file: tokio::fs::File) -> Result {
    let explain = |cause: io::Error| match cause.kind() {
        ErrorKind::ConnectionAborted => refuse("The upload broke off. Try again."),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => refuse("There is no room for it on the disk."),
        _ => cause.into(),
    };
    let (mut content, mut head) = (content.take(limit(app) + 1), Vec::new());
    (&mut content).take(script::MAX_BYTES as u64).read_to_end(&mut head).await.map_err(explain)?;
    file.write_all(&runnable(head)?).await.map_err(explain)?;
    let mut rest = tokio::io::BufReader::with_capacity(256 << 10, &mut content);
    tokio::io::copy_buf(&mut rest, &mut file).await.map_err(explain)?;
    if content.limit() == 0 {
        return Err(too_large(app));
    }
    file.sync_all().await.map_err(explain)
}

/// Judges a file by its first MiB. A script that was saved on Windows is mended, since it could not start.
fn runnable(head: Vec<u8>) -> Result<Vec<u8>> {
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head);
    match text {
        [0x7f, b'E', b'L', b'F', ..] => Ok(head),
        [b'#', b'!', ..] if !text.split(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r")) => {
            Ok(text.into())
        }
        [b'#', b'!', ..] if head.len() < script::MAX_BYTES => {
            let lines = text.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
            Ok(lines.collect::<Vec<_>>().join(&b'\n'))
        }
        [b'#', b'!', ..] => Err(refuse("This script has Windows line ends. Save it with Unix ones (LF).")),
        [] => Err(refuse("This file is empty.")),
        [b'M', b'Z', ..] => Err(refuse("This is a Windows program. Build it for Linux.")),
        _ => Err(refuse(
            "This is not a Linux program. Compile source code first; a script needs a first line like #!/bin/bash.",
        )),
    }
}

/// Notes a problem if the submission runs a program that is not in the actor's home.
pub async fn check_program(app: &App, actor: &Actor, submission: &Submission, check: &mut Check) -> Result {
    let Some(program) = submission.program.as_ref().filter(|_| check.problems.iter().all(|p| p.field != "program"))
    else {
        return Ok(());
    };
    let owner = store::by_id(&mut *app.db.read().await?, actor.id).await?.owner();
    if if_there(app.host.read(&owner, &program.path).await)?.is_none() {
        check.fail("program", format!("There is no file ~/{}. Upload the program first.", program.path));
    }
    Ok(())
}

/// Reads the job form, with or without a file. A stored file's path becomes the field `uploaded`,
/// so that a form which is refused need not send it again.
pub async fn receive_form(visit: &Member, request: Request) -> Result<Form> {
    if !request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
        return Ok(Posted::read(request, MAX_JOB_BYTES).await?.form);
    }
    check_length(&visit.app, request.headers(), MAX_JOB_BYTES)?;
    let malformed = |cause: axum::extract::multipart::MultipartError| match cause.status() {
        StatusCode::PAYLOAD_TOO_LARGE => too_large(&visit.app),
        _ => Error::invalid("", format!("The form did not arrive whole: {}", cause.body_text())),
    };
    let mut fields =
        Multipart::from_request(request, &()).await.map_err(|cause| Error::invalid("", cause.body_text()))?;
    let (mut form, mut stored, mut room) = (Form::default(), None, MAX_JOB_BYTES);
    for _ in 0..MAX_FIELDS {
        let Some(mut field) = fields.next_field().await.map_err(malformed)? else {
            visit.check_csrf(&form)?;
            stored.into_iter().for_each(|path| form.set("uploaded", path));
            return Ok(form);
        };
        match (field.name().unwrap_or_default().to_owned(), field.file_name().map(String::from)) {
            (name, None) => {
                let mut text = Vec::new();
                while let Some(chunk) = field.chunk().await.map_err(malformed)? {
                    room = room
                        .checked_sub(chunk.len())
                        .ok_or(Error::TooLarge("A script may be at most 1 MiB.".into()))?;
                    text.extend(chunk);
                }
                form.set(&name, String::from_utf8_lossy(&text));
            }
            (_, Some(file))
                if file.is_empty() || stored.is_some() || form.get("kind").is_some_and(|kind| kind != "program") => {}
            (_, Some(file)) => {
                visit.check_csrf(&form)?;
                match receive(&visit.app, &visit.actor, &file, field).await {
                    Ok(path) => stored = Some(path),
                    Err(Error::Invalid(problems)) => form.problems = problems,
                    Err(error) => return Err(error),
                }
            }
        }
    }
    Err(Error::TooLarge(format!("A form may have at most {MAX_FIELDS} fields.")))
}
