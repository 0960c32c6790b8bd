//! The pages of one's own password, second step and logins.

use axum::extract::Path;
use frontend::Form;
use frontend::pages::{password, security};

use super::{change, outside, sessions, totp};
use crate::web::{Member, Posted, Reply, Visit};

const PAGE: &str = "/account/security";

pub async fn page(visit: Member) -> Reply {
    let (app, actor) = (&visit.app, &visit.actor);
    let identities = outside::identities(&mut *app.db.read().await?, actor.id).await?;
    let own = security::Security {
        account: visit.logged_in()?.account.clone(),
        codes_left: totp::codes_left(&app.db, actor).await?,
        logins: sessions::list(&app.db, actor, visit.login()?, visit.now).await?,
        identities,
        providers: app.config.providers(),
        recent: visit.recent().is_ok(),
    };
    visit.page(|| security::page(own))
}

pub async fn password_form(visit: Visit) -> Reply {
    let temporary = visit.logged_in()?.approved()?.password_temporary;
    visit.page(|| password::change(Form::default(), temporary, visit.app.config.passwords.unmet()))
}

pub async fn change_password(visit: Visit, posted: Posted) -> Reply {
    let (user, current, new) = (visit.logged_in()?, posted.text("current"), posted.text("password"));
    match change::change_password(&visit.app, user, current, new, visit.client, visit.now).await {
        Ok(changed) => {
            visit.begin(&changed).await?;
            visit.done(if user.password_temporary { "/" } else { PAGE }, "Your password is changed.")
        }
        Err(error) => {
            let rules = visit.app.config.passwords.unmet();
            visit.refuse(error, posted, |form| password::change(form, user.password_temporary, rules))
        }
    }
}

pub async fn totp_form(visit: Member) -> Reply {
    if visit.recent().is_err() || visit.logged_in()?.account.has_totp {
        return visit.go(PAGE);
    }
    let offer = totp::offer(&visit.app, &visit.actor, None)?;
    visit.page(|| security::set_up(offer, Form::default()))
}

pub async fn turn_on_totp(mut visit: Member, posted: Posted) -> Reply {
    match totp::turn_on(&visit.app, visit.recent()?, posted.text("secret"), posted.text("code"), visit.now).await {
        Ok((user, codes)) => {
            visit.continue_as(&user).await?;
            visit.page(|| security::recovery_codes(codes))
        }
        Err(error) => {
            let offer = totp::offer(&visit.app, &visit.actor, Some(posted.text("secret")))?;
            visit.refuse(error, posted, |form| security::set_up(offer, form))
        }
    }
}

pub async fn renew_codes(visit: Member, _: Posted) -> Reply {
    let codes = totp::renew_codes(&visit.app, visit.recent()?, visit.now).await?;
    visit.page(|| security::recovery_codes(codes))
}

pub async fn turn_off_totp(visit: Member, _: Posted) -> Reply {
    totp::turn_off(&visit.app, visit.recent()?, &visit.actor.username, visit.now).await?;
    visit.done(PAGE, "Two-step login is off.")
}

pub async fn end_logins(visit: Member, posted: Posted) -> Reply {
    sessions::end(&visit.app.db, &visit.actor, posted.text("login"), visit.login()?, visit.now).await?;
    visit.done(
        PAGE,
        if posted.text("login").is_empty() {
            "Every other browser is logged out."
        } else {
            "That browser is logged out."
        },
    )
}

pub async fn detach(visit: Member, Path(id): Path<i64>, _: Posted) -> Reply {
    outside::detach(&visit.app, visit.recent()?, id, visit.now).await?;
    visit.done(PAGE, "That way to log in is removed.")
}
