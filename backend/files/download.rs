//! Sends a file or a folder in constant memory, and always as an attachment: nothing of a user's runs on the portal's origin.

use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

use axum::body::Body;
use axum::http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_SECURITY_POLICY, ETAG, IF_RANGE, RANGE,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use scheduler_bridge::host::ItemKind;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use super::explain;
use super::places::Located;
use crate::accounts::Actor;
use crate::app::App;
use crate::error::Error;
use crate::web::{self, Reply};

const BYTES: &str = "application/octet-stream";
const BUFFER_BYTES: usize = 256 << 10;
/// For one user. Each takes a process.
const FOLDERS_AT_ONCE: usize = 8;
const CANNOT: &str = "It cannot be read";

/// Changes whenever the file does.
pub fn version(status: &std::fs::Metadata) -> String {
    format!("{:x}-{:x}.{:x}", status.len(), status.mtime(), status.mtime_nsec())
}

/// It heeds one range of bytes.
pub fn file(mut file: std::fs::File, path: &str, headers: &HeaderMap) -> Reply {
    let (status, name) = (file.metadata()?, path.rsplit('/').next().unwrap_or_default());
    let (size, tag) = (status.len(), format!("\"{}\"", version(&status)));
    let range = headers.get(RANGE).filter(|_| headers.get(IF_RANGE).is_none_or(|seen| *seen == tag));
    let range = range.and_then(|range| http_range_header::parse_range_header(range.to_str().ok()?).ok());
    let (start, length, partial) = match range.filter(|range| range.len() == 1).map(|range| range.validate(size)) {
        None => (0, size, None),
        Some(Ok(one)) if *one[0].start() < size => {
            let (start, end) = (*one[0].start(), *one[0].end());
            (start, end + 1 - start, Some([(CONTENT_RANGE, format!("bytes {start}-{end}/{size}"))]))
        }
        Some(_) => {
            let (whole, why) = ([(CONTENT_RANGE, format!("bytes */{size}"))], format!("The file has {size} bytes."));
            return Ok((StatusCode::RANGE_NOT_SATISFIABLE, whole, why).into_response());
        }
    };
    file.seek(SeekFrom::Start(start))?;
    let content = ReaderStream::with_capacity(tokio::fs::File::from_std(file).take(length), BUFFER_BYTES);
    let reply =
        web::attachment(name, frontend::pages::file::image_type(name).unwrap_or(BYTES), Body::from_stream(content))?;
    let about = [
        (CONTENT_LENGTH, length.to_string()),
        (ETAG, tag),
        (ACCEPT_RANGES, "bytes".into()),
        (CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'; sandbox".into()),
    ];
    let status = if partial.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    Ok((status, partial, about, reply).into_response())
}

/// A folder comes as a tar archive. If that fails halfway, the connection breaks.
pub async fn any(app: &App, actor: &Actor, path: &str, headers: &HeaderMap) -> Reply {
    let found = Located::find(app, actor, path).await?;
    if app.host.look(&found.spot).await.map_err(explain(CANNOT))?.kind != ItemKind::Folder {
        return file(app.host.read_through_link(&found.spot).await.map_err(explain(CANNOT))?, path, headers);
    }
    let slot = app.folder_downloads.take(found.spot.owner.id, FOLDERS_AT_ONCE).ok_or_else(|| {
        Error::invalid("", format!("You are downloading {FOLDERS_AT_ONCE} folders already. Let one finish first."))
    })?;
    let ((pipe, writer), host, path) = (io::pipe()?, app.host.clone(), found.path());
    let _ = rustix::pipe::fcntl_setpipe_size(&pipe, BUFFER_BYTES);
    let name = path.rsplit('/').next().unwrap_or_default().to_owned();
    let file_name = format!("{name}.tar");
    let packing = tokio::spawn(async move { host.pack(&found.spot, name, writer).await.map(|()| drop(slot)) });
    let content =
        ReaderStream::with_capacity(tokio::net::unix::pipe::Receiver::from_owned_fd(pipe.into())?, BUFFER_BYTES);
    let end = stream::once(async { packing.await?.map(|()| Default::default()) });
    web::attachment(&file_name, BYTES, Body::from_stream(content.chain(end)))
}
