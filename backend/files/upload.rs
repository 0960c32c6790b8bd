//! Takes the file of a job's form into its owner's home, as a stream. A program is taken only if it could run.

use std::io::{self, ErrorKind};

use axum::body::Bytes;
use axum::extract::{FromRequest, Multipart, Request};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use frontend::Form;
use futures_util::{Stream, TryStreamExt};
use scheduler_bridge::host::Spot;
use scheduler_bridge::problem::Problem;
use scheduler_bridge::script;
use scheduler_bridge::site::Kind;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, Take};
use tokio_util::io::StreamReader;

use super::room::Room;
use crate::accounts::Actor;
use crate::app::App;
use crate::error::{Error, Result};
use crate::jobs::runnable::missing_interpreter;
use crate::secret;
use crate::web::{MAX_JOB_BYTES, Member, Posted};

const MAX_FIELDS: usize = 500;

fn refuse(message: impl Into<String>) -> Error {
    Error::invalid("", message)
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
    kind: Kind,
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
    // Each upload has a folder of its own, so none replaces a file that a waiting job will use.
    let spot = Spot::in_home(&actor.owner(), &format!("portal/uploads/{}/{name}", secret::random(4)?));
    let room = Room::of(app, &spot).await?;
    let most = room.left().min(limit(app));
    let mut content = content.take(most + 1);
    let file = app
        .host
        .create(&spot)
        .await
        .map_err(|cause| refuse(format!("It cannot be stored as ~/{}: {cause}.", spot.path)))?;
    let stored = match copy(kind, &mut content, file.into()).await {
        Ok(()) if content.limit() == 0 && most == limit(app) => Err(too_large(app)),
        Ok(()) if content.limit() == 0 || !room.take(most + 1 - content.limit()) => Err(room.refusal().await),
        other => other,
    };
    if stored.is_err() {
        app.host.discard(&spot).await?;
    }
    stored.map(|()| spot.path)
}

async fn copy(kind: Kind, mut content: &mut Take<impl AsyncRead + Unpin>, mut file: tokio::fs::File) -> Result {
    let explain = |cause: io::Error| match cause.kind() {
        ErrorKind::ConnectionAborted => refuse("The upload broke off. Try again."),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => refuse("There is no room for it on the disk."),
        _ => cause.into(),
    };
    let mut head = Vec::new();
    (&mut content).take(script::MAX_BYTES as u64).read_to_end(&mut head).await.map_err(explain)?;
    file.write_all(&if kind == Kind::Program && content.limit() > 0 { runnable(head)? } else { head })
        .await
        .map_err(explain)?;
    let mut rest = tokio::io::BufReader::with_capacity(256 << 10, &mut content);
    tokio::io::copy_buf(&mut rest, &mut file).await.map_err(explain)?;
    file.sync_all().await.map_err(explain)
}

/// Judges a file by its first MiB. A script that was saved on Windows is mended, since it could not start.
fn runnable(head: Vec<u8>) -> Result<Vec<u8>> {
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head);
    if let Some(program) =
        missing_interpreter(String::from_utf8_lossy(&text[..text.len().min(256)]).lines().next().unwrap_or_default())
    {
        return Err(refuse(format!("This script's first line names {program}, which this machine does not have.")));
    }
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

/// Reads the job form, with or without files. The path of a file sent as `upload:FIELD` becomes that field's value,
/// so that a form which is refused need not send it again. A script file becomes the field `script_file`.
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
    let (mut form, mut stored, mut room) = (Form::default(), Vec::<(String, String)>::new(), MAX_JOB_BYTES);
    for _ in 0..MAX_FIELDS {
        let Some(mut field) = fields.next_field().await.map_err(malformed)? else {
            visit.check_csrf(&form)?;
            stored.into_iter().for_each(|(name, path)| form.set(&name, path));
            return Ok(form);
        };
        let name = field.name().unwrap_or_default().to_owned();
        let key = name.strip_prefix("upload:").unwrap_or_default();
        let wanted = visit
            .app
            .machine
            .site
            .presets()
            .find_map(|preset| Some((preset, preset.fields.iter().find(|field| preset.key(field) == key)?)));
        match (wanted, field.file_name().map(String::from)) {
            (_, Some(file)) if file.is_empty() => {}
            (Some((preset, _)), Some(_)) if form.get("preset").is_some_and(|chosen| chosen != preset.id) => {}
            (Some((_, wanted)), Some(file)) => {
                visit.check_csrf(&form)?;
                match receive(&visit.app, &visit.actor, &file, wanted.kind, field).await {
                    Ok(path) => stored.push((key.into(), path)),
                    Err(error @ (Error::Invalid(_) | Error::TooLarge(_))) => {
                        form.problems.push(Problem::new(key, error.to_string()))
                    }
                    Err(error) => return Err(error),
                }
            }
            (_, file) => {
                // Of a script file, one byte too many is enough for its own rule to refuse it.
                let (mut text, most) = (Vec::new(), if file.is_some() { script::MAX_BYTES } else { usize::MAX });
                while text.len() <= most
                    && let Some(chunk) = field.chunk().await.map_err(malformed)?
                {
                    room = room
                        .checked_sub(chunk.len())
                        .ok_or(Error::TooLarge("A script may be at most 1 MiB.".into()))?;
                    text.extend(chunk);
                }
                form.set(&name, String::from_utf8_lossy(&text));
            }
        }
    }
    Err(Error::TooLarge(format!("A form may have at most {MAX_FIELDS} fields.")))
}
