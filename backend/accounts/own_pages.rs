//! The pages of one's own account.

use axum::extract::Path;
use frontend::Form;
use frontend::pages::{account, password};

use super::{change, sessions, tokens};
use crate::web::{Member, Posted, Reply, Visit};

async fn show(visit: &Member, new_token: Option<String>, form: Form) -> Reply {
    let tokens = tokens::list(&visit.app.db, &visit.actor).await?;
    let account = visit.logged_in()?.account.clone();
    visit.form_page(form, |form| account::page(account, tokens, new_token, form))
}

pub async fn account(visit: Member) -> Reply {
    show(&visit, None, Form::default()).await
}

pub async fn set_zone(visit: Member, posted: Posted) -> Reply {
    match change::set_zone(&visit.app, &visit.actor, posted.text("timezone")).await {
        Ok(()) => visit.done("/account", "Your time zone is saved."),
        Err(error) => show(&visit, None, posted.refused(error)?).await,
    }
}

pub async fn create_token(visit: Member, posted: Posted) -> Reply {
    match tokens::create(&visit.app.db, &visit.actor, visit.actor.id, posted.text("label"), visit.now).await {
        Ok(token) => show(&visit, Some(token), Form::default()).await,
        Err(error) => show(&visit, None, posted.refused(error)?).await,
    }
}

pub async fn revoke_token(visit: Member, Path(id): Path<i64>, _: Posted) -> Reply {
    tokens::revoke(&visit.app.db, &visit.actor, id).await?;
    visit.done("/account", "The token is revoked.")
}

pub async fn password_form(visit: Visit) -> Reply {
    let temporary = visit.logged_in()?.approved()?.password_temporary;
    visit.page(|| password::change(Form::default(), temporary, visit.app.config.passwords.unmet()))
}

pub async fn change_password(visit: Visit, posted: Posted) -> Reply {
    let (user, current, new) = (visit.logged_in()?, posted.text("current"), posted.text("password"));
    match change::change_password(&visit.app, user, current, new, visit.client, visit.now).await {
        Ok(changed) => {
            sessions::begin(&visit.session, &changed, visit.now).await?;
            visit.done(if user.password_temporary { "/" } else { "/account" }, "Your password is changed.")
        }
        Err(error) => {
            let rules = visit.app.config.passwords.unmet();
            visit.refuse(error, posted, |form| password::change(form, user.password_temporary, rules))
        }
    }
}
