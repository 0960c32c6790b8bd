//! People: who they are, how they get in, and what an admin decides about them.

pub mod address;
pub mod admin;
pub mod admin_api;
pub mod admin_pages;
pub mod change;
pub mod class_list;
pub mod entry_pages;
mod hashing;
pub mod imported;
pub mod links;
pub mod login;
pub mod outside;
pub mod own_api;
pub mod own_pages;
pub mod password;
pub mod register;
pub mod security_pages;
pub mod sessions;
pub mod setup;
pub mod ssh_keys;
pub mod standing;
pub mod store;
pub mod tokens;
pub mod totp;
pub mod unix;

use std::net::IpAddr;

use chrono_tz::Tz;
use frontend::data::{Account, Status};
use scheduler_bridge::host::Owner;
use serde_json::Value;

use crate::audit::By;
use crate::config::Config;
use crate::db::Connection;
use crate::error::{Error, Result};
use crate::mail::{Letter, Post};

scheduler_bridge::whole_number!(UserId);

/// An account with its secrets, in any state.
#[derive(Clone)]
pub struct User {
    pub account: Account,
    pub zone: Option<Tz>,
    password_hash: String,
    password_version: i64,
    pub password_temporary: bool,
}

impl User {
    pub fn id(&self) -> UserId {
        UserId(self.account.id)
    }

    pub fn approved(&self) -> Result<&Self> {
        (self.account.status == Status::Active).then_some(self).ok_or(Error::Forbidden("Your account is not approved."))
    }

    /// Only someone who is approved, and has a password of their own, can act.
    pub fn actor(&self, config: &Config, client: Option<IpAddr>) -> Result<Actor> {
        let Account { username, admin, unix_account, .. } = &self.approved()?.account;
        if self.password_temporary {
            return Err(Error::Forbidden(
                "This account must first log in with a browser, and choose its own password.",
            ));
        }
        Ok(Actor {
            id: self.id(),
            username: username.clone(),
            unix_account: unix_account.clone(),
            admin: *admin && !self.owes_totp(config),
            client,
        })
    }

    /// An admin who must set up two-step login before they have an admin's rights.
    pub fn owes_totp(&self, config: &Config) -> bool {
        self.account.admin && config.require_totp_for_admins && !self.account.has_totp
    }

    /// What a guesser would try first.
    pub fn known_words(&self) -> Vec<String> {
        password::known_words([&self.account.name, &self.account.username, &self.account.email])
    }

    /// Whose files and processes theirs are, outside any project.
    pub fn owner(&self) -> Owner {
        owner(self.id(), &self.account.username, &self.account.unix_account)
    }
}

fn owner(id: UserId, username: &str, unix_account: &Option<String>) -> Owner {
    Owner { id: id.0 as u32, name: username.into(), link: unix_account.clone(), projects: Vec::new() }
}

/// Proof that someone may use the portal. Every operation demands one, and only this module can make one.
#[derive(Clone, Debug)]
pub struct Actor {
    pub id: UserId,
    pub username: String,
    unix_account: Option<String>,
    admin: bool,
    client: Option<IpAddr>,
}

impl Actor {
    /// Whoever runs `gpuport admin`: they can open the data folder, so nothing could be kept from them.
    pub fn operator() -> Self {
        Self { id: UserId(0), username: "the operator".into(), unix_account: None, admin: true, client: None }
    }

    pub fn owner(&self) -> Owner {
        owner(self.id, &self.username, &self.unix_account)
    }

    /// For the audit log.
    pub fn at(&self, now: i64) -> By {
        By::new(&self.username, self.client, now)
    }

    pub fn without_admin_rights(self) -> Self {
        Self { admin: false, ..self }
    }

    pub fn is_admin(&self) -> bool {
        self.admin
    }

    pub fn require_admin(&self) -> Result {
        if self.admin { Ok(()) } else { Err(Error::Forbidden("Only an admin can do this.")) }
    }
}

/// A change to how an account is secured.
pub struct SecurityEvent<'a> {
    pub event: &'static str,
    /// The subject of the mail.
    pub what: &'a str,
    pub detail: &'a str,
}

impl SecurityEvent<'_> {
    /// Logs it, and tells the account's owner.
    pub async fn record(self, db: &mut Connection, post: &Post, by: &By, user: UserId) -> Result {
        let Self { event, what, detail } = self;
        let username = &store::by_id(db, user).await?.account.username;
        by.did(db, event, username, if detail.is_empty() { Value::Null } else { detail.into() }).await?;
        post.send(db, &[user], Letter::Security { username, what, detail }, by.at).await
    }
}

/// An actor who logged in a short while ago. Whatever adds or removes a way into an account demands one.
#[derive(Clone, Copy)]
pub struct Recent<'a>(&'a Actor);

impl<'a> Recent<'a> {
    pub fn new(actor: &'a Actor, login: &sessions::Login, now: i64) -> Result<Self> {
        let stale = Error::Forbidden("For this you must have logged in within the last 15 minutes. Log in again.");
        if login.is_recent(now) { Ok(Self(actor)) } else { Err(stale) }
    }
}
