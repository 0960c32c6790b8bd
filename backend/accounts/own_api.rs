//! The API's calls about one's own account. Whatever adds a way into it takes a password, and never a token.

use std::net::SocketAddr;

use axum::Json;
use axum::extract::{ConnectInfo, Path, State};
use axum::http::StatusCode;
use frontend::data::{Account, ApiToken, MailChoices, Scope, SshKey, Time};
use schemars::JsonSchema;
use serde::Serialize;

use super::login::{self, Entry};
use super::{change, ssh_keys, store, tokens, totp};
use crate::app::App;
use crate::clock;
use crate::db::word;
use crate::error::{Error, Result};
use crate::input::Check;
use crate::mail::choices;
use crate::web::{Caller, Done, Fields, Posted};

#[derive(Serialize, JsonSchema)]
pub struct NewToken {
    token: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Own {
    #[serde(flatten)]
    account: Account,
    #[serde(flatten)]
    mail: MailChoices,
    timezone: String,
    token_scopes: Vec<Scope>,
    token_expires_at: Time,
}

pub async fn log_in(
    State(app): State<App>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    fields: Fields,
) -> Result<(StatusCode, Json<NewToken>)> {
    let (from, now) = (peer.ip(), clock::now());
    let user = match login::log_in(&app, fields.text("username"), fields.text("password"), from, now).await? {
        Entry::In(user) => *user,
        Entry::SecondStep(_) if fields.text("code").is_empty() => {
            return Err(Error::invalid("code", "This account also needs its code."));
        }
        Entry::SecondStep(step) => totp::second_step(&app, &step, fields.text("code"), from, now).await?,
    };
    let usual = [("label", "Made with a password"), ("scopes", Scope::USUAL), ("days", tokens::USUAL_DAYS)];
    let (actor, form) =
        (user.actor(&app.config, Some(from))?, fields.over(usual.map(|(key, value)| (key, value.into()))));
    let token = tokens::create(&app.db, &app.post, &actor, actor.id, &form, now).await?;
    Ok((StatusCode::CREATED, Json(NewToken { token })))
}

pub async fn log_out(call: Caller) -> Result<Done> {
    tokens::revoke(&call.app.db, &call.actor, call.token.id, call.now).await.map(Done)
}

async fn own(Caller { app, actor, now, token }: &Caller) -> Result<Own> {
    let user = store::by_id(&mut *app.db.read().await?, actor.id).await?;
    Ok(Own {
        timezone: user.zone.unwrap_or(app.machine.site.zone()).name().into(),
        account: user.account,
        mail: choices::get(&app.db, actor, *now).await?,
        token_scopes: token.scopes.clone(),
        token_expires_at: clock::time(token.expires_at),
    })
}

pub async fn account(call: Caller) -> Result<Json<Own>> {
    own(&call).await.map(Json)
}

pub async fn change(call: Caller, fields: Fields) -> Result<Json<Own>> {
    let Own { account: was, mail, timezone, .. } = own(&call).await?;
    let muted = Vec::from_iter(mail.muted.into_iter().map(word)).join(",");
    let present = [
        ("name", was.name),
        ("affiliation", was.affiliation),
        ("timezone", timezone),
        ("muted", muted),
        ("job_mail", mail.job_mail),
    ];
    let posted = Posted { form: fields.over(present) };
    let topics = "jobs, decisions, allocations, statements, expiry, requests or digest";
    let muted = Check::alone(|check| {
        Vec::from_iter(posted.form.all("muted").filter_map(|topic| check.choice("muted", topic, topics)))
    })?;
    choices::set(&call.app.db, &call.actor, &muted, posted.text("job_mail")).await?;
    change::set_profile(&call.app, &call.actor, &posted.parse()?, call.now).await?;
    account(call).await
}

pub async fn tokens(call: Caller) -> Result<Json<Vec<ApiToken>>> {
    tokens::list(&call.app.db, &call.actor).await.map(Json)
}

pub async fn revoke(call: Caller, Path(id): Path<i64>) -> Result<Done> {
    tokens::revoke(&call.app.db, &call.actor, id, call.now).await.map(Done)
}

pub async fn ssh_keys(call: Caller) -> Result<Json<Vec<SshKey>>> {
    ssh_keys::list(&call.app.db, &call.actor).await.map(Json)
}

pub async fn remove_key(call: Caller, Path(id): Path<i64>) -> Result<Done> {
    ssh_keys::remove(&call.app, &call.actor, id, call.now).await.map(Done)
}
