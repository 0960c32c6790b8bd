//! Links many users of Slurm to their sign-ins at once, from a list with one pair a line.

use std::collections::HashSet;

use frontend::data::{LinkRow, Status};
use scheduler_bridge::problem::brief;

use super::reconcile::link_for;
use crate::accounts::{Actor, store, unix};
use crate::app::App;
use crate::error::{Error, Result};

pub const MAX_BYTES: usize = 1 << 20;
const MAX_PAIRS: usize = 10_000;
const HEADINGS: &str =
    "account address e-mail email login mail name or portal sign-in slurm unix unix_account user username";

/// Each imported user, with the one sign-in that has the same name or an address that begins so. That is only a guess.
pub async fn suggestions(app: &App, actor: &Actor) -> Result<String> {
    link_for(app, actor)?;
    let query = sqlx::query_scalar::<_, String>(
        "WITH free AS MATERIALIZED (SELECT username, lower(substr(email, 1, instr(email, '@') - 1)) AS box FROM users
                WHERE status = 'active' AND unix_account IS NULL),
            guesses AS MATERIALIZED (SELECT guess, min(username) AS username
                FROM (SELECT username AS guess, username FROM free UNION SELECT box, username FROM free) GROUP BY 1 HAVING count(*) = 1)
         SELECT u.unix_account || coalesce(' ' || g.username, '') FROM users u LEFT JOIN guesses g ON g.guess = lower(u.unix_account)
         WHERE u.status = 'imported' ORDER BY g.username IS NULL, u.unix_account LIMIT ?",
    );
    Ok(query.bind(MAX_PAIRS as u32).fetch_all(&mut *app.db.read().await?).await?.join("\n"))
}

/// Fills the row in as far as it is sound.
async fn check(app: &App, row: &mut LinkRow) -> Result {
    let mut db = app.db.read().await?;
    let user = match row.username.contains('@') {
        true => store::owner_of_email(&mut db, &row.username).await?,
        false => store::by_username(&mut db, &row.username).await?,
    };
    let user = user.filter(|user| user.account.status == Status::Active);
    let user = user.ok_or_else(|| {
        Error::invalid(
            "",
            format!("No active account is “{}”. The Unix account comes first on a line.", brief(&row.username)),
        )
    })?;
    let account = &user.account;
    (row.username, row.person) = (account.username.clone(), format!("{}, {}", account.name, account.email));
    if let Some(linked) = &account.unix_account {
        return Err(Error::invalid("", format!("They are linked to {linked} already.")));
    }
    let query = sqlx::query_as(
        "SELECT unix_account, (SELECT count(*) FROM jobs WHERE user_id = u.id), (SELECT count(*) FROM members WHERE user_id = u.id)
         FROM users u WHERE unix_account = ? AND status = 'imported'",
    );
    if let Some(imported) = query.bind(&row.unix_account).fetch_optional(&mut *db).await? {
        (row.unix_account, row.jobs, row.projects) = imported;
    }
    unix::check_free(&mut db, &user, Some(&row.unix_account)).await?;
    drop(db);
    unix::check_usable(app, &user, Some(&row.unix_account)).await
}

/// Of a line. If it has more than two and one address, the address stands for all after the first.
fn words(line: &str) -> Vec<&str> {
    let is_divider = |c: char| c.is_whitespace() || ",;|\"\u{feff}:=<>".contains(c);
    let mut words =
        Vec::from_iter(line.split('#').take(1).flat_map(|line| line.split(is_divider)).filter(|word| !word.is_empty()));
    if line.contains("slurm:") {
        words.retain(|word| *word != "slurm");
    }
    match Vec::from_iter(words.iter().skip(1).filter(|word| word.contains('@')))[..] {
        [address] => vec![words[0], address],
        _ => words,
    }
}

/// With `apply`, links those rows that have no problem. A line with one word is someone who is left for later.
pub async fn take(app: &App, actor: &Actor, list: &str, apply: bool, now: i64) -> Result<Vec<LinkRow>> {
    link_for(app, actor)?;
    let lines = list.replace("\r\n", "\n");
    let lines = (1..).zip(lines.split(['\n', '\r']).map(words)).filter(|(_, words)| words.len() > 1);
    let mut lines: Vec<_> = lines.take(MAX_PAIRS + 2).collect();
    if lines.first().is_some_and(|(_, words)| {
        words.iter().all(|word| HEADINGS.split(' ').any(|each| word.eq_ignore_ascii_case(each)))
    }) {
        lines.remove(0);
    }
    if !(1..=MAX_PAIRS).contains(&lines.len()) {
        let rule = format!("Give 1 to {MAX_PAIRS} lines, each with a Unix account and then a user name or an address.");
        return Err(Error::invalid("list", rule));
    }
    let (mut rows, mut accounts, mut users) = (Vec::new(), HashSet::new(), HashSet::new());
    for (line, words) in lines {
        let mut row = LinkRow { line, unix_account: words[0].into(), username: words[1].into(), ..LinkRow::default() };
        let mut outcome = match words.len() {
            2 => check(app, &mut row).await,
            _ => Err(Error::invalid("", "A line has two words: a Unix account, and a user name or an address.")),
        };
        if outcome.is_ok() && !(accounts.insert(row.unix_account.to_lowercase()) && users.insert(row.username.clone()))
        {
            outcome = Err(Error::invalid("", "An earlier line names this Unix account, or this user."));
        } else if outcome.is_ok() && apply {
            outcome = unix::link(app, actor, &row.username, &row.unix_account, false, now).await;
        }
        row.problem = match outcome {
            Err(problem @ Error::Invalid(_)) => Some(problem.to_string()),
            other => other.map(|()| None)?,
        };
        rows.push(row);
    }
    Ok(rows)
}
