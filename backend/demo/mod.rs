//! `gpuport demo`: invented people and a year of invented history, and a few jobs that really run.

mod activity;
mod history;
mod people;
mod requests;

pub use activity::{keep_busy, wind_down};

use crate::accounts::setup;
use crate::app::App;
use crate::error::Result;
use crate::secret;

pub const SITE: &str = "lille";

#[derive(Clone, Copy, clap::Args)]
pub struct Size {
    /// Jobs in the invented history, when the folder is first filled
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = clap::value_parser!(u32).range(..=10_000_000))]
    jobs: u32,
    /// Invented users, likewise; there is a project for every five
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u32).range(4..=100_000))]
    users: u32,
}

/// Fills the database if it is empty. Returns the named accounts with their passwords,
/// which are new at each start because only their hashes are kept.
pub async fn prepare(app: &App, size: Size, now: i64) -> Result<String> {
    let mut passwords = Vec::new();
    for (username, ..) in people::NAMED {
        let password = secret::random(8)?;
        passwords.push((username, app.passwords.hash(&password).await?, password));
    }
    let mut tx = app.db.write().await?;
    let empty = !setup::is_done(&mut tx).await?;
    let people = if empty { people::invent(&mut tx, size.users, now).await? } else { Vec::new() };
    let mut greeting = String::from("\nLog in with one of these invented accounts:\n\n");
    for (username, hash, password) in passwords {
        let update = sqlx::query("UPDATE users SET password_hash = ? WHERE username = ?");
        update.bind(hash).bind(username).execute(&mut *tx).await?;
        greeting += &format!("{username}: {password}\n");
    }
    tx.commit().await?;
    if empty {
        history::invent(app, &people, size.jobs, now).await?;
        requests::invent(app, now).await?;
    }
    Ok(greeting)
}
