//! Two-step login: codes from an authenticator app (RFC 6238), or recovery codes. No code works twice.

use std::net::IpAddr;

use serde_json::json;
use subtle::ConstantTimeEq;
use totp_rs::{Builder, Totp};

use super::links::{self, Purpose};
use super::{Actor, Recent, SecurityEvent, User, UserId, sessions, store};
use crate::app::App;
use crate::audit::By;
use crate::clock::{DAY, MINUTE};
use crate::db::{Connection, Db};
use crate::error::{Error, Result};
use crate::secret;
use crate::throttle::Limit;

const STEP: i64 = 30;
const SECRET_BYTES: usize = 20;
const RECOVERY_CODES: usize = 10;
/// Only someone who has the password gets to guess, so these can bind the account as a whole.
const LIMITS: [Limit; 2] = [
    Limit { name: "codes by user, briefly", attempts: 5, seconds: 5 * MINUTE },
    Limit { name: "codes by user, daily", attempts: 30, seconds: DAY },
];

/// With the six digits and SHA-1 that every app knows.
fn generator(secret: Vec<u8>, site: &str, username: &str) -> Totp {
    let builder = Builder::new().with_step_duration(STEP.unsigned_abs()).with_secret(secret);
    builder.with_issuer(Some(site.replace(':', ""))).with_account_name(username).build_noncompliant()
}

/// What an app needs. `secret` is in hexadecimal, and is not stored until a code has shown that the app has it.
pub fn offer(app: &App, actor: &Actor, secret: Option<&str>) -> Result<frontend::pages::security::TotpOffer> {
    let secret = secret.map_or_else(|| secret::random(SECRET_BYTES), |secret| Ok(secret.into()))?;
    let generator = generator(decoded(&secret)?, &app.post.site_name, &actor.username);
    let url = generator.to_url().map_err(anyhow::Error::from)?;
    Ok(frontend::pages::security::TotpOffer { url, key: generator.secret().to_base32(), secret })
}

fn decoded(secret: &str) -> Result<Vec<u8>> {
    let bytes = hex::decode(secret).ok().filter(|bytes| bytes.len() == SECRET_BYTES);
    bytes.ok_or_else(|| Error::invalid("", "This form is damaged. Open the page again."))
}

fn cleaned(code: &str) -> String {
    code.to_lowercase().replace(|c: char| c.is_whitespace() || c == '-', "")
}

/// The time step whose code this is. Clocks may be a step apart.
fn step_of(secret: Vec<u8>, code: &str, now: i64) -> Option<i64> {
    let generator = generator(secret, "", "");
    let matches = |step: &i64| {
        generator.generate((step * STEP).unsigned_abs()).to_string().as_bytes().ct_eq(code.as_bytes()).into()
    };
    (now / STEP - 1..=now / STEP + 1).find(matches)
}

async fn issue_codes(db: &mut Connection, user: UserId) -> Result<Vec<String>> {
    sqlx::query("DELETE FROM recovery_codes WHERE user_id = ?").bind(user.0).execute(&mut *db).await?;
    let mut codes = Vec::new();
    for _ in 0..RECOVERY_CODES {
        let code = secret::random(10)?;
        sqlx::query("INSERT INTO recovery_codes VALUES (?, ?)")
            .bind(user.0)
            .bind(secret::hash(&code))
            .execute(&mut *db)
            .await?;
        codes.push([&code[..5], &code[5..10], &code[10..15], &code[15..]].join("-"));
    }
    Ok(codes)
}

pub async fn codes_left(db: &Db, actor: &Actor) -> Result<i64> {
    let count = sqlx::query_scalar("SELECT count(*) FROM recovery_codes WHERE user_id = ?").bind(actor.id.0);
    Ok(count.fetch_one(&mut *db.read().await?).await?)
}

/// Ends every login, since those had one step only. Returns the user as they now are, and their recovery codes.
pub async fn turn_on(
    app: &App,
    Recent(actor): Recent<'_>,
    secret: &str,
    code: &str,
    now: i64,
) -> Result<(User, Vec<String>)> {
    let wrong = "That is not the app's code. Wait for its next one, and check that its clock is right.";
    let secret = decoded(secret)?;
    let step = step_of(secret.clone(), &cleaned(code), now).ok_or_else(|| Error::invalid("code", wrong))?;
    let mut tx = app.db.write().await?;
    let update = sqlx::query("UPDATE users SET totp_secret = ?, totp_step = ? WHERE id = ? AND totp_secret IS NULL");
    if update.bind(secret).bind(step).bind(actor.id.0).execute(&mut *tx).await?.rows_affected() == 0 {
        return Err(Error::invalid("", "Two-step login is on already."));
    }
    let event = SecurityEvent { event: "totp.turned_on", what: "Two-step login was turned on", detail: "" };
    event.record(&mut tx, &app.post, &actor.at(now), actor.id).await?;
    let outcome = (sessions::end_all(&mut tx, actor.id).await?, issue_codes(&mut tx, actor.id).await?);
    tx.commit().await.map(|()| outcome)
}

pub async fn renew_codes(app: &App, Recent(actor): Recent<'_>, now: i64) -> Result<Vec<String>> {
    let mut tx = app.db.write().await?;
    if !store::by_id(&mut tx, actor.id).await?.account.has_totp {
        return Err(Error::invalid("", "Two-step login is off."));
    }
    let (what, detail) = ("New recovery codes were made", "The earlier ones no longer work.");
    SecurityEvent { event: "totp.codes_renewed", what, detail }
        .record(&mut tx, &app.post, &actor.at(now), actor.id)
        .await?;
    let codes = issue_codes(&mut tx, actor.id).await?;
    tx.commit().await.map(|()| codes)
}

pub(super) async fn erase(db: &mut Connection, user: UserId) -> Result {
    for sql in ["UPDATE users SET totp_secret = NULL WHERE id = ?", "DELETE FROM recovery_codes WHERE user_id = ?"] {
        sqlx::query(sql).bind(user.0).execute(&mut *db).await?;
    }
    Ok(())
}

/// One's own or, for an admin, that of someone who has lost their phone and their codes.
pub async fn turn_off(app: &App, Recent(actor): Recent<'_>, username: &str, now: i64) -> Result {
    if username != actor.username {
        actor.require_admin()?;
    }
    let mut tx = app.db.write().await?;
    let user = store::existing(&mut tx, username).await?;
    if user.account.has_totp {
        erase(&mut tx, user.id()).await?;
        let detail = &format!("The user {} did this.", actor.username);
        let event = SecurityEvent { event: "totp.turned_off", what: "Two-step login was turned off", detail };
        event.record(&mut tx, &app.post, &actor.at(now), user.id()).await?;
    }
    tx.commit().await
}

/// Uses the code up, and says what kind it was.
async fn spend(db: &mut Connection, user: UserId, code: &str, now: i64) -> Result<Option<&'static str>> {
    let secret = sqlx::query_scalar::<_, Option<Vec<u8>>>("SELECT totp_secret FROM users WHERE id = ?");
    let (change, kind) =
        match secret.bind(user.0).fetch_one(&mut *db).await?.and_then(|secret| step_of(secret, code, now)) {
            Some(step) => {
                (sqlx::query("UPDATE users SET totp_step = ?1 WHERE totp_step < ?1 AND id = ?2").bind(step), "app")
            }
            None => (
                sqlx::query("DELETE FROM recovery_codes WHERE code_hash = ? AND user_id = ?").bind(secret::hash(code)),
                "recovery code",
            ),
        };
    Ok((change.bind(user.0).execute(db).await?.rows_affected() > 0).then_some(kind))
}

/// Completes a login.
pub async fn second_step(app: &App, token: &str, code: &str, from: IpAddr, now: i64) -> Result<User> {
    let mut tx = app.db.write().await?;
    let link = links::open(&mut tx, Purpose::SecondStep, token, now).await?;
    let counters = LIMITS.map(|limit| app.throttle.counter(limit, link.user));
    app.throttle.count(&counters, now)?;
    let user = store::by_id(&mut tx, link.user).await?;
    let (username, by) = (&user.account.username, By::new(&user.account.username, Some(from), now));
    let Some(kind) = spend(&mut tx, link.user, &cleaned(code), now).await? else {
        by.did(&mut tx, "login.failed", username, json!({ "with": "second step" })).await?;
        tx.commit().await?;
        return Err(Error::invalid("code", "That code is wrong, or has been used. Wait for the app's next one."));
    };
    app.throttle.forgive(&counters);
    links::spend(&mut tx, Purpose::SecondStep, token, now).await?;
    by.did(&mut tx, "login.succeeded", username, json!({ "with": link.proves, "second_step": kind })).await?;
    if kind != "app" {
        let (what, detail) = ("A recovery code was used", "It will not work again.");
        SecurityEvent { event: "totp.code_used", what, detail }.record(&mut tx, &app.post, &by, link.user).await?;
    }
    tx.commit().await.map(|()| user)
}
