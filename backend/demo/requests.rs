//! Invented requests: some that were decided, and some for whoever tries the demo to decide.

use frontend::Form;
use frontend::data::Kind;

use crate::accounts::{Actor, store};
use crate::app::App;
use crate::clock::{self, DAY, HOUR};
use crate::error::Result;
use crate::requests::{ask, decide};

enum Fate {
    Waits,
    Approved(&'static str),
    Rejected(&'static str),
}

/// Who asks, for what, the fields as a URL's query, the reason, and what came of it.
const REQUESTS: [(&str, Kind, &str, &str, Fate); 9] = [
    (
        "lead",
        Kind::Network,
        "project=demo&destination=192.0.2.10&ports=443",
        "The microscope's archive.",
        Fate::Approved(""),
    ),
    (
        "member",
        Kind::Limit,
        "gpus=4",
        "One run needs four cards' memory.",
        Fate::Approved("gpus=2&answer=Try two first."),
    ),
    (
        "outsider",
        Kind::Network,
        "destination=0.0.0.0/0&ports=1-65535",
        "Downloads.",
        Fate::Rejected("Name the hosts that you need."),
    ),
    ("lead", Kind::TopUp, "project=demo&hours=2000", "Reviewers asked for three more ablations.", Fate::Waits),
    (
        "member",
        Kind::Project,
        "name=cells&title=Cell tracking (invented)&hours=5000&member_cap=2000",
        "A follow-up with two students.",
        Fate::Waits,
    ),
    ("outsider", Kind::Renewal, "project=other&hours=30000", "The grant runs for another year.", Fate::Waits),
    ("outsider", Kind::Limit, "project=other&time=5d", "Pretraining cannot resume from a checkpoint yet.", Fate::Waits),
    (
        "member",
        Kind::Network,
        "destination=10.20.0.0/24&ports=5432",
        "The institute's annotation database.",
        Fate::Waits,
    ),
    ("outsider", Kind::Join, "project=demo", "I am helping with the evaluation.", Fate::Waits),
];

fn form(query: &str) -> Form {
    Form { values: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(), problems: Vec::new() }
}

async fn actor(app: &App, username: &str) -> Result<Actor> {
    store::existing(&mut *app.db.read().await?, username).await?.actor(&app.config, None)
}

pub async fn invent(app: &App, now: i64) -> Result {
    let admin = actor(app, "admin").await?;
    for (hours_ago, (username, kind, fields, reason, fate)) in (1..=REQUESTS.len() as i64).rev().zip(REQUESTS) {
        let (mut fields, at) = (form(fields), now - 2 * hours_ago * HOUR);
        let days = if kind.is_exception() { 60 } else { 545 };
        fields.set("until", clock::day_of(now + days * DAY, app.machine.site.zone()).to_string());
        fields.set("reason", reason);
        let id = ask::ask(app, &actor(app, username).await?, kind, &fields, at).await?;
        match fate {
            Fate::Waits => {}
            Fate::Approved(changes) => drop(decide::approve(app, &admin, id, &form(changes), at + HOUR).await?),
            Fate::Rejected(answer) => drop(decide::reject(app, &admin, id, answer, at + HOUR).await?),
        }
    }
    Ok(())
}
