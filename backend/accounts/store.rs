//! Reading and adding rows of `users`.

use chrono_tz::Tz;
use frontend::data::{Account, Status};
use serde::Deserialize;
use sqlx::sqlite::SqliteRow;
use sqlx::{FromRow, Row};

use super::{User, UserId};
use crate::db::{Columns, Connection, word};
use crate::error::{Error, Result};
use crate::input::{Check, short_name};

impl FromRow<'_, SqliteRow> for User {
    fn from_row(row: &SqliteRow) -> sqlx::Result<Self> {
        let account = Account {
            id: row.try_get("id")?,
            username: row.try_get("username")?,
            name: row.try_get("name")?,
            email: row.try_get("email")?,
            email_confirmed: row.try_get("email_confirmed")?,
            affiliation: row.try_get("affiliation")?,
            purpose: row.try_get("purpose")?,
            status: row.word("status")?,
            admin: row.try_get("admin")?,
            unix_account: row.try_get("unix_account")?,
            created_at: row.time("created_at")?,
            status_reason: row.try_get("status_reason")?,
            expires_at: row.time_if_any("expires_at")?,
            has_password: !row.try_get::<&str, _>("password_hash")?.is_empty(),
            has_totp: row.try_get::<Option<&[u8]>, _>("totp_secret")?.is_some(),
        };
        Ok(Self {
            account,
            zone: row.word_if_any("timezone")?,
            password_hash: row.try_get("password_hash")?,
            password_version: row.try_get("password_version")?,
            password_temporary: row.try_get("password_temporary")?,
        })
    }
}

pub async fn by_id(db: &mut Connection, id: UserId) -> Result<User> {
    let user = sqlx::query_as("SELECT * FROM users WHERE id = ?").bind(id.0).fetch_optional(db).await?;
    user.ok_or(Error::NotFound("user"))
}

pub async fn by_username(db: &mut Connection, username: &str) -> Result<Option<User>> {
    Ok(sqlx::query_as("SELECT * FROM users WHERE username = ?").bind(short_name(username)).fetch_optional(db).await?)
}

/// The account that a URL names.
pub async fn existing(db: &mut Connection, username: &str) -> Result<User> {
    by_username(db, username).await?.ok_or(Error::NotFound("user"))
}

pub async fn admins(db: &mut Connection) -> Result<Vec<UserId>> {
    let ids = sqlx::query_scalar("SELECT id FROM users WHERE admin AND status = 'active'").fetch_all(db).await?;
    Ok(ids.into_iter().map(UserId).collect())
}

/// The approved account of that name, or a problem for `field`.
pub async fn active(db: &mut Connection, field: &str, username: &str) -> Result<User> {
    let user = by_username(db, username).await?.filter(|user| user.account.status == Status::Active);
    user.ok_or_else(|| Error::invalid(field, format!("No active account has the user name “{}”.", username.trim())))
}

pub async fn owner_of_email(db: &mut Connection, email: &str) -> Result<Option<User>> {
    Ok(sqlx::query_as("SELECT * FROM users WHERE email = ? AND owns_email")
        .bind(email.trim())
        .fetch_optional(db)
        .await?)
}

/// What a new account says about itself.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub name: String,
    pub username: String,
    pub email: String,
    pub affiliation: String,
    pub purpose: String,
    /// From the browser, and ignored if unknown.
    pub timezone: String,
}

impl Profile {
    /// The name and the affiliation.
    pub fn described(&self, check: &mut Check) -> (String, String) {
        let name = check.filled("name", &self.name);
        (check.line("name", name, 100), check.line("affiliation", &self.affiliation, 200))
    }

    pub fn checked(&self, check: &mut Check) -> Self {
        let (name, affiliation) = self.described(check);
        Self {
            name,
            username: check.short_name("username", &self.username),
            email: check.email("email", &self.email),
            affiliation,
            purpose: check.prose("purpose", &self.purpose, 2000),
            timezone: self.timezone.clone(),
        }
    }

    /// What a guesser would try first.
    pub fn known_words(&self) -> Vec<String> {
        super::password::known_words([&self.name, &self.username, &self.email])
    }
}

pub struct NewUser<'a> {
    pub profile: &'a Profile,
    pub status: Status,
    pub admin: bool,
    pub password_hash: &'a str,
    pub password_temporary: bool,
}

impl<'a> NewUser<'a> {
    /// An active user who has no password yet.
    pub fn plain(profile: &'a Profile) -> Self {
        Self { profile, status: Status::Active, admin: false, password_hash: "", password_temporary: false }
    }
}

/// A rejected account gives up its name to whoever asks for it, and so does one whose confirmation link has expired.
pub async fn insert(db: &mut Connection, new: NewUser<'_>, now: i64) -> Result<UserId> {
    let Profile { name, username, email, affiliation, purpose, timezone } = new.profile;
    sqlx::query(
        "DELETE FROM users
         WHERE username = ? AND (status = 'rejected' OR (status = 'unconfirmed' AND created_at < ?))
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE user_id = users.id UNION ALL SELECT 1 FROM members WHERE user_id = users.id)",
    )
    .bind(username)
    .bind(now - super::address::CONFIRM_WITHIN)
    .execute(&mut *db)
    .await?;
    let mut check = Check::default();
    if by_username(db, username).await?.is_some() {
        check.fail("username", format!("The user name {username} is taken. Choose another."));
    }
    if new.status == Status::Active
        && let Some(owner) = owner_of_email(db, email).await?
    {
        check.fail("email", format!("This address belongs to the account {}.", owner.account.username));
    }
    check.finish()?;
    let inserted = sqlx::query(
        "INSERT INTO users (username, name, email, affiliation, purpose, timezone, status, admin, password_hash,
             password_temporary, created_at)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )
    .bind(username)
    .bind(name)
    .bind(email)
    .bind(affiliation)
    .bind(purpose)
    .bind(timezone.parse::<Tz>().ok().map(Tz::name))
    .bind(word(new.status))
    .bind(new.admin)
    .bind(new.password_hash)
    .bind(new.password_temporary)
    .bind(now);
    Ok(UserId(inserted.execute(db).await?.last_insert_rowid()))
}
