//! Mail about jobs, by `--mail-type`. An array sends one for each event, as a single job does.
//!
//! The event is noted in the transaction that records it. The letter is written afterwards, since it quotes the log,
//! which only the job's owner may read.

use frontend::data::{Facts, Job};
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::units::{GpuSeconds, JobId, Minutes};

use super::Letter;
use crate::accounts::{Actor, UserId};
use crate::app::App;
use crate::db::{Connection, word};
use crate::error::Result;
use crate::files::JobFiles;
use crate::jobs::query;

const TAIL_LINES: usize = 25;
const TAIL_COLUMNS: usize = 300;
const BATCH: u32 = 200;
/// As Slurm has it, a cancelled job has ended but not failed.
const FAILED: &str = "state NOT IN ('COMPLETED', 'CANCELLED', 'PENDING', 'RUNNING')";

pub struct Report {
    pub job: JobId,
    pub subject: String,
    pub facts: Facts,
    pub note: String,
    pub tail: String,
    /// It was cancelled because something that it needed has ended.
    pub expired: bool,
}

/// The form in which `jobs.mail` holds events.
pub fn stored<'a>(events: impl IntoIterator<Item = &'a str>) -> String {
    events.into_iter().map(|event| format!(",{event},")).collect()
}

/// Does nothing if the submission has had this event.
pub async fn note(db: &mut Connection, job: JobId, event: &str, due_at: i64) -> Result {
    let sql = "INSERT OR IGNORE INTO job_mails SELECT submission_id, ?, id, ? FROM jobs WHERE id = ?";
    sqlx::query(sql).bind(event).bind(due_at).bind(job.0).execute(db).await?;
    Ok(())
}

/// `events` is the job's `mail`.
pub async fn started(db: &mut Connection, job: JobId, events: &str, limit: Minutes, at: i64) -> Result {
    for event in events.split(',') {
        match share_of_limit(event) {
            Some(percent) => note(db, job, event, at + limit.seconds() * percent / 100).await?,
            None if event == "BEGIN" => note(db, job, event, at).await?,
            None => {}
        }
    }
    Ok(())
}

pub async fn requeued(db: &mut Connection, job: JobId, events: &str, at: i64) -> Result {
    if events.contains(&stored(["REQUEUE"])) { note(db, job, "REQUEUE", at).await } else { Ok(()) }
}

fn share_of_limit(event: &str) -> Option<i64> {
    event.strip_prefix("TIME_LIMIT_")?.parse().ok()
}

/// Notes the end of a job, or of the last task of an array, if it is one that `events` asks for.
pub async fn ended(db: &mut Connection, job: JobId, submission: JobId, events: &str, at: i64) -> Result {
    let active = sqlx::query(
        "SELECT 1 FROM jobs INDEXED BY jobs_to_mail WHERE submission_id = ? AND ended_at IS NULL AND mail <> ''",
    );
    if events.is_empty() || active.bind(submission.0).fetch_optional(&mut *db).await?.is_some() {
        return Ok(());
    }
    let query = sqlx::query_as(sqlx::AssertSqlSafe(format!(
        "SELECT max({FAILED}), max(state = 'TIMEOUT'), max(stop IS 'expiry'), max(stop IS 'dependency')
         FROM jobs WHERE submission_id = ?"
    )));
    let (failed, timed_out, expired, stranded): (bool, bool, bool, bool) =
        query.bind(submission.0).fetch_one(&mut *db).await?;
    let happened =
        [("END", true), ("FAIL", failed), ("TIME_LIMIT", timed_out), ("EXPIRY", expired), ("INVALID_DEPEND", stranded)];
    if happened.iter().any(|(event, did)| *did && events.split(',').any(|wanted| wanted == *event)) {
        note(db, job, if expired { "EXPIRY" } else { "END" }, at).await?;
    }
    Ok(())
}

/// The last lines as a terminal would leave them, without its control codes.
fn tail(log: &str) -> String {
    let line = |line: &str| {
        let shown = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
        let plain = anstream::adapter::strip_str(shown).to_string();
        plain.chars().filter(|c| *c == '\t' || !c.is_control()).take(TAIL_COLUMNS).collect::<String>()
    };
    let mut lines: Vec<_> = log.trim_end().rsplit('\n').take(TAIL_LINES).map(line).collect();
    lines.reverse();
    lines.join("\n")
}

fn verb(state: JobState) -> &'static str {
    match state {
        JobState::Completed => "completed",
        JobState::Cancelled => "was cancelled",
        JobState::Timeout => "reached its time limit",
        JobState::Preempted => "was preempted",
        JobState::OutOfMemory => "ran out of memory",
        _ => "failed",
    }
}

/// How a job or a whole array ended. It quotes the first task that went wrong, or else the last.
async fn ending(app: &App, job: Job, report: &mut Report) -> Result<&'static str> {
    let mut db = app.db.read().await?;
    let states =
        sqlx::query_as::<_, (String, i64)>("SELECT state, count(*) FROM jobs WHERE submission_id = ? GROUP BY 1");
    let states = states.bind(job.first().0).fetch_all(&mut *db).await?;
    let sums = sqlx::query_as(sqlx::AssertSqlSafe(format!(
        "SELECT coalesce(sum(gpu_seconds), 0), coalesce(sum(charged), 0),
            (SELECT id FROM jobs WHERE submission_id = ?1 ORDER BY {FAILED} DESC, stop IS 'expiry' DESC,
                iif({FAILED}, id, -id) LIMIT 1)
         FROM attempts WHERE job_id IN (SELECT id FROM jobs WHERE submission_id = ?1)"
    )));
    let (raw, charged, quoted): (i64, i64, i64) = sums.bind(job.first().0).fetch_one(&mut *db).await?;
    drop(db);
    let quoted = query::one(app, &Actor::operator(), JobId(quoted)).await?;
    let counted = states.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ");
    report.facts.push(if job.task.is_some() { ("Tasks", counted) } else { ("State", word(quoted.state)) });
    let of_task = quoted.task.map(|task| format!(" (task {})", task.index)).unwrap_or_default();
    report.facts.extend(quoted.exit_code.map(|code| ("Exit code", format!("{code}{of_task}"))));
    let simulated = if quoted.simulated { ", which are simulated" } else { "" };
    let (charged, raw) = (GpuSeconds(charged).in_hours(), GpuSeconds(raw).in_hours());
    report.facts.push(("GPU-hours", format!("{charged} charged, for {raw} on the cards{simulated}")));
    // A log that cannot be read must not hold back this mail, nor those behind it.
    let log = async {
        let files = JobFiles::of(app, &quoted).await?;
        files.errors().filter(|_| quoted.state != JobState::Completed).unwrap_or(files).log(None).await
    };
    let log = log.await;
    report.tail = log.map(|log| tail(&log.text)).unwrap_or_default();
    (report.job, report.note) = (quoted.id, quoted.reason.unwrap_or_default());
    Ok(if states.len() > 1 { "ended" } else { verb(quoted.state) })
}

enum Turn {
    Send(Report),
    /// The job's time limit has been extended.
    Later(i64),
    Never,
}

async fn write(app: &App, job: JobId, event: &str, now: i64) -> Result<Turn> {
    let job = query::one(app, &Actor::operator(), job).await?;
    let title = format!("{} {}", if job.task.is_some() { "Array" } else { "Job" }, job.first_number());
    let name = job.name.clone().unwrap_or_default();
    let facts = vec![("Name", name.clone()), ("Project", job.project.clone())];
    let (subject, note, tail) = Default::default();
    let mut report = Report { job: job.id, subject, facts, note, tail, expired: event == "EXPIRY" };
    let limit = ("Time limit", job.time_limit_minutes.to_string());
    let what = match (event, share_of_limit(event), job.started_at.filter(|_| job.state.is_active())) {
        ("BEGIN", ..) => {
            report.facts.extend([("Node", job.node.unwrap_or_default()), limit]);
            "started".into()
        }
        ("REQUEUE", ..) => "was requeued".into(),
        ("IDLE", _, Some(_)) if job.reason.is_some() => {
            report.facts.push(("Sensors", job.reason.unwrap_or_default()));
            report.note =
                "You pay for a GPU whether or not it works. If the job hangs, or needs fewer, cancel it.".into();
            "leaves a GPU idle".into()
        }
        (_, Some(percent), Some(start)) => {
            let due_at = start.timestamp() + job.time_limit_minutes.seconds() * percent / 100;
            if due_at > now {
                return Ok(Turn::Later(due_at));
            }
            report.facts.push(limit);
            report.note = "If it needs longer, ask for more time on its page.".into();
            format!("has used {percent}% of its time")
        }
        ("IDLE", ..) | (_, Some(_), None) => return Ok(Turn::Never),
        _ => ending(app, job, &mut report).await?.into(),
    };
    Ok(Turn::Send(Report { subject: format!("{title} {what}: {name}"), ..report }))
}

pub async fn send_due(app: &App, now: i64) -> Result {
    let query = sqlx::query_as(
        "SELECT m.submission_id, m.event, m.job_id, j.user_id FROM job_mails m CROSS JOIN jobs j ON j.id = m.job_id
         WHERE m.due_at <= ? ORDER BY m.due_at, m.event LIMIT ?",
    );
    let due: Vec<(i64, String, i64, i64)> = query.bind(now).bind(BATCH).fetch_all(&mut *app.db.read().await?).await?;
    let mut turns = Vec::new();
    for (_, event, job, _) in &due {
        turns.push(if app.post.on { write(app, JobId(*job), event, now).await? } else { Turn::Never });
    }
    if due.is_empty() {
        return Ok(());
    }
    let mut tx = app.db.write().await?;
    for ((submission, event, _, user), turn) in due.into_iter().zip(turns) {
        if let Turn::Send(report) = &turn {
            app.post.send(&mut tx, &[UserId(user)], Letter::Job { report }, now).await?;
        }
        let update = sqlx::query("UPDATE job_mails SET due_at = ? WHERE submission_id = ? AND event = ?");
        let later = if let Turn::Later(due_at) = turn { Some(due_at) } else { None };
        update.bind(later).bind(submission).bind(event).execute(&mut *tx).await?;
    }
    tx.commit().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_is_short_and_reads_as_on_a_terminal() {
        assert_eq!(tail("one\r\n 10%\r 99%\n\u{1b}[31mred\u{1b}[0m\0\n\n"), "one\n 99%\nred");
        let long = tail(&format!("{}\n", "x".repeat(1000)).repeat(100));
        assert_eq!(long.len(), TAIL_LINES * (TAIL_COLUMNS + 1) - 1);
    }
}
