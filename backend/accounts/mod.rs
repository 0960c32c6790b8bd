//! People: who they are, how they get in, and what an admin decides about them.

pub mod admin;
pub mod admin_pages;
pub mod change;
pub mod entry_pages;
pub mod links;
pub mod login;
pub mod own_pages;
pub mod password;
pub mod register;
pub mod sessions;
pub mod setup;
pub mod store;
pub mod tokens;

use chrono_tz::Tz;
use frontend::data::{Account, Status};
use scheduler_bridge::host::Owner;

use crate::error::{Error, Result};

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
        Some(self)
            .filter(|_| self.account.status == Status::Active)
            .ok_or(Error::Forbidden("Your account is not approved."))
    }

    /// Only someone who is approved, and has a password of their own, can act.
    pub fn actor(&self) -> Result<Actor> {
        let Account { username, admin, .. } = &self.approved()?.account;
        if self.password_temporary {
            return Err(Error::Forbidden(
                "This account must first log in with a browser, and choose its own password.",
            ));
        }
        Ok(Actor { id: self.id(), username: username.clone(), admin: *admin })
    }

    /// What a guesser would try first.
    pub fn known_words(&self) -> Vec<String> {
        password::known_words([&self.account.name, &self.account.username, &self.account.email])
    }

    /// Whose files and processes theirs are, outside any project.
    pub fn owner(&self) -> Owner {
        let Account { id, username, unix_account, .. } = &self.account;
        Owner { id: *id as u32, name: username.clone(), link: unix_account.clone(), projects: Vec::new() }
    }
}

/// Proof that someone may use the portal. Every operation demands one, and only this module can make one.
#[derive(Clone, Debug)]
pub struct Actor {
    pub id: UserId,
    pub username: String,
    admin: bool,
}

impl Actor {
    /// Whoever runs `gpuport admin`: they can open the data folder, so nothing could be kept from them.
    pub fn operator() -> Self {
        Self { id: UserId(0), username: "the operator".into(), admin: true }
    }

    pub fn is_admin(&self) -> bool {
        self.admin
    }

    pub fn require_admin(&self) -> Result {
        if self.admin { Ok(()) } else { Err(Error::Forbidden("Only an admin can do this.")) }
    }
}
