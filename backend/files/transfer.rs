//! Takes a file in constant memory. It grows under a name of its own, and gets the real one only when it is whole.

use std::io::{self, SeekFrom};

use axum::body::Bytes;
use frontend::data::Received;
use futures_util::{Stream, StreamExt};
use scheduler_bridge::host::{ItemKind, Spot};
use serde::Deserialize;
use tokio::io::{AsyncSeekExt, AsyncWriteExt, BufWriter};

use super::explain;
use super::places::Located;
use super::room::Room;
use crate::accounts::Actor;
use crate::app::App;
use crate::error::{Error, Result};
use crate::secret;

const CANNOT: &str = "It cannot be stored";

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Piece {
    /// Makes the upload resumable: any text that stands for this content, such as its time of change. It needs `size`.
    pub key: Option<String>,
    /// Of the whole file, in bytes.
    pub size: Option<u64>,
    /// Where in the file the body begins. Past what has been `received`, the body is not taken.
    pub offset: u64,
    /// Refuse, if there is a file of that name.
    pub keep: bool,
}

/// Removes a part that nobody can go on with, even if the request is dropped.
struct Leftover(Option<(App, Spot)>);

impl Drop for Leftover {
    fn drop(&mut self) {
        self.0.take().map(|(app, part)| tokio::spawn(async move { app.host.remove(&part).await }));
    }
}

fn part_of(spot: &Spot, Piece { key, size, .. }: &Piece) -> Result<Spot> {
    let key = key.clone().map_or_else(|| secret::random(16), Ok)?;
    let (name, tag) = (spot.name(), secret::hash(&format!("{} {size:?} {key} {}", spot.owner.id, spot.name())));
    let start = &spot.path[..spot.path.len() - name.len() + name.floor_char_boundary(200)];
    Ok(spot.at(format!("{start}.{}.part", hex::encode(&tag[..8]))))
}

/// Two requests with one key write the same bytes, so one that was given up for dead does no harm.
pub async fn receive<E>(
    app: &App,
    actor: &Actor,
    path: &str,
    piece: Piece,
    body: impl Stream<Item = Result<Bytes, E>>,
) -> Result<Received> {
    let (spot, size, offset, keep) =
        (Located::beneath(app, actor, path).await?.spot, piece.size, piece.offset, piece.keep);
    if piece.key.as_ref().map_or(offset > 0, |_| size.is_none()) {
        return Err(Error::invalid("key", "An upload in pieces needs both a key and a size."));
    }
    // Said now, so that nobody sends gigabytes in vain.
    match app.host.look(&spot).await {
        Ok(old) if keep || old.kind == ItemKind::Folder => {
            return Err(Error::invalid(
                if keep { "keep" } else { "" },
                format!("{CANNOT}: there is a “{}” already.", old.name),
            ));
        }
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(explain(CANNOT)(cause)),
        _ => {}
    }
    let (room, part) = (Room::of(app, &spot).await?, part_of(&spot, &piece)?);
    if offset == 0 && !room.take_for_path(&spot) {
        return Err(room.refusal().await);
    }
    let file = app.host.open_part(&part).await.map_err(explain(CANNOT))?;
    let had = file.metadata()?.len();
    let mut leftover = Leftover(piece.key.is_none().then(|| (app.clone(), part.clone())));
    if size.is_some_and(|size| size.saturating_sub(had) > room.left()) {
        leftover.0 = (had == 0).then(|| (app.clone(), part));
        return Err(room.refusal().await);
    }
    let (mut file, mut body, mut end) =
        (BufWriter::with_capacity(1 << 20, tokio::fs::File::from_std(file)), std::pin::pin!(body), offset);
    file.seek(SeekFrom::Start(offset.min(had))).await?;
    let outcome = loop {
        let chunk = match body.next().await {
            None => break Ok(()),
            Some(Ok(_)) if offset > had => continue,
            Some(Ok(chunk)) => chunk,
            Some(Err(_)) => break Err(Error::invalid("", "The upload broke off. Send it again.")),
        };
        let reached = end.max(had);
        end += chunk.len() as u64;
        if size.is_some_and(|size| end > size) {
            break Err(Error::invalid("size", "More was sent than the size says."));
        } else if !room.take(end.saturating_sub(reached)) {
            break Err(room.refusal().await);
        }
        file.write_all(&chunk).await.map_err(explain(CANNOT))?;
    };
    file.flush().await.map_err(explain(CANNOT)).and(outcome)?;
    let received = file.get_ref().metadata().await?.len();
    match size.filter(|size| *size != received) {
        Some(_) if piece.key.is_some() => return Ok(Received { received, file: None }),
        Some(_) => return Err(Error::invalid("size", "Less was sent than the size says.")),
        None => {}
    }
    let file = app.host.publish(&part, &spot.path, !keep).await.map_err(explain(CANNOT))?;
    leftover.0 = None;
    Ok(Received { received, file: Some(file) })
}
