//! What an owner keeps on the data folder's disk: a managed home, and container images.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use serde::{Deserialize, Serialize};

use super::{Identity, Place, Shelf, disk};

/// More than a quota holds of real images.
const MAX_IMAGES: usize = 500;

#[derive(Debug, Serialize, Deserialize)]
pub struct Storage {
    /// Nothing for a linked account, whose home is the site's own affair.
    pub home_bytes: Option<u64>,
    pub images: Vec<CachedImage>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CachedImage {
    /// That of its folder.
    pub name: String,
    pub bytes: u64,
    /// Unix seconds.
    pub changed_at: i64,
}

pub(super) fn measure(identity: &Identity, shelf: &Shelf) -> Storage {
    let image = |entry: std::fs::DirEntry| {
        let (name, changed_at) = (entry.file_name().into_string().ok()?, entry.metadata().ok()?.mtime());
        Some(CachedImage { name, bytes: disk::size_of(&[entry.path()]), changed_at })
    };
    let entries = std::fs::read_dir(shelf.images(identity.owner)).into_iter().flatten().flatten();
    let mut images: Vec<_> = entries.take(MAX_IMAGES).filter_map(image).collect();
    images.sort_by(|a, b| a.name.cmp(&b.name));
    Storage { home_bytes: (!identity.linked).then(|| disk::size_of(&[identity.home().into()])), images }
}

/// How full a place is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fill {
    pub used: u64,
    /// On its disk.
    pub free: u64,
    /// It is the site's own affair, so `used` is that of its whole file system.
    pub whole_disk: bool,
}

pub(super) fn fill(identity: &Identity, shelf: &Shelf, place: &Place) -> io::Result<Fill> {
    let folder = place.folder(identity, shelf)?;
    let (used, free) = identity.as_owner(|| Ok((disk::used(&folder), disk::free(&folder)?)))?;
    let counted = match place {
        Place::Home if !identity.linked => identity.counted_folders(shelf),
        Place::Project(..) | Place::Scratch(_) => vec![folder],
        Place::Home | Place::Site(_) => return Ok(Fill { used, free, whole_disk: true }),
    };
    Ok(Fill { used: disk::size_of(&counted), free, whole_disk: false })
}

pub(super) fn delete_image(identity: &Identity, shelf: &Shelf, name: &str) -> io::Result<()> {
    if ["", ".", ".."].contains(&name) || name.contains('/') {
        return Err(ErrorKind::NotFound.into());
    }
    let cache = shelf.images(identity.owner);
    cache.join(name).symlink_metadata()?;
    // A job locks the cache while it unpacks an image, and the image while it runs in it.
    let open = |path| File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path).ok();
    let locks = [open(cache.clone()), open(cache.join(name))];
    if locks.iter().flatten().any(|folder| folder.try_lock().is_err()) {
        return Err(io::Error::new(ErrorKind::ResourceBusy, "a job of yours is using it, or is unpacking an image"));
    }
    // Under this name, no job takes what is left of it for an image.
    let doomed = cache.join(".deleted");
    if name != ".deleted" {
        disk::remove_all(&doomed)?;
        std::fs::rename(cache.join(name), &doomed)?;
    }
    disk::remove_all(&doomed)
}
