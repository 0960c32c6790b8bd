//! The pages that need no login.

use axum::extract::Query;
use frontend::Form;
use frontend::pages::{entry, password};

use super::store::Profile;
use super::{change, login, register, sessions, setup};
use crate::clock::MINUTE;
use crate::throttle::{Limit, client};
use crate::web::{Posted, Reply, Visit};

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
    match setup::create_first_admin(&visit.app, token, &posted.parse()?, password, visit.now).await {
        Ok(user) => {
            sessions::begin(&visit.session, &user, visit.now).await?;
            visit.done("/", "You are the admin, and the starter project is ready for your first job.")
        }
        Err(error) => visit.refuse(error, posted, |form| entry::setup(form, visit.app.config.passwords.unmet())),
    }
}

pub async fn register_form(visit: Visit) -> Reply {
    visit.page(|| entry::register(Form::default(), visit.app.config.passwords.unmet()))
}

pub async fn register(visit: Visit, posted: Posted) -> Reply {
    match register::register(&visit.app, &posted.parse()?, posted.text("password"), visit.client, visit.now).await {
        Ok(()) => visit.go("/register/sent"),
        Err(error) => visit.refuse(error, posted, |form| entry::register(form, visit.app.config.passwords.unmet())),
    }
}

pub async fn registered(visit: Visit) -> Reply {
    visit.page(|| entry::registered(visit.app.post.on))
}

pub async fn confirm_form(visit: Visit, query: Query<Vec<(String, String)>>) -> Reply {
    let token = prefilled(query, "token").value("token");
    let user = register::to_confirm(&visit.app, &token, visit.now).await?;
    visit.page(|| entry::confirm(token, user.account.username))
}

pub async fn confirm(visit: Visit, posted: Posted) -> Reply {
    register::confirm(&visit.app, posted.text("token"), visit.now).await?;
    visit.go("/confirm/done")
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
    visit.page(|| entry::login(prefilled(query, "next")))
}

pub async fn log_in(visit: Visit, posted: Posted) -> Reply {
    match login::log_in(&visit.app, posted.text("username"), posted.text("password"), visit.client, visit.now).await {
        Ok(user) => {
            sessions::begin(&visit.session, &user, visit.now).await?;
            // Browsers read `//host` and `/\host` as another site, and drop tabs and line breaks first.
            let next = posted.text("next");
            let local = next.starts_with('/') && !next.starts_with("//");
            visit.go(if local && next.chars().all(|c| c.is_ascii_graphic() && c != '\\') { next } else { "/" })
        }
        Err(error) => visit.refuse(error, posted, entry::login),
    }
}

pub async fn log_out(visit: Visit, _: Posted) -> Reply {
    visit.session.flush().await?;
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
            sessions::begin(&visit.session, &user, visit.now).await?;
            visit.done("/", "Your password is set.")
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
