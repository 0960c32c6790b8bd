//! Starts the portal. What needs root, or a process with one thread, comes first.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use scheduler_bridge::embedded::{self, Current, Embedded, Machine};
use scheduler_bridge::host::{DataDir, Host};
use scheduler_bridge::scheduler::Scheduler;
use scheduler_bridge::site::Engine;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::admin;
use crate::accounts::password::Passwords;
use crate::accounts::{register, setup};
use crate::app::{App, Services};
use crate::config::Config;
use crate::db::{Db, settings};
use crate::mail::{Post, Sender};
use crate::throttle::Throttle;
use crate::web::https::Certificate;
use crate::{chores, clock, demo, jobs, machine, mail, operation, slurm, usage, web};

/// How long requests in flight get to finish after a signal to stop.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// Where everything is kept [default: /var/lib/gpuport for root, else ~/.local/share/gpuport; the demo adds -demo]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// [default: listen in gpuport.toml, or else 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// A site file, or lille, graham, proxima or lingen [default: site.toml in the data folder, or else this machine as it is found; for the demo, lille]
    #[arg(long, value_name = "NAME|FILE")]
    site: Option<String>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    found.ok_or("give a host and a port, such as 127.0.0.1:8080")
}

struct Prepared {
    data_dir: DataDir,
    config: Config,
    base_url: String,
    machine: Current,
    site_text: String,
    /// A file, or a built-in site's name.
    site_source: String,
    certificate: Option<Certificate>,
    host: Host,
    demo: Option<demo::Size>,
}

pub fn run(options: Options, demo: Option<demo::Size>) -> Result<()> {
    let default_name = if demo.is_some() { "gpuport-demo" } else { "gpuport" };
    let path = options.data_dir.map_or_else(|| super::default_data_dir(default_name), Ok)?;
    let source = options.site.or(super::kept_site(&path)).or(demo.map(|_| demo::SITE.into()));
    let (site, site_text) = super::load_site(source.as_deref())?;
    ensure!(demo.is_none() || !site.is_slurm(), "the demo simulates its nodes, so its site cannot be on Slurm");
    let in_full = |source: String| {
        std::path::absolute(&source)
            .ok()
            .filter(|file| file.is_file())
            .map_or(source, |file| file.display().to_string())
    };
    let site_source = source.map(in_full).unwrap_or_default();

    let data_dir = DataDir::claim(&path)?;
    let config = Config::load(&data_dir)?;
    let listen = options.listen.unwrap_or(config.listen);
    ensure!(demo.is_none() || listen.ip().is_loopback(), "the demo listens on loopback only");
    let listener = TcpListener::bind(listen)
        .with_context(|| format!("cannot listen on {listen} (choose another with --listen)"))?;
    // A class that arrives at once must not find the queue of connections full.
    rustix::net::listen(&listener, 4096)?;
    let base_url = config.base_url(listener.local_addr()?)?;
    let own_name = url::Url::parse(&base_url)?.host_str().map(|host| host.trim_matches(['[', ']']).into());
    let names = own_name.into_iter().chain(config.notebook_domain.iter().map(|domain| format!("*.{domain}"))).collect();
    data_dir.lay_out(site.scheduler).with_context(|| format!("cannot use the data folder {}", path.display()))?;
    let certificate = config.https.as_ref().map(|https| https.load(&data_dir, names)).transpose()?;
    let host = data_dir.start(site.scheduler)?;
    let machine = Current::new(match site.scheduler {
        Engine::Slurm => Machine::of_cluster(site),
        Engine::Embedded => Machine::new(site, if demo.is_some() { Vec::new() } else { embedded::detect()? })?,
    });

    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(
        listener,
        Prepared { data_dir, config, base_url, machine, site_text, site_source, certificate, host, demo },
    ));
    runtime.shutdown_background();
    outcome
}

async fn open_database(
    Prepared { data_dir, machine, site_text, site_source, demo, .. }: &Prepared,
    post: &Post,
) -> Result<Db> {
    let db = Db::open(&DataDir::state_in(data_dir.path())).await?;
    let mut tx = db.write().await?;
    let command = if demo.is_some() { "demo" } else { "serve" };
    let made_by = settings::get(&mut tx, "made_by").await?.unwrap_or_else(|| command.into());
    ensure!(
        made_by == command,
        "{} was made by `gpuport {made_by}`; choose another --data-dir",
        data_dir.path().display()
    );
    settings::set(&mut tx, "made_by", command).await?;
    settings::set(&mut tx, admin::POST_SETTING, &serde_json::to_string(post)?).await?;
    settings::set(&mut tx, admin::SITE_SETTING, site_text).await?;
    settings::set(&mut tx, admin::SOURCE_SETTING, site_source).await?;
    usage::capacity::Capacity::of(&machine.site).store(&mut tx).await?;
    tx.commit().await?;
    usage::totals::align(&db, machine.site.zone()).await?;
    Ok(db)
}

async fn serve(listener: TcpListener, prepared: Prepared) -> Result<()> {
    let sender = Sender::new(&prepared.config.mail, &prepared.base_url)?.filter(|_| prepared.demo.is_none());
    let site_name = prepared.machine.site.name.clone().unwrap_or_else(|| "gpuport".into());
    let post = Post { on: sender.is_some(), site_name, base_url: prepared.base_url.clone() };
    let db = open_database(&prepared, &post).await?;
    let Prepared { data_dir, config, base_url, machine, certificate, host, demo, .. } = prepared;
    let status = operation::status::stored(&mut *db.read().await?).await?;
    let (scheduler, link, executor): (Box<dyn Scheduler>, _, _) = if machine.site.is_slurm() {
        let link = Arc::new(slurm::Link::new(&machine.site));
        (Box::new(link.seen.clone()), Some(link), None)
    } else {
        let (executor, events) = Embedded::start(machine.clone(), host.clone(), data_dir.path(), clock::now).await?;
        (Box::new(executor.clone()), None, Some((executor, events)))
    };
    let app = Arc::new(Services {
        db,
        post,
        passwords: Passwords::start(config.passwords),
        throttle: Throttle::default(),
        rooms: Default::default(),
        rates: Default::default(),
        folder_downloads: Default::default(),
        streams: Default::default(),
        notebooks: Default::default(),
        status: tokio::sync::watch::Sender::new(status),
        sender,
        certificate,
        scheduler,
        slurm: link.clone(),
        demo: demo.is_some(),
        stopping: CancellationToken::new(),
        config,
        base_url,
        machine,
        host,
    });
    register::skip_confirmations(&app, clock::now()).await?;
    // What ran out while the portal was down must be over before anyone is served, or any job started.
    chores::end_what_is_over(&app, clock::now()).await?;
    crate::interactive::terminal::cancel_waiting(&app).await?;
    crate::workloads::benchmarks::load_rates(&app).await?;
    let greeting = match demo {
        Some(size) => demo::prepare(&app, size, clock::now()).await?,
        None => setup::offer(&app.db, &app.base_url, clock::now()).await?.map_or_else(String::new, |link| {
            format!("\nCreate the first admin with this link, which works once:\n\n    {link}\n")
        }),
    };
    if let Some((executor, events)) = executor {
        tokio::spawn(machine::sensors::run(app.clone()));
        tokio::spawn(jobs::engine::run(app.clone(), executor, events));
    }
    link.map(|link| tokio::spawn(slurm::run(app.clone(), link)));
    tokio::spawn(chores::run(app.clone()));
    tokio::spawn(admin::listen(app.clone(), admin::bind(data_dir.path())?));
    tokio::spawn(mail::send_outbox(app.clone()));
    demo.map(|_| tokio::spawn(demo::keep_busy(app.clone())));

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    announce(&app, &data_dir, &greeting, listener.local_addr()?);
    listener.set_nonblocking(true)?;
    let server = tokio::spawn(web::door::serve(app.clone(), tokio::net::TcpListener::from_std(listener)?));
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping; jobs carry on");
    app.stopping.cancel();
    let _ = tokio::time::timeout(DRAIN, async { tokio::join!(server, demo::wind_down(&app)) }).await;
    Ok(())
}

fn announce(app: &App, data_dir: &DataDir, greeting: &str, address: SocketAddr) {
    let cards = app.machine.nodes().flat_map(|(_, node)| &node.gpus).map(|(_, count)| count).sum::<u32>();
    let gpus = match app.slurm {
        Some(_) => "on the cluster",
        None if app.machine.is_simulated() => "simulated, so jobs run on the CPU",
        None => "found through NVML",
    };
    let jobs = match (app.slurm.is_some(), app.host.separates_owners()) {
        (true, true) => "on Slurm, each as its owner's Unix account",
        (true, false) => "on Slurm, and only as your own Unix account, since this was not started as root",
        (false, true) => "each under its owner's own uid",
        (false, false) => "all under your uid, each in a sandbox",
    };
    println!("Data:  {}", data_dir.path().display());
    println!("GPUs:  {cards}, {gpus}");
    println!("Jobs:  {jobs}");
    println!("Mail:  {}", if app.post.on { "on" } else { "off (see gpuport.toml in the data folder)" });
    println!("{greeting}");
    let behind = if app.base_url.ends_with(&format!("//{address}")) {
        String::new()
    } else {
        format!(" (listening on {address})")
    };
    println!("gpuport is ready at {}{behind}", app.base_url);
}
