//! A visitor asks for an account.
//!
//! A taken address is treated like any other, down to the row that is stored. Only its owner learns of it, by mail.

use std::net::IpAddr;

use frontend::data::{Role, Status, Wish};
use scheduler_bridge::problem::listed;
use serde::Deserialize;
use serde_json::json;

use super::outside::{self, Arrival};
use super::store::{self, NewUser, Profile};
use super::{User, UserId, address};
use crate::app::App;
use crate::audit::By;
use crate::clock::HOUR;
use crate::db::Connection;
use crate::error::{Error, Result};
use crate::input::Check;
use crate::mail::Post;
use crate::projects::invitations;
use crate::requests::store::{Filing, file};
use crate::throttle::{Limit, client};

/// Roomy enough for a class behind one address.
const BY_CLIENT: Limit = Limit { name: "registrations by client", attempts: 200, seconds: HOUR };

/// Who may register without an invitation.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Registration {
    domains: Vec<String>,
    pub invitation_only: bool,
}

impl Registration {
    /// In words, if there is such a rule.
    pub fn domain_rule(&self) -> Option<String> {
        (!self.domains.is_empty()).then(|| format!("Use an address at {}.", listed(&self.domains, "or")))
    }

    fn check(&self, check: &mut Check, email: &str) {
        let domain = format!(".{}", email.rsplit('@').next().unwrap_or_default().to_lowercase());
        let within =
            |allowed: &String| domain.ends_with(&format!(".{}", allowed.trim_start_matches(['@', '.']).to_lowercase()));
        if self.invitation_only {
            check.fail("", "This portal takes new users by invitation only. Ask the lead of your project for one.");
        } else if let Some(rule) = self.domain_rule().filter(|_| !self.domains.iter().any(within)) {
            check.fail("email", format!("{rule} With any other you need an invitation."));
        }
    }
}

/// How the new account will log in.
pub enum Credential<'a> {
    Password {
        password: &'a str,
        invitation: &'a str,
    },
    /// The token of an identity that has arrived.
    Outside(&'a str),
}

pub async fn register(
    app: &App,
    profile: &Profile,
    credential: Credential<'_>,
    from: IpAddr,
    now: i64,
) -> Result<User> {
    app.throttle.count(&[app.throttle.counter(BY_CLIENT, client(from))], now)?;
    let mut check = Check::default();
    let mut profile = profile.checked(&mut check);
    check.filled("affiliation", &profile.affiliation);
    let mut db = app.db.read().await?;
    let (arrival, invitation) = match credential {
        Credential::Password { invitation: "", .. } => (None, None),
        Credential::Password { invitation, .. } => (None, Some(invitations::open(&mut db, invitation, now).await?)),
        Credential::Outside(token) => {
            let arrival = Arrival::open(&mut db, token, now).await?;
            let proved = arrival.proves(&profile.email);
            (Some(arrival), invitations::latest_for(&mut db, &profile.email, now).await?.filter(|_| proved))
        }
    };
    drop(db);
    // An account owns its address from when it is let in, so nobody gets in unseen with one that they only typed.
    let trusted = arrival.as_ref().is_some_and(|arrival| arrival.approved && arrival.proves(&profile.email));
    match &invitation {
        Some(invitation) => profile.email = invitation.email.clone(),
        None if trusted => {}
        None => {
            if arrival.as_ref().is_none_or(|arrival| !arrival.approved) {
                check.filled("purpose", &profile.purpose);
            }
            app.config.registration.check(&mut check, &profile.email);
        }
    }
    let (profile, password_hash) = match credential {
        Credential::Password { password, .. } => {
            (&profile, app.passwords.accept(check, password, profile.known_words()).await?)
        }
        Credential::Outside(_) => (&profile, check.finish().map(|()| String::new())?),
    };
    let unix_account = match &arrival {
        Some(arrival) => outside::unix_account(app, arrival).await?,
        None => None,
    };
    let proved = arrival.as_ref().is_some_and(|arrival| arrival.proves(&profile.email))
        || invitation.as_ref().is_some_and(|invitation| invitation.mailed);
    let admitted = trusted || invitation.as_ref().is_some_and(|invitation| invitation.by_admin);

    let (mut tx, by) = (app.db.write().await?, By::new(&profile.username, Some(from), now));
    if proved && let Some(owner) = store::owner_of_email(&mut tx, &profile.email).await? {
        let owner = owner.account.username;
        return Err(Error::invalid(
            "email",
            format!("This address belongs to the account {owner}. Log in to that one."),
        ));
    }
    let status = if admitted { Status::Active } else { Status::Unconfirmed };
    let id = store::insert(&mut tx, NewUser { status, password_hash: &password_hash, ..NewUser::plain(profile) }, now)
        .await?;
    super::imported::merge(&mut tx, unix_account.as_deref(), id).await?;
    let update = sqlx::query(
        "UPDATE users SET email_confirmed = ?1, unix_account = iif(EXISTS (SELECT 1 FROM users WHERE unix_account = ?2), NULL, ?2)
         WHERE id = ?3 RETURNING unix_account",
    );
    let linked: Option<String> =
        sqlx::Row::try_get(&update.bind(proved).bind(unix_account).bind(id.0).fetch_one(&mut *tx).await?, 0)?;
    let invited_by = invitation.as_ref().map(|invitation| &invitation.by);
    let details =
        json!({ "email": profile.email, "admitted": admitted, "invited_by": invited_by, "unix_account": linked });
    by.did(&mut tx, "account.registered", &profile.username, details).await?;
    if let Credential::Outside(token) = credential {
        outside::attach(&mut tx, token, id, &by).await?;
    }
    if !proved {
        address::count_mail(app, &profile.email, now)?;
        address::ask_proof(&app.post, &mut tx, (id, &profile.username), &profile.email, now).await?;
    }
    match invitation {
        Some(invitation) if admitted => invitations::take_up(&mut tx, &app.post, invitation.id, id, &by).await?,
        _ if !admitted && (proved || !app.post.on) => await_decision(&mut tx, &app.post, id, &by).await?,
        _ => {}
    }
    let user = store::by_id(&mut tx, id).await?;
    tx.commit().await.map(|()| user)
}

/// Puts a registration in the admins' inbox.
pub async fn await_decision(db: &mut Connection, post: &Post, user: UserId, by: &By) -> Result {
    let update = sqlx::query_scalar("UPDATE users SET status = 'pending' WHERE id = ? RETURNING purpose");
    let purpose: String = update.bind(user.0).fetch_one(&mut *db).await?;
    file(db, post, Filing::own(user, Wish::Account { project: None, role: Role::Member }, &purpose), by).await.map(drop)
}

/// For a mail that was lost, or an address that was mistyped.
pub async fn send_again(app: &App, user: &User, email: &str, from: IpAddr, now: i64) -> Result {
    app.throttle.count(&[app.throttle.counter(BY_CLIENT, client(from))], now)?;
    let mut check = Check::default();
    let email = check.email("email", email);
    if email != user.account.email {
        app.config.registration.check(&mut check, &email);
    }
    let mut tx = app.db.write().await?;
    let update = sqlx::query("UPDATE users SET email = ?, created_at = ? WHERE id = ? AND status = 'unconfirmed'");
    if update.bind(&email).bind(now).bind(user.id().0).execute(&mut *tx).await?.rows_affected() == 0 {
        check.fail("", "Your address needs no confirming.");
    }
    check.finish()?;
    address::count_mail(app, &email, now)?;
    address::ask_proof(&app.post, &mut tx, (user.id(), &user.account.username), &email, now).await?;
    tx.commit().await
}

/// If mail has been turned off, those who were still to confirm go to the admins like any new registration.
pub async fn skip_confirmations(app: &App, now: i64) -> Result {
    let mut tx = app.db.write().await?;
    let query = sqlx::query_scalar("SELECT id FROM users WHERE status = 'unconfirmed' AND NOT ?").bind(app.post.on);
    for user in query.fetch_all(&mut *tx).await? {
        await_decision(&mut tx, &app.post, UserId(user), &By::portal(now)).await?;
    }
    tx.commit().await
}
