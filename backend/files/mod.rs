//! Users' files. The server opens none itself: it asks the host, which opens them as their owner, beneath their place.

pub mod api;
mod download;
mod job;
pub mod job_handlers;
mod log;
pub mod manage;
pub mod pages;
pub mod places;
pub mod room;
pub mod storage;
mod transfer;
pub mod upload;

use std::io::{self, ErrorKind};

pub use job::JobFiles;

use crate::error::{Error, Result};

/// Whatever a job has put in a file's place, such as a link or a pipe, counts as no file.
pub fn if_there<T>(outcome: io::Result<T>) -> Result<Option<T>> {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
    match outcome {
        Err(error)
            if matches!(error.kind(), NotFound | PermissionDenied | NotADirectory | InvalidInput | InvalidFilename) =>
        {
            Ok(None)
        }
        other => Ok(Some(other?)),
    }
}

/// What the file system said, for the user. `what` is like “It cannot be moved”.
fn explain(what: &'static str) -> impl Fn(io::Error) -> Error {
    move |cause| {
        let why = match cause.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => return Error::NotFound("file"),
            ErrorKind::PermissionDenied => "you lack the permission, or a link leads out of this place".into(),
            ErrorKind::QuotaExceeded => "that would pass the quota. Delete something first".into(),
            ErrorKind::StorageFull => "there is no room for it on the disk".into(),
            ErrorKind::InvalidFilename => "a name may have 255 bytes at most".into(),
            _ => cause.to_string().split(" (os error").next().unwrap_or_default().to_owned(),
        };
        Error::invalid("", format!("{what}: {why}."))
    }
}
