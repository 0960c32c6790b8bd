//! `gpuport admin setup`: the address, HTTPS and mail. Nothing is written unless all of it works.

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use scheduler_bridge::host::{DataDir, StartError};
use serde::{Deserialize, Serialize};
use toml_edit::{Array, DocumentMut, Item, Table, value};
use url::Url;

use crate::config::{self, COMMENTED, Config, FILE};
use crate::mail::Sender;

/// With no option, it asks.
#[derive(clap::Args, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// What people type, such as https://gpu.example.org
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// A proxy on this machine speaks HTTPS, and passes requests to 127.0.0.1:8080
    #[arg(long, requires = "base_url", conflicts_with = "certificate")]
    behind_proxy: bool,
    /// Speak HTTPS with a certificate that gpuport signs itself [default, unless HTTPS is set up already]
    #[arg(long, requires = "base_url", conflicts_with_all = ["certificate", "behind_proxy"])]
    self_signed: bool,
    /// The chain for HTTPS, in PEM
    #[arg(long, requires_all = ["base_url", "key"], value_name = "FILE")]
    certificate: Option<PathBuf>,
    #[arg(long, requires = "certificate", value_name = "FILE")]
    key: Option<PathBuf>,
    /// Such as smtp://localhost or smtps://user:password@mail.example.org
    #[arg(long, value_name = "URL")]
    smtp_url: Option<String>,
    /// The sender of mail
    #[arg(long, value_name = "ADDRESS")]
    from: Option<String>,
    /// Send a mail there first
    #[arg(long, value_name = "ADDRESS")]
    test_mail: Option<String>,
}

/// Nothing for an empty answer.
fn ask(question: &str) -> io::Result<Option<String>> {
    eprint!("{question}: ");
    Ok(io::stdin().lines().next().transpose()?.map(|line| line.trim().to_owned()).filter(|line| !line.is_empty()))
}

fn interview() -> Result<Options> {
    ensure!(io::stdin().is_terminal(), "give --base-url or --smtp-url, or run this in a terminal to be asked");
    eprintln!("An empty answer leaves a setting as it is.");
    let mut options = Options {
        base_url: ask("The address that people type, such as https://gpu.example.org")?,
        ..Options::default()
    };
    if options.base_url.as_ref().is_some_and(|url| !url.starts_with("http:")) {
        match ask("For HTTPS: a certificate's file, “proxy” if one such as nginx is in front, or “generate”")?
            .as_deref()
        {
            None => {}
            Some("proxy") => options.behind_proxy = true,
            Some("generate") => options.self_signed = true,
            Some(file) => {
                (options.certificate, options.key) = (Some(file.into()), ask("Its key's file")?.map(Into::into))
            }
        }
    }
    options.smtp_url = ask("The mail server, such as smtp://localhost or smtps://user:password@mail.example.org")?;
    if options.smtp_url.is_some() {
        (options.from, options.test_mail) = (ask("The sender's address")?, ask("An address for a test mail")?);
    }
    Ok(options)
}

fn set_address(file: &mut DocumentMut, old: &Config, typed: &str, options: &Options) -> Result<()> {
    let url = Url::parse(&if typed.contains("://") { typed.into() } else { format!("https://{typed}") })
        .context("the address is no URL")?;
    let (is_own, port) = (url.scheme() == "https" && !options.behind_proxy, url.port_or_known_default().unwrap_or(443));
    let is_chosen = options.behind_proxy || options.self_signed || options.certificate.is_some();
    file["base_url"] = value(url.as_str().trim_end_matches('/'));
    let keeps_https = url.scheme() == "https" && !is_chosen;
    if keeps_https && old.has_proxies() && old.https.is_none() {
        return Ok(());
    }
    if let Some(before) = old.base_url.as_ref().filter(|before| before.scheme() == url.scheme() && !is_chosen) {
        if !old.has_proxies() && before.port() != url.port() {
            file["listen"] = value(SocketAddr::new(old.listen.ip(), port).to_string());
        }
        // Only an address that moves from or to loopback changes who is listened to.
        if config::is_local(before) == config::is_local(&url) {
            return Ok(());
        }
    }
    let listen: SocketAddr = match () {
        () if options.behind_proxy => ([127, 0, 0, 1], 8080).into(),
        () if config::is_local(&url) => ([127, 0, 0, 1], port).into(),
        () if std::net::UdpSocket::bind("[::]:0").is_ok() => ([0; 8], port).into(),
        () => ([0; 4], port).into(),
    };
    file["listen"] = value(listen.to_string());
    if keeps_https && old.https.is_some() {
        return Ok(());
    }
    file["trusted_proxies"] =
        value(Array::from_iter(["127.0.0.1", "::1"].into_iter().filter(|_| options.behind_proxy)));
    file.remove("https");
    if is_own {
        let mut https = Table::new();
        for (name, path) in [("certificate", &options.certificate), ("key", &options.key)] {
            path.as_ref()
                .map(std::path::absolute)
                .transpose()?
                .and_then(|path| https.insert(name, value(path.display().to_string())));
        }
        file["https"] = Item::Table(https);
    }
    Ok(())
}

pub fn run(data_dir: &Path, options: Options) -> Result<String> {
    let options = if options == Options::default() { interview()? } else { options };
    if let Err(refusal) = DataDir::claim(data_dir)
        && !matches!(refusal, StartError::Locked(_))
    {
        return Err(refusal.into());
    }
    let owner = data_dir.metadata()?.uid();
    if DataDir::is_one(data_dir)? && owner != rustix::process::geteuid().as_raw() {
        return Err(StartError::Foreign { path: data_dir.into(), owner }.into());
    }
    let path = data_dir.join(FILE);
    let text = if path.exists() {
        std::fs::read_to_string(&path).with_context(|| path.display().to_string())?
    } else {
        COMMENTED.into()
    };
    let old = Config::parse(&text, &path)?;
    let mut file: DocumentMut = text.parse()?;
    options.base_url.iter().try_for_each(|url| set_address(&mut file, &old, url, &options))?;
    for (name, given) in [("smtp_url", &options.smtp_url), ("from", &options.from)] {
        given.iter().for_each(|given| file["mail"][name] = value(given));
    }
    let (text, config) = (file.to_string(), Config::parse(&file.to_string(), &path)?);
    let base_url = config.base_url(config.listen)?;
    config
        .https
        .iter()
        .try_for_each(|https| https.given(data_dir)?.iter().try_for_each(|pem| pem.acceptor().map(drop)))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let sender = Sender::new(&config.mail, &base_url)?;
        let Some(to) = &options.test_mail else { return Ok(()) };
        sender
            .context("a test mail needs --smtp-url")?
            .send_test(to, &base_url)
            .await
            .context("the test mail failed, so nothing is saved")
    })?;
    let mut new = tempfile::Builder::new().suffix(".toml").tempfile_in(data_dir)?;
    new.write_all(text.as_bytes()).and_then(|()| new.as_file().sync_all())?;
    new.persist(&path)?;
    let tested =
        options.test_mail.map(|to| format!("The mail server has taken a test mail to {to}.\n")).unwrap_or_default();
    Ok(format!(
        "{tested}Saved in {}. The portal is at {base_url} once it is restarted, as by `systemctl restart gpuport`.\n\
         Then `gpuport admin setup-link` prints the link that makes the first admin.",
        path.display()
    ))
}
