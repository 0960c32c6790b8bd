//! The pages of one's own profile, mail, keys and tokens.

use axum::extract::{Path, State};
use frontend::Form;
use frontend::pages::{account, keys};

use super::{address, change, ssh_keys, tokens};
use crate::app::App;
use crate::db::word;
use crate::error::Result;
use crate::mail::choices;
use crate::web::{Bearer, Member, Posted, Reply};

async fn show(visit: &Member, form: Form) -> Reply {
    let choices = choices::get(&visit.app.db, &visit.actor, visit.now).await?;
    let own = account::Own {
        account: visit.logged_in()?.account.clone(),
        choices,
        mail_on: visit.app.post.on,
        recent: visit.recent().is_ok(),
    };
    visit.form_page(form, |form| account::page(own, form))
}

async fn saved(visit: &Member, outcome: Result, posted: Posted, message: &str) -> Reply {
    match outcome {
        Ok(()) => visit.done("/account", message),
        Err(error) => show(visit, posted.refused(error)?).await,
    }
}

pub async fn account(visit: Member) -> Reply {
    show(&visit, Form::default()).await
}

pub async fn set_profile(visit: Member, posted: Posted) -> Reply {
    let outcome = change::set_profile(&visit.app, &visit.actor, &posted.parse()?, visit.now).await;
    saved(&visit, outcome, posted, "Your profile is saved.").await
}

pub async fn change_email(visit: Member, posted: Posted) -> Reply {
    let outcome = address::change(&visit.app, visit.recent()?, posted.text("email"), visit.now).await;
    let message =
        if visit.app.post.on { "Follow the link that we sent to the new address." } else { "Your address is changed." };
    saved(&visit, outcome, posted, message).await
}

pub async fn confirm_again(visit: Member, posted: Posted) -> Reply {
    saved(&visit, address::send_again(&visit.app, &visit.actor, visit.now).await, posted, "The link is on its way.")
        .await
}

pub async fn choose_mail(visit: Member, posted: Posted) -> Reply {
    let topics = account::topics(visit.actor.is_admin()).map(|(topic, _)| topic);
    let muted: Vec<_> = topics.filter(|topic| posted.text(&word(topic)) != "true").collect();
    let outcome = choices::set(&visit.app.db, &visit.actor, &muted, posted.text("job_mail")).await;
    saved(&visit, outcome, posted, "Your choice of mail is saved.").await
}

async fn show_keys(visit: &Member, new_token: Option<String>, form: Form) -> Reply {
    let (db, actor) = (&visit.app.db, &visit.actor);
    let own = keys::Keys {
        tokens: tokens::list(db, actor).await?,
        ssh_keys: ssh_keys::list(db, actor).await?,
        unix_account: visit.logged_in()?.account.unix_account.clone(),
        recent: visit.recent().is_ok(),
        new_token,
    };
    visit.form_page(form, |form| keys::page(own, form))
}

pub async fn keys(visit: Member) -> Reply {
    show_keys(&visit, None, Form::default()).await
}

pub async fn create_token(visit: Member, posted: Posted) -> Reply {
    let (app, actor) = (&visit.app, &visit.actor);
    match tokens::create(&app.db, &app.post, actor, actor.id, &posted.form, visit.now).await {
        Ok(token) => show_keys(&visit, Some(token), Form::default()).await,
        Err(error) => show_keys(&visit, None, posted.refused(error)?).await,
    }
}

pub async fn revoke_token(visit: Member, Path(id): Path<i64>, _: Posted) -> Reply {
    tokens::revoke(&visit.app.db, &visit.actor, id, visit.now).await?;
    visit.done("/account/keys", "The token is revoked.")
}

pub async fn add_key(visit: Member, mut posted: Posted) -> Reply {
    match ssh_keys::add(&visit.app, visit.recent()?, posted.text("key"), visit.now).await {
        Ok(()) => visit.done("/account/keys", "The key is added."),
        Err(error) => {
            if ssh_keys::is_private(posted.text("key")) {
                posted.form.set("key", "");
            }
            show_keys(&visit, None, posted.refused(error)?).await
        }
    }
}

pub async fn remove_key(visit: Member, Path(id): Path<i64>, _: Posted) -> Reply {
    ssh_keys::remove(&visit.app, &visit.actor, id, visit.now).await?;
    visit.done("/account/keys", "The key is removed.")
}

pub async fn authorized_keys(
    State(app): State<App>,
    Bearer(token): Bearer,
    Path(unix_account): Path<String>,
) -> Result<String> {
    ssh_keys::authorized(&app.db, &token, &unix_account).await
}
