//! The first admin. There is no default password: whoever can read the server's output gets a link.

use std::net::IpAddr;

use frontend::data::{Role, Status};
use scheduler_bridge::units::GpuSeconds;
use serde_json::json;

use super::links::{self, Purpose};
use super::store::{self, NewUser, Profile};
use super::{User, UserId, address};
use crate::app::App;
use crate::audit::By;
use crate::clock::{self, DAY};
use crate::db::{Connection, Db};
use crate::error::Result;
use crate::input::Check;
use crate::machine::conditions;
use crate::projects::{allocations, manage, members};

const STARTER: &str = "starter";
const STARTER_HOURS: GpuSeconds = GpuSeconds::from_hours(1000);

pub async fn is_done(db: &mut Connection) -> Result<bool> {
    Ok(sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM users WHERE admin)").fetch_one(db).await?)
}

/// A new setup link in place of any earlier one, unless there is an admin.
pub async fn offer(db: &Db, base_url: &str, now: i64) -> Result<Option<String>> {
    let mut tx = db.write().await?;
    if is_done(&mut tx).await? {
        return Ok(None);
    }
    links::revoke(&mut tx, Purpose::Setup, UserId(0)).await?;
    let token = links::issue(&mut tx, Purpose::Setup, None, None, now, DAY).await?;
    tx.commit().await.map(|()| Some(format!("{base_url}/setup?token={token}")))
}

pub async fn check_link(app: &App, token: &str, now: i64) -> Result {
    links::open(&mut *app.db.read().await?, Purpose::Setup, token, now).await.map(drop)
}

pub async fn create_first_admin(
    app: &App,
    token: &str,
    profile: &Profile,
    password: &str,
    internet: bool,
    from: IpAddr,
    now: i64,
) -> Result<User> {
    check_link(app, token, now).await?;
    let mut check = Check::default();
    let profile = &profile.checked(&mut check);
    let password_hash = &app.passwords.accept(check, password, profile.known_words()).await?;

    let mut tx = app.db.write().await?;
    links::spend(&mut tx, Purpose::Setup, token, now).await?;
    let new = NewUser { profile, status: Status::Active, admin: true, password_hash, password_temporary: false };
    let id = store::insert(&mut tx, new, now).await?;
    let by = By::new(&profile.username, Some(from), now);
    by.did(&mut tx, "account.created", &profile.username, json!({ "email": profile.email, "admin": true })).await?;
    // An adopted cluster may have an account of that name.
    if manage::check_free(&mut tx, STARTER).await.is_ok() {
        let (project, zone) =
            (manage::insert(&mut tx, STARTER, "Starter project", now).await?, app.machine.site.zone());
        let end = clock::end_of(clock::day_of(now, zone) + chrono::Months::new(12), zone);
        allocations::insert(&mut tx, project, now..end, STARTER_HOURS, &by).await?;
        members::join(&mut tx, project, id, Role::Lead).await?;
    }
    conditions::set_internet(&mut tx, &app.host, internet && app.slurm.is_none(), &by).await?;
    address::ask_proof(&app.post, &mut tx, (id, &profile.username), &profile.email, now).await?;
    let user = store::by_id(&mut tx, id).await?;
    tx.commit().await.map(|()| user)
}
