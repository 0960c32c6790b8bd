//! What a user can do with a file or a folder, besides sending and fetching it.

use std::io::{self, Read};

use futures_util::stream;
use scheduler_bridge::host::{Folder, Item, ItemKind, Unpacked};
use scheduler_bridge::script;

use super::places::{Located, above};
use super::room::{self, Room};
use super::transfer::{self, Piece};
use super::{download, explain};
use crate::accounts::Actor;
use crate::app::App;
use crate::error::{Error, Result};

pub const MAX_TEXT_BYTES: usize = script::MAX_BYTES;
const UNREADABLE: &str = "It cannot be read";

pub async fn look(app: &App, found: &Located) -> Result<Item> {
    app.host.look(&found.spot).await.map_err(explain(UNREADABLE))
}

pub async fn browse(app: &App, found: &Located, after: &str) -> Result<Folder> {
    app.host.browse(&found.spot, after).await.map_err(explain(UNREADABLE))
}

pub async fn open(app: &App, found: &Located) -> Result<std::fs::File> {
    app.host.read_through_link(&found.spot).await.map_err(explain(UNREADABLE))
}

pub async fn make_folder(app: &App, actor: &Actor, path: &str) -> Result<Located> {
    let found = Located::beneath(app, actor, path).await?;
    let room = Room::of(app, &found.spot).await?;
    if !room.take_for_path(&found.spot) {
        return Err(room.refusal().await);
    }
    app.host.make_folder(&found.spot).await.map_err(explain("The folder cannot be made")).map(|()| found)
}

pub async fn remove(app: &App, actor: &Actor, path: &str) -> Result {
    let spot = Located::beneath(app, actor, path).await?.spot;
    let outcome = app.host.remove(&spot).await;
    app.rooms.forget(&spot);
    outcome.map_err(explain("It cannot be deleted"))
}

/// As with `mv`, it goes into `to` if that is a folder. A bare name is one in its own folder. Nothing is replaced.
pub async fn move_to(app: &App, actor: &Actor, from: &str, typed: &str) -> Result<Located> {
    let from = Located::beneath(app, actor, from).await?;
    let mut to = match Located::find(app, actor, typed).await {
        Err(Error::NotFound(_)) if !typed.contains('/') => {
            Located::find(app, actor, &format!("{}/{typed}", above(&from.path()))).await?
        }
        Err(Error::NotFound(_)) => {
            return Err(Error::invalid("", "The new path must start with one of your places, such as home/."));
        }
        other => other?,
    };
    let (from, cannot) = (from.spot, explain("It cannot be moved"));
    let is_itself = (&to.spot.place, &to.spot.path) == (&from.place, &from.path);
    if !is_itself && (typed.ends_with('/') || look(app, &to).await.is_ok_and(|item| item.kind == ItemKind::Folder)) {
        to.spot.path = format!("{}/{}", to.spot.path, from.name()).trim_start_matches('/').into();
    }
    if from.place == to.spot.place {
        return app.host.move_to(&from, &to.spot, 0).await.map_err(cannot).map(|()| to);
    }
    let target = to.spot.clone();
    let carry = async move |app: App, room| {
        app.host.move_to(&from, &target, room).await.map(|()| app.rooms.forget(&from)).map_err(cannot)
    };
    room::spend(app, &to.spot, carry).await.map(|()| to)
}

pub async fn unpack(app: &App, actor: &Actor, path: &str) -> Result<Unpacked> {
    let spot = Located::beneath(app, actor, path).await?.spot;
    let archive = spot.clone();
    let unpack =
        async move |app: App, room| app.host.unpack(&archive, room).await.map_err(explain("It cannot be unpacked"));
    room::spend(app, &spot, unpack).await
}

/// With its version. Of a file that is too long for a script, one byte too many.
pub async fn content(app: &App, found: &Located) -> Result<(Vec<u8>, String)> {
    let file = open(app, found).await?;
    let read = move || {
        let (version, mut bytes) = (download::version(&file.metadata()?), Vec::new());
        file.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| (bytes, version))
    };
    Ok(tokio::task::spawn_blocking(read).await.map_err(io::Error::from)??)
}

/// With its version.
pub async fn text(app: &App, found: &Located) -> Result<(String, String)> {
    let (bytes, version) = content(app, found).await?;
    let text = String::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_TEXT_BYTES && !text.contains('\0'));
    Ok((text.ok_or_else(|| Error::invalid("", "Only UTF-8 text of up to 1 MiB can be edited."))?, version))
}

/// `seen` is the version that was edited, or nothing for a new file. The file keeps its kind of line ends.
pub async fn save(app: &App, actor: &Actor, path: &str, typed: &str, seen: Option<&str>) -> Result {
    let mut typed = typed.replace("\r\n", "\n");
    if typed.len() > MAX_TEXT_BYTES {
        return Err(Error::invalid("", "The editor takes 1 MiB at most. Upload a longer file."));
    } else if let Some(seen) = seen {
        let (old, version) = text(app, &Located::beneath(app, actor, path).await?).await?;
        if version != seen {
            return Err(Error::invalid(
                "version",
                "The file has changed since you opened it. Save again to replace it with your text.",
            ));
        } else if old.contains("\r\n") {
            typed = typed.replace('\n', "\r\n");
        }
    }
    let (piece, body) =
        (Piece { keep: seen.is_none(), ..Piece::default() }, stream::iter([Ok::<_, Error>(typed.into())]));
    transfer::receive(app, actor, path, piece, body).await.map(drop)
}
