//! How much room a place has. Measuring a large folder is slow, so a figure is kept for a while, and uploads add to it.
//! One that says that the place is full is not kept.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use frontend::data::Quota;
use scheduler_bridge::host::{BLOCK_BYTES, Place, Spot};

use crate::app::App;
use crate::error::{Error, Result};

/// A figure stands for this many times as long as it took to measure.
const REST: u32 = 20;

#[derive(Default)]
pub struct Rooms(Mutex<HashMap<(u32, Place), Arc<Room>>>);

#[derive(Default)]
pub struct Room {
    used: AtomicU64,
    /// The quota, or less on a disk that is nearly full.
    most: AtomicU64,
    /// Until when it stands, and what is shown. It is locked while the place is measured.
    measured: tokio::sync::Mutex<Option<(Instant, Quota)>>,
    /// Held by a change of unknown size.
    turn: tokio::sync::Mutex<()>,
}

impl Rooms {
    fn of(&self, spot: &Spot) -> Arc<Room> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_current =
            |room: &Room| room.measured.try_lock().is_ok_and(|last| last.is_some_and(|last| last.0 > Instant::now()));
        all.retain(|_, room| Arc::strong_count(room) > 1 || is_current(room));
        let whose = if let Place::Project(..) = spot.place { 0 } else { spot.owner.id };
        all.entry((whose, spot.place.clone())).or_default().clone()
    }

    /// After a change of unknown size.
    pub fn forget(&self, spot: &Spot) {
        let _ = self.of(spot).measured.try_lock().map(|mut last| last.take());
    }
}

impl Room {
    pub async fn of(app: &App, spot: &Spot) -> Result<Arc<Self>> {
        let room = app.rooms.of(spot);
        // A job may have tidied up since.
        room.measured.lock().await.take_if(|_| room.left() == 0);
        room.measure(app, spot).await.map(|_| room)
    }

    async fn measure(&self, app: &App, spot: &Spot) -> Result<Quota> {
        let (mut last, executor) = (self.measured.lock().await, &app.machine.site.executor);
        let began = Instant::now();
        if let Some((_, quota)) = last.filter(|last| last.0 > began) {
            return Ok(Quota { used_bytes: self.used.load(Ordering::Relaxed), ..quota });
        }
        let fill = app.host.fill(spot).await.map_err(super::explain("This folder cannot be used"))?;
        let limit_bytes = match spot.place {
            _ if fill.whole_disk => fill.used + fill.free,
            Place::Project(..) => executor.project_quota.bytes(),
            Place::Scratch(_) => executor.scratch_quota.bytes(),
            Place::Home | Place::Site(_) => executor.home_quota.bytes(),
        };
        self.used.store(fill.used, Ordering::Relaxed);
        self.most.store(limit_bytes.min(fill.used + fill.free), Ordering::Relaxed);
        let quota = Quota { used_bytes: fill.used, limit_bytes, whole_disk: fill.whole_disk };
        Ok(last.insert((Instant::now() + REST * began.elapsed(), quota)).1)
    }

    pub fn left(&self) -> u64 {
        self.most.load(Ordering::Relaxed).saturating_sub(self.used.load(Ordering::Relaxed))
    }

    /// For the folders that writing to `spot` may make.
    pub fn take_for_path(&self, spot: &Spot) -> bool {
        self.take(BLOCK_BYTES * spot.path.split('/').count() as u64)
    }

    /// Returns whether there was room.
    pub fn take(&self, bytes: u64) -> bool {
        let fits = |used: u64| used.checked_add(bytes).filter(|used| *used <= self.most.load(Ordering::Relaxed));
        bytes == 0 || self.used.try_update(Ordering::Relaxed, Ordering::Relaxed, fits).is_ok()
    }

    /// The next try is measured anew.
    pub async fn refusal(&self) -> Error {
        let most = self.most.load(Ordering::Relaxed);
        let quota = self.measured.lock().await.as_mut().map(|(until, quota)| {
            *until = Instant::now();
            *quota
        });
        Error::TooLarge(match quota.filter(|quota| !quota.whole_disk && quota.limit_bytes == most) {
            Some(_) => format!("It would take this folder past its quota of {}.", frontend::bytes(most)),
            None => "There is no room for it on the disk.".into(),
        })
    }
}

/// Makes a change of unknown size, which is told the room that is left. A place has one at a time, and it outlives its request.
pub async fn spend<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
    app: &App,
    spot: &Spot,
    change: impl FnOnce(App, u64) -> F + Send + 'static,
) -> Result<T> {
    let (app, spot) = (app.clone(), spot.clone());
    let spending = tokio::spawn(async move {
        let room = app.rooms.of(&spot);
        let _turn = room.turn.lock().await;
        room.measure(&app, &spot).await?;
        let outcome = change(app, room.left()).await;
        room.measured.lock().await.take();
        outcome
    });
    spending.await.map_err(io::Error::from)?
}

/// Nothing if that takes longer than `patience`. The measuring then goes on, for the next to ask.
pub async fn quota(app: &App, spot: &Spot, patience: Duration) -> Result<Option<Quota>> {
    let (app, spot) = (app.clone(), spot.clone());
    let measuring = tokio::spawn(async move { app.rooms.of(&spot).measure(&app, &spot).await });
    let Ok(measured) = tokio::time::timeout(patience, measuring).await else { return Ok(None) };
    measured.map_err(io::Error::from)?.map(Some)
}
