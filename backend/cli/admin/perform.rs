//! Carries a command out, in the server or in its place.

use frontend::Form;
use frontend::data::{Checkup, Health};
use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::export::Record;
use sqlx::Connection;

use super::socket::Channel;
use super::{Command, POST_SETTING, SITE_SETTING, SOURCE_SETTING, Usage};
use crate::accounts::{self, Actor, standing, store, tokens};
use crate::app::App;
use crate::db::{Db, settings, versions};
use crate::error::{Error, Result};
use crate::exceptions::nftables;
use crate::history::{Import, Spool, shift};
use crate::mail::Post;
use crate::operation::{doctor, handlers, reload, status};
use crate::projects::ledger;
use crate::slurm;
use crate::spreadsheet::Sheet;
use crate::usage::export::Table;
use crate::usage::totals;

/// The most faults that are listed.
const FAULTS: usize = 50;
const DOWN: &str = "the portal is not running. Start it, as with `systemctl start gpuport`.";

async fn site(db: &Db) -> Result<Site> {
    let text = settings::get(&mut *db.read().await?, SITE_SETTING).await?.unwrap_or_default();
    let mut site = crate::cli::parse_site(&text)?;
    // A site that names no zone was in the server's, which may not be this command's.
    site.timezone = totals::stamped(&mut *db.read().await?).await?.or(site.timezone);
    Ok(site)
}

async fn cluster(db: &Db) -> Result<Site> {
    let refusal =
        || Error::invalid("", "this portal has the embedded executor, and the command is for one in front of Slurm");
    Some(site(db).await?).filter(Site::is_slurm).ok_or_else(refusal)
}

async fn verify(db: &Db) -> Result<String> {
    let mut own = db.long_reader().await?;
    let mut snapshot = own.begin().await?;
    let (ledger, totals) = (ledger::discrepancies(&mut snapshot).await?, totals::discrepancies(&mut snapshot).await?);
    if ledger.is_empty() && totals.is_empty() {
        return Ok("Balances, attempts and totals agree with the ledger.".into());
    }
    let advice = (!totals.is_empty()).then(|| "To work the totals out anew, run this with --rebuild.".into());
    let mut wrong = [ledger, totals].concat();
    let more = wrong.len().checked_sub(FAULTS + 1).map(|more| format!("and {} more", more + 1));
    wrong.truncate(FAULTS);
    Err(Error::invalid("", Vec::from_iter(wrong.into_iter().chain(more).chain(advice)).join("\n")))
}

async fn usage(db: &Db, options: Usage, channel: &mut Channel, now: i64) -> Result {
    let Usage { by, from, to, project, user, gpu_type, partition, qos, timezone, format } = options;
    let fields = [
        ("by", Some(by)),
        ("from", from),
        ("to", to),
        ("project", project),
        ("user", user),
        ("gpu_type", gpu_type),
        ("partition", partition),
        ("qos", qos),
    ];
    let (form, site) = (Form::of(fields.map(|(name, value)| (name, value.unwrap_or_default()))), site(db).await?);
    let table = Table::read(db, &Actor::operator(), &form, timezone.unwrap_or(site.zone()), now).await?;
    let (mut sheet, mut pieces) = Sheet::new(format, table.headings(), &db.folder)?;
    let write = async {
        let outcome = table.write(db, &site, &mut sheet, now).await;
        sheet.finish(outcome).await;
    };
    let pass_on = async move {
        while let Some(piece) = pieces.recv().await.transpose()? {
            if !piece.is_empty() {
                channel.send(&piece).await?;
            }
        }
        Ok(())
    };
    tokio::join!(write, pass_on).1
}

async fn records(channel: &mut Channel) -> Result<Option<Vec<Record>>> {
    Ok(Some(Spool::read(&channel.receive().await?)?).filter(|records| !records.is_empty()))
}

async fn import(db: &Db, file: &str, channel: &mut Channel, now: i64) -> Result<String> {
    let (site, operator) = (site(db).await?, Actor::operator());
    totals::align(db, site.zone()).await?;
    let mut import = Import::begin(db, &operator, &site, now).await?;
    while let Some(records) = records(channel).await? {
        import.add(&records).await?;
    }
    import.finish(&operator, file).await
}

/// A cluster can be examined before its portal has ever run.
async fn examine(db: &Db, app: Option<&App>, operator: &Actor, file: doctor::SiteFile) -> Result<String> {
    let (site, mut lines, mut is_well) = (site(db).await?, Vec::new(), true);
    let mut checkups = vec![file.checkup()];
    match app {
        Some(app) => checkups.extend(doctor::examine(app, operator).await?),
        None if site.is_slurm() => {}
        None => {
            let message = format!("{DOWN} If it does not start, `journalctl -u gpuport` says why.");
            checkups.push(Checkup { part: "Service", health: Health::Problem, message });
        }
    }
    for Checkup { part, health, message } in checkups {
        is_well &= health != Health::Problem;
        lines.push(format!("{:<8} {part}: {message}", crate::db::word(health)));
    }
    if site.is_slurm() {
        lines.push(
            slurm::adopt::doctor(operator, &site)
                .await
                .inspect_err(|_| is_well = false)
                .unwrap_or_else(|why| format!("{why:#}")),
        );
    }
    if is_well {
        Ok(lines.join("\n"))
    } else {
        Err(Error::invalid("", format!("something must be mended.\n{}", lines.join("\n"))))
    }
}

/// `app` is there if the portal runs.
pub async fn perform(db: &Db, app: Option<&App>, command: Command, channel: &mut Channel, now: i64) -> Result<String> {
    let (operator, post) = (Actor::operator(), settings::get(&mut *db.read().await?, POST_SETTING).await?);
    let post = &post.map_or_else(|| Ok(Post::default()), |post| serde_json::from_str(&post))?;
    let running = || app.ok_or_else(|| Error::invalid("", DOWN));
    match command {
        Command::Setup(_) | Command::Backup(_) | Command::Restore { .. } | Command::Reload => {
            Err(Error::NotFound("command"))
        }
        Command::SetupLink => accounts::setup::offer(db, &post.base_url, now).await?.ok_or_else(|| {
            Error::invalid("", "there is an admin already. `gpuport admin recover USER` lets one back in")
        }),
        Command::TestMail { address } => handlers::test_mail(running()?, &operator, &address, now)
            .await
            .map(|()| "The mail server has taken it.".into()),
        Command::Announce { text } => status::announce(running()?, &operator, &text, now).await.map(|()| String::new()),
        Command::Resume { what } => {
            for what in what {
                status::resume(running()?, &operator, &what, now).await?;
            }
            Ok(String::new())
        }
        Command::Snapshot { name } => {
            versions::copy(&mut db.long_reader().await?, &db.folder.join(name)).await?;
            Ok(settings::get(&mut *db.read().await?, SITE_SETTING).await?.unwrap_or_default())
        }
        Command::SiteSource => Ok(settings::get(&mut *db.read().await?, SOURCE_SETTING).await?.unwrap_or_default()),
        Command::Replace { site, pem } => reload::reload(running()?, &operator, &site, pem, now)
            .await
            .map(|()| "The site's rules are in force.".into()),
        Command::Token { user, scopes, days } => {
            let user = store::active(&mut *db.read().await?, "", &user).await?;
            let form =
                frontend::Form::of([("label", "Made with gpuport admin".into()), ("scopes", scopes), ("days", days)]);
            tokens::create(db, post, &operator, user.id(), &form, now).await
        }
        Command::ResetLink { user } => accounts::admin::reset_link(db, post, &operator, &user, now).await,
        Command::Recover { user, make_admin } => standing::recover(db, post, &operator, &user, make_admin, now).await,
        Command::SshToken => tokens::Service::SSH.renew(db, &operator, now).await,
        Command::MetricsToken => tokens::Service::METRICS.renew(db, &operator, now).await,
        Command::Nftables => nftables::file(db, &operator, now).await,
        Command::AdoptSlurm { since } => slurm::adopt::import(db, &operator, &cluster(db).await?, since, now).await,
        Command::Doctor { site } => examine(db, app, &operator, site).await,
        Command::Verify { rebuild: false } => verify(db).await,
        Command::Verify { rebuild: true } => {
            totals::rebuild(db, site(db).await?.zone()).await?;
            Ok(format!("Totals and the index of jobs are rebuilt. {}", verify(db).await?))
        }
        Command::ImportSacct(options) => import(db, &options.name, channel, now).await,
        Command::Usage(options) => usage(db, options, channel, now).await.map(|()| String::new()),
        Command::Zone => Ok(serde_json::to_string(&(site(db).await?.zone(), shift::is_possible(db).await?))?),
        Command::CheckZone => {
            while let Some(records) = records(channel).await? {
                shift::check(db, &records).await?;
            }
            Ok(String::new())
        }
    }
}
