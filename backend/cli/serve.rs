//! Starts the portal. What needs root, or a process with one thread, comes first.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::serve::ListenerExt;
use scheduler_bridge::embedded::{self, Embedded, Machine};
use scheduler_bridge::host::{DataDir, Host};
use scheduler_bridge::scheduler::Scheduler;
use scheduler_bridge::site::Engine;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{admin, adopt};
use crate::accounts::password::Passwords;
use crate::accounts::{register, setup};
use crate::app::{App, Services};
use crate::config::Config;
use crate::db::{Db, settings};
use crate::mail::{Post, Sender};
use crate::throttle::Throttle;
use crate::{chores, clock, demo, jobs, machine, slurm, usage, web};

/// How long requests in flight get to finish after a signal to stop.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// Where everything is kept [default: /var/lib/gpuport for root, else ~/.local/share/gpuport; the demo adds -demo]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = address)]
    listen: SocketAddr,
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
    machine: Machine,
    site_text: String,
    host: Host,
    demo: Option<demo::Size>,
}

pub fn run(options: Options, demo: Option<demo::Size>) -> Result<()> {
    ensure!(demo.is_none() || options.listen.ip().is_loopback(), "the demo listens on loopback only");
    let default_name = if demo.is_some() { "gpuport-demo" } else { "gpuport" };
    let path = options.data_dir.map_or_else(|| super::default_data_dir(default_name), Ok)?;
    let kept = Some(path.join(adopt::SITE_FILE)).filter(|file| file.exists()).map(|file| file.display().to_string());
    let (site, site_text) = super::load_site(options.site.or(kept).as_deref().or(demo.map(|_| demo::SITE)))?;
    ensure!(demo.is_none() || !site.is_slurm(), "the demo simulates its nodes, so its site cannot be on Slurm");
    let listener = TcpListener::bind(options.listen);
    let listener =
        listener.with_context(|| format!("cannot listen on {} (choose another with --listen)", options.listen))?;

    let data_dir = DataDir::claim(&path)?;
    let config = Config::load(&data_dir)?;
    let base_url = config.base_url(listener.local_addr()?)?;
    let host = data_dir.start(site.scheduler)?;
    let machine = match site.scheduler {
        Engine::Slurm => Machine::of_cluster(site),
        Engine::Embedded => Machine::new(site, if demo.is_some() { Vec::new() } else { embedded::detect()? })?,
    };

    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome =
        runtime.block_on(serve(listener, Prepared { data_dir, config, base_url, machine, site_text, host, demo }));
    runtime.shutdown_background();
    outcome
}

async fn open_database(Prepared { data_dir, machine, site_text, demo, .. }: &Prepared, post: &Post) -> Result<Db> {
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
    let Prepared { data_dir, config, base_url, machine, host, demo, .. } = prepared;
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
        notebooks: Default::default(),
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
        None => setup::offer(&app, clock::now()).await?.map_or_else(String::new, |link| {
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
    sender.map(|sender| tokio::spawn(sender.run(app.clone())));
    demo.map(|_| tokio::spawn(demo::keep_busy(app.clone())));

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    announce(&app, &data_dir, &greeting, listener.local_addr()?);
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| drop(tune(stream)));
    let service = web::routes::router(app.clone()).into_make_service_with_connect_info::<SocketAddr>();
    let server = axum::serve(listener, service).with_graceful_shutdown(app.stopping.clone().cancelled_owned());
    let server = tokio::spawn(server.into_future());
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    app.stopping.cancel();
    let _ = tokio::time::timeout(DRAIN, async { tokio::join!(server, demo::wind_down(&app)) }).await;
    Ok(())
}

/// A client that has vanished is found out within two minutes.
fn tune(stream: &tokio::net::TcpStream) -> std::io::Result<()> {
    use rustix::net::sockopt;
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(60))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(6))?;
    sockopt::set_socket_keepalive(stream, true)?;
    stream.set_nodelay(true)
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
    let behind =
        if app.base_url == format!("http://{address}") { String::new() } else { format!(" (listening on {address})") };
    println!("gpuport is ready at {}{behind}", app.base_url);
}
