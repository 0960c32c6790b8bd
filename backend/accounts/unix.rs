//! Links between accounts and Unix accounts. Only an admin or the directory makes one.

use std::io::{self, ErrorKind};

use scheduler_bridge::host::{Owner, Person};
use serde_json::json;

use super::{Actor, User, UserId, imported, store};
use crate::app::App;
use crate::db::Connection;
use crate::error::{Error, Result};
use crate::jobs;

fn refuse(message: String) -> Error {
    Error::invalid("unix_account", message)
}

fn explain(what: &str, cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::InvalidInput => refuse(format!("This cannot be {what}: {cause}.")),
        ErrorKind::NotFound | ErrorKind::PermissionDenied => refuse(format!("Its home cannot be opened: {cause}.")),
        _ => cause.into(),
    }
}

pub async fn check_free(db: &mut Connection, user: &User, link: Option<&str>) -> Result {
    if jobs::query::active_count(db, user.id()).await? > 0 {
        return Err(refuse("They have jobs waiting or running. Change the link when those have ended.".into()));
    }
    let other = sqlx::query_scalar::<_, String>(
        "SELECT username FROM users WHERE unix_account = ? AND id <> ? AND status NOT IN ('closed', 'imported')",
    );
    match other.bind(link).bind(user.id().0).fetch_optional(db).await? {
        Some(other) => Err(refuse(format!("That Unix account is linked to {other}."))),
        None => Ok(()),
    }
}

pub async fn check_usable(app: &App, user: &User, link: Option<&str>) -> Result {
    if link.is_none() && app.slurm.is_some() {
        return Ok(());
    }
    app.host
        .check(&Owner { link: link.map(String::from), ..user.owner() })
        .await
        .map_err(|cause| explain("linked", cause))
}

/// The user takes over what was imported from Slurm under that name.
pub(super) async fn set(db: &mut Connection, user: UserId, link: Option<&str>) -> Result {
    imported::merge(db, link, user).await?;
    sqlx::query("UPDATE users SET unix_account = NULL WHERE unix_account = ?").bind(link).execute(&mut *db).await?;
    sqlx::query("UPDATE users SET unix_account = ? WHERE id = ?").bind(link).bind(user.0).execute(db).await?;
    Ok(())
}

/// Links the user to a Unix account or, given an empty name, makes them managed again.
/// With `provision`, the site's command makes that account first.
pub async fn link(app: &App, actor: &Actor, username: &str, unix_account: &str, provision: bool, now: i64) -> Result {
    actor.require_admin()?;
    let user = store::active(&mut *app.db.read().await?, "", username).await?;
    let (link, account, by) = (Some(unix_account.trim()).filter(|name| !name.is_empty()), &user.account, actor.at(now));
    check_free(&mut *app.db.read().await?, &user, link).await?;
    if provision {
        let (username, name, email) = (account.username.clone(), account.name.clone(), account.email.clone());
        let made =
            app.host.provision(Person { unix_account: link.unwrap_or_default().into(), username, name, email }).await;
        let (mut tx, failure) = (app.db.write().await?, made.as_ref().err().map(ToString::to_string));
        by.did(&mut tx, "account.provisioned", &account.username, json!({ "unix_account": link, "failure": failure }))
            .await?;
        tx.commit().await?;
        made.map_err(|cause| explain("made", cause))?;
    }
    check_usable(app, &user, link).await?;
    let mut tx = app.db.write().await?;
    check_free(&mut tx, &user, link).await?;
    set(&mut tx, user.id(), link).await?;
    let [before, after] = [account.unix_account.as_deref(), link].map(|name| json!({ "unix_account": name }));
    by.changed(&mut tx, "account.linked", &account.username, before, after).await?;
    tx.commit().await
}
