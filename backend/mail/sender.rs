//! Sends the outbox. A message is tried until the server takes it, with growing pauses.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, ensure};
use lettre::message::{Mailbox, MultiPart};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use url::Url;

use crate::app::App;
use crate::clock::{self, DAY, HOUR, MINUTE};
use crate::config;
use crate::error::Result;

const TIME_OUT: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: i64 = 10 * MINUTE;
/// Even a refusal that the server calls final may come from a wrong setting, so it is tried again, but seldom.
const LONGEST_PAUSE_IF_REFUSED: i64 = 6 * HOUR;

pub struct Sender {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
}

#[derive(Default, sqlx::FromRow)]
struct Queued {
    id: i64,
    message_id: String,
    recipient: String,
    subject: String,
    plain: String,
    html: String,
    created_at: i64,
    tries: u32,
    next_try_at: i64,
}

impl Sender {
    /// Nothing if mail is off.
    pub fn new(config: &config::Mail, base_url: &str) -> anyhow::Result<Option<Self>> {
        let Some(text) = &config.smtp_url else { return Ok(None) };
        let unusable =
            "smtp_url in gpuport.toml is not like smtp://localhost or smtps://user:password@mail.example.org";
        let (url, transport) =
            (Url::parse(text).context(unusable)?, AsyncSmtpTransport::<Tokio1Executor>::from_url(text));
        let encrypted = url.scheme() == "smtps" || url.query() == Some("tls=required");
        ensure!(
            url.password().is_none() || encrypted || config::is_local(&url),
            "smtp_url would send its password unencrypted; add ?tls=required"
        );
        let domain = Url::parse(base_url)?.domain().unwrap_or("localhost").to_owned();
        let from = config.from.clone().map_or_else(|| format!("gpuport <gpuport@{domain}>").parse(), Ok)?;
        Ok(Some(Self { transport: transport.context(unusable)?.build(), from }))
    }

    /// Whether the server answers, and takes our login.
    pub async fn check(&self) -> anyhow::Result<()> {
        let answered = tokio::time::timeout(TIME_OUT / 4, self.transport.test_connection()).await;
        ensure!(answered.context("the mail server did not answer")??, "the mail server closed the connection");
        Ok(())
    }

    /// Past the outbox, so that the server's own answer is seen.
    pub async fn send_test(&self, to: &str, base_url: &str) -> anyhow::Result<()> {
        let text = format!("The portal at {base_url} can send mail.");
        let (subject, now) = ("A test from gpuport".into(), clock::now());
        let (message_id, html) = (crate::secret::random(16)?, format!("<p>{text}</p>"));
        let recipient = to.trim().parse::<lettre::Address>().context("that is not an e-mail address")?.to_string();
        self.send(&Queued { message_id, recipient, subject, plain: text, html, created_at: now, ..Queued::default() })
            .await
    }

    /// Returns how many seconds may pass before the next turn.
    async fn send_next(&self, app: &App) -> Result<i64> {
        let next = sqlx::query_as("SELECT * FROM outbox ORDER BY next_try_at, id LIMIT 1");
        let Some(mail): Option<Queued> = next.fetch_optional(&mut *app.db.read().await?).await? else { return Ok(DAY) };
        if mail.next_try_at > clock::now() {
            return Ok(mail.next_try_at - clock::now());
        }
        let outcome = self.send(&mail).await;
        let (now, id) = (clock::now(), mail.id);
        let refused = |error: &anyhow::Error| {
            error.downcast_ref::<lettre::transport::smtp::Error>().is_some_and(|error| error.is_permanent())
        };
        let update = match outcome.inspect_err(|error| tracing::warn!(id, "cannot send a mail: {error}")) {
            Err(error) => {
                let longest = if refused(&error) { LONGEST_PAUSE_IF_REFUSED } else { LONGEST_PAUSE };
                sqlx::query("UPDATE outbox SET tries = tries + 1, next_try_at = ?, last_error = ? WHERE id = ?")
                    .bind(now + 2_i64.saturating_pow(mail.tries + 1).min(longest))
                    .bind(error.to_string())
            }
            Ok(()) => sqlx::query("DELETE FROM outbox WHERE id = ?"),
        };
        let mut tx = app.db.write().await?;
        update.bind(id).execute(&mut *tx).await?;
        tx.commit().await.map(|()| 0)
    }

    async fn send(&self, mail: &Queued) -> anyhow::Result<()> {
        // The id is the same on each try, so a mail that is sent twice across a crash shows once.
        let message = Message::builder()
            .message_id(Some(format!("<{}@{}>", mail.message_id, self.from.email.domain())))
            .date(UNIX_EPOCH + Duration::from_secs(mail.created_at.unsigned_abs()))
            .from(self.from.clone())
            .to(Mailbox::new(None, mail.recipient.parse()?))
            .subject(&mail.subject)
            .multipart(MultiPart::alternative_plain_html(mail.plain.clone(), mail.html.clone()))?;
        tokio::time::timeout(TIME_OUT, self.transport.send(message))
            .await
            .context("the mail server did not answer")??;
        Ok(())
    }
}

pub async fn send_outbox(app: App) {
    let (Some(sender), mut commits) = (&app.sender, app.db.commits()) else { return };
    drop(app.status.subscribe().wait_for(|status| !status.mail_paused).await);
    loop {
        commits.mark_unchanged();
        let pause = sender.send_next(&app).await.unwrap_or_else(|error| {
            tracing::error!("cannot work on the outbox: {error:#}");
            MINUTE
        });
        if pause > 0 {
            let _ = tokio::time::timeout(Duration::from_secs(pause.unsigned_abs()), commits.changed()).await;
        }
    }
}
