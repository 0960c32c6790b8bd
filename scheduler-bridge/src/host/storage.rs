//! What an owner keeps on the data folder's disk: a managed home, and container images.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use serde::{Deserialize, Serialize};

use super::{Identity, Shelf, disk};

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

/// What a quota leaves of a managed home. While the whole disk holds less than the quota, nothing need be measured.
pub(super) fn room(identity: &Identity, shelf: &Shelf, quota: u64, wanted: u64) -> u64 {
    if identity.linked || disk::used(identity.home()).saturating_add(wanted) <= quota {
        return wanted;
    }
    quota.saturating_sub(disk::size_of(&identity.counted_folders(shelf))).min(wanted)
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
