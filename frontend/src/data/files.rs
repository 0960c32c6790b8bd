use scheduler_bridge::host::Item;
use schemars::JsonSchema;
use serde::Serialize;

/// A folder that is open to the user.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PlaceInfo {
    /// With which the paths of its files start.
    pub path: String,
    pub title: String,
    /// Where a job finds it.
    pub folder: String,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Quota {
    pub used_bytes: u64,
    pub limit_bytes: u64,
    /// The site sets the folder's quota, so these are the figures of its file system.
    pub whole_disk: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Located {
    pub path: String,
    #[serde(flatten)]
    pub item: Item,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Received {
    /// Bytes so far. Go on from there.
    pub received: u64,
    /// Set once it is whole, and has its name.
    pub file: Option<Item>,
}

/// Where the file browser stands.
#[derive(Debug)]
pub struct Browsing {
    pub places: Vec<PlaceInfo>,
    pub place: PlaceInfo,
    /// The path within the place.
    pub inner: String,
    pub item: Item,
}

impl Browsing {
    pub fn path(&self) -> String {
        format!("{}/{}", self.place.path, self.inner).trim_end_matches('/').into()
    }
}
