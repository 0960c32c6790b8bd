//! The pages between a provider and an account.

use axum::extract::Query;
use frontend::Form;
use frontend::pages::arrival;

use super::oidc::{self, Answer, Trip};
use super::{Arrival, Welcome};
use crate::accounts::entry_pages::{enter, refuse_login};
use crate::accounts::login;
use crate::accounts::register::{self, Credential};
use crate::clock::MINUTE;
use crate::error::Result;
use crate::input::short_name;
use crate::throttle::{Limit, client};
use crate::web::{Member, Posted, Reply, Visit};

/// Each makes the server call the provider.
const TRIPS_BY_CLIENT: Limit = Limit { name: "OpenID Connect by client", attempts: 600, seconds: 5 * MINUTE };

fn count_trip(visit: &Visit) -> Result {
    visit.app.throttle.count(&[visit.app.throttle.counter(TRIPS_BY_CLIENT, client(visit.client))], visit.now)
}

pub async fn set_out(visit: Visit, query: Query<Vec<(String, String)>>) -> Reply {
    count_trip(&visit)?;
    let typed = Posted::of_query(query);
    match oidc::set_out(&visit.app, typed.text("next").chars().take(500).collect()).await {
        Ok((url, trip)) => {
            visit.keep("trip", &serde_json::to_string(&trip)?);
            visit.go(&url)
        }
        Err(error) => refuse_login(&visit, error, typed),
    }
}

pub async fn come_back(visit: Visit, Query(answer): Query<Answer>) -> Reply {
    count_trip(&visit)?;
    let trip = visit.take("trip").and_then(|text| serde_json::from_str::<Trip>(&text).ok());
    let next = trip.as_ref().map(|trip| trip.next.clone()).unwrap_or_default();
    let arrival = oidc::come_back(&visit.app, trip, answer).await;
    arrive(&visit, arrival, Posted { form: Form::of([("next", next)]) }).await
}

/// `posted` is the login form.
pub async fn arrive(visit: &Visit, arrival: Result<Arrival>, posted: Posted) -> Reply {
    match async { super::welcome(&visit.app, arrival?, visit.client, visit.now).await }.await {
        Ok(Welcome::Known(entry)) => enter(visit, entry, posted.text("next")).await,
        Ok(Welcome::Stranger(token)) => {
            visit.keep("arrival", &token);
            visit.go("/login/new")
        }
        Err(error) => refuse_login(visit, error, posted),
    }
}

/// The token stays in a cookie, so that no link can make someone attach another person's identity.
async fn arrived(visit: &Visit) -> Result<(String, Arrival)> {
    let token = visit.kept("arrival").unwrap_or_default();
    Ok((token.clone(), Arrival::open(&mut *visit.app.db.read().await?, &token, visit.now).await?))
}

pub async fn stranger(visit: Visit) -> Reply {
    let (_, arrival) = arrived(&visit).await?;
    if let Ok(member) = Member::new(visit.clone()) {
        return visit.page(|| arrival::attach(arrival.label(), member.actor.username));
    }
    let username = short_name(arrival.username.split('@').next().unwrap_or_default());
    let form = Form::of([("username", username), ("name", arrival.name.clone()), ("email", arrival.email.clone())]);
    visit.page(|| arrival::register(form, arrival.label(), arrival.approved))
}

pub async fn register(visit: Visit, posted: Posted) -> Reply {
    let (app, (token, arrival)) = (&visit.app, arrived(&visit).await?);
    match register::register(app, &posted.parse()?, Credential::Outside(&token), visit.client, visit.now).await {
        Ok(user) => {
            enter(&visit, login::admit(app, user, &arrival.provider, visit.client, visit.now).await?, "/").await
        }
        Err(error) => visit.refuse(error, posted, |form| arrival::register(form, arrival.label(), arrival.approved)),
    }
}

pub async fn attach(visit: Member, _: Posted) -> Reply {
    super::attach_to_own(&visit.app, visit.recent()?, &arrived(&visit).await?.0, visit.now).await?;
    visit.done("/account/security", "You can now log in that way too.")
}
