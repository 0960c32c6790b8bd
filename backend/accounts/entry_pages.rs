//! The pages that need no login.

use axum::extract::Query;
use frontend::Form;
use frontend::pages::{entry, password};

use super::login::Entry;
use super::outside::{self, ldap};
use super::register::Credential;
use super::store::Profile;
use super::{address, change, login, register, setup};
use crate::clock::MINUTE;
use crate::error::Error;
use crate::projects::invitations;
use crate::throttle::{Limit, client};
use crate::web::{Posted, Reply, Visit, local};

const METER_BY_CLIENT: Limit = Limit { name: "password meter by client", attempts: 600, seconds: MINUTE };

/// A form filled from the URL's query, of which only `name` is taken.
fn prefilled(Query(query): Query<Vec<(String, String)>>, name: &str) -> Form {
    Form { values: query.into_iter().filter(|(key, _)| key == name).collect(), problems: Vec::new() }
}

pub async fn setup_form(visit: Visit, query: Query<Vec<(String, String)>>) -> Reply {
    let form = prefilled(query, "token");
    setup::check_link(&visit.app, &form.value("token"), visit.now).await?;
    visit.page(|| entry::setup(form, visit.app.config.passwords.unmet()))
}

pub async fn set_up(visit: Visit, posted: Posted) -> Reply {
    let (token, password) = (posted.text("token"), posted.text("password"));
    match setup::create_first_admin(
        &visit.app,
        token,
        &posted.parse()?,
        password,
        posted.text("internet") == "true",
        visit.client,
        visit.now,
    )
    .await
    {
        Ok(user) => {
            visit.begin(&user).await?;
            visit.done("/", "You are the admin, and the starter project is ready for your first job.")
        }
        Err(error) => visit.refuse(error, posted, |form| entry::setup(form, visit.app.config.passwords.unmet())),
    }
}

async fn show_register(visit: &Visit, mut posted: Posted, error: Option<Error>) -> Reply {
    let (config, token) = (&visit.app.config, posted.text("invitation"));
    let invitation = match token {
        "" => None,
        token => Some(invitations::open(&mut *visit.app.db.read().await?, token, visit.now).await?),
    };
    invitation.iter().for_each(|invitation| posted.form.set("email", &invitation.email));
    let gate = entry::Gate {
        invited_to: invitation.map(|invitation| invitation.project),
        invitation_only: config.registration.invitation_only,
        domain_rule: config.registration.domain_rule(),
        providers: config.providers(),
    };
    let page = |form| entry::register(form, config.passwords.unmet(), gate);
    match error {
        Some(error) => visit.refuse(error, posted, page),
        None => visit.page(|| page(posted.form)),
    }
}

pub async fn register_form(visit: Visit, query: Query<Vec<(String, String)>>) -> Reply {
    show_register(&visit, Posted { form: prefilled(query, "invitation") }, None).await
}

pub async fn register(visit: Visit, posted: Posted) -> Reply {
    let (app, invitation) = (&visit.app, posted.text("invitation"));
    let credential = Credential::Password { password: posted.text("password"), invitation };
    match register::register(app, &posted.parse()?, credential, visit.client, visit.now).await {
        Ok(_) if invitation.is_empty() => visit.go("/register/sent"),
        Ok(user) => enter(&visit, login::admit(app, user, "password", visit.client, visit.now).await?, "/").await,
        Err(error) => show_register(&visit, posted, Some(error)).await,
    }
}

pub async fn registered(visit: Visit) -> Reply {
    visit.page(|| entry::registered(visit.app.post.on))
}

pub async fn confirm_form(visit: Visit, query: Query<Vec<(String, String)>>) -> Reply {
    let token = prefilled(query, "token").value("token");
    let user = address::to_confirm(&visit.app, &token, visit.now).await?;
    visit.page(|| entry::confirm(token, user.account.username))
}

pub async fn confirm(visit: Visit, posted: Posted) -> Reply {
    match address::confirm(&visit.app, posted.text("token"), visit.client, visit.now).await? {
        true => visit.go("/confirm/done"),
        false => visit.done("/", "The address is confirmed."),
    }
}

pub async fn send_again(visit: Visit, posted: Posted) -> Reply {
    let user = visit.logged_in()?;
    match register::send_again(&visit.app, user, posted.text("email"), visit.client, visit.now).await {
        Ok(()) => visit.done("/", "The link is on its way."),
        Err(error) => visit.refuse(error, posted, |form| entry::standing(&user.account, form)),
    }
}

pub async fn confirmed(visit: Visit) -> Reply {
    visit.page(entry::confirmed)
}

pub async fn login_form(visit: Visit, query: Query<Vec<(String, String)>>) -> Reply {
    visit.page(|| entry::login(prefilled(query, "next"), visit.app.config.providers()))
}

pub(super) fn refuse_login(visit: &Visit, error: Error, posted: Posted) -> Reply {
    visit.refuse(error, posted, |form| entry::login(form, visit.app.config.providers()))
}

/// Logs in and goes on to `next`, or asks for a code first.
pub(super) async fn enter(visit: &Visit, entry: Entry, next: &str) -> Reply {
    match entry {
        Entry::In(user) => visit.begin(&user).await.and_then(|()| visit.go(local(next, "/"))),
        Entry::SecondStep(token) => {
            visit.page(|| entry::second_step(Form::of([("token", token), ("next", next.into())])))
        }
    }
}

pub async fn log_in(visit: Visit, posted: Posted) -> Reply {
    let (app, name, password) = (&visit.app, posted.text("username"), posted.text("password"));
    if posted.text("with") == "ldap" {
        let arrival = ldap::verify(app, name, password, visit.client, visit.now).await;
        return outside::pages::arrive(&visit, arrival, posted).await;
    }
    match login::log_in(app, name, password, visit.client, visit.now).await {
        Ok(entry) => enter(&visit, entry, posted.text("next")).await,
        Err(error) => refuse_login(&visit, error, posted),
    }
}

pub async fn second_step(visit: Visit, posted: Posted) -> Reply {
    match super::totp::second_step(&visit.app, posted.text("token"), posted.text("code"), visit.client, visit.now).await
    {
        Ok(user) => enter(&visit, Entry::In(Box::new(user)), posted.text("next")).await,
        Err(error) => visit.refuse(error, posted, entry::second_step),
    }
}

pub async fn log_out(visit: Visit, _: Posted) -> Reply {
    visit.session.flush().await?;
    visit.take("arrival");
    visit.done("/login", "You are logged out.")
}

pub async fn reset_form(visit: Visit) -> Reply {
    visit.page(|| password::ask_reset(Form::default()))
}

pub async fn ask_reset(visit: Visit, posted: Posted) -> Reply {
    match change::ask_reset(&visit.app, posted.text("email"), visit.client, visit.now).await {
        Ok(()) => visit.go("/reset/sent"),
        Err(error) => visit.refuse(error, posted, password::ask_reset),
    }
}

pub async fn reset_asked(visit: Visit) -> Reply {
    visit.page(|| entry::reset_asked(visit.app.post.on))
}

pub async fn choose_form(visit: Visit, query: Query<Vec<(String, String)>>) -> Reply {
    let form = prefilled(query, "token");
    let user = change::to_reset(&visit.app, &form.value("token"), visit.now).await?;
    visit.page(|| password::choose(form, user.account.username, visit.app.config.passwords.unmet()))
}

pub async fn choose(visit: Visit, posted: Posted) -> Reply {
    let username = change::to_reset(&visit.app, posted.text("token"), visit.now).await?.account.username;
    match change::reset_password(&visit.app, posted.text("token"), posted.text("password"), visit.client, visit.now)
        .await
    {
        Ok(user) => {
            let entry = login::admit(&visit.app, user, "reset link", visit.client, visit.now).await?;
            visit.keep("flash", "Your password is set.");
            enter(&visit, entry, "/").await
        }
        Err(error) => {
            visit.refuse(error, posted, |form| password::choose(form, username, visit.app.config.passwords.unmet()))
        }
    }
}

/// The password meter. It knows of the person what the form's own handler will know.
pub async fn judge_password(visit: Visit, posted: Posted) -> Reply {
    let app = &visit.app;
    app.throttle.count(&[app.throttle.counter(METER_BY_CLIENT, client(visit.client))], visit.now)?;
    let known = match (posted.form.get("email"), posted.form.get("token"), &visit.user) {
        (None, Some(token), _) => change::to_reset(app, token, visit.now).await?.known_words(),
        (None, None, Some(user)) => user.known_words(),
        _ => posted.parse::<Profile>()?.known_words(),
    };
    let rules = app.passwords.judge(posted.text("password"), known).await?;
    visit.parts(|| password::rules(&rules))
}
