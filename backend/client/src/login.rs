//! `gpuport login` and `gpuport logout`.

use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use scheduler_bridge::embedded::LOGIN_FOLDER;
use serde_json::{Value, json};

use crate::api::{Client, base_of, is_final, is_local, variable};

#[derive(clap::Args)]
pub struct Options {
    /// The portal's address [default: that of the last login]
    #[arg(env = "GPUPORT_URL")]
    url: Option<String>,
    /// Make a token from this user's password. Without it, you paste one from your account page
    #[arg(short, long)]
    user: Option<String>,
    /// Print the account as JSON
    #[arg(long)]
    json: bool,
}

fn file() -> Result<PathBuf> {
    Ok(std::env::home_dir().context("there is no home folder")?.join(LOGIN_FOLDER).join("login.json"))
}

/// The portal's address, and the token.
pub(crate) fn stored() -> Option<(String, String)> {
    let login: Value = serde_json::from_slice(&std::fs::read(file().ok()?).ok()?).ok()?;
    Some((login["url"].as_str()?.into(), login["token"].as_str()?.into()))
}

/// A line of standard input, which a terminal does not show.
fn secret(prompt: &str) -> Result<String> {
    let (usual, mut line) = (tcgetattr(io::stdin()).ok(), String::new());
    if let Some(mut quiet) = usual.clone() {
        quiet.local_modes = (quiet.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
        tcsetattr(io::stdin(), OptionalActions::Now, &quiet)?;
        eprint!("{prompt}: ");
    }
    let read = io::stdin().read_line(&mut line);
    usual.map(|usual| tcsetattr(io::stdin(), OptionalActions::Now, &usual)).transpose()?;
    ensure!(read? > 1, "nothing was given for: {prompt}");
    Ok(line.trim_end_matches(['\r', '\n']).into())
}

fn from_password(base: &str, user: &str) -> Result<String> {
    ensure!(
        base.starts_with("https") || is_local(base),
        "a password would cross the network unencrypted. Use https, or paste a token"
    );
    let (client, machine) = (Client::new(base.into(), String::new(), false)?, rustix::system::uname());
    let label = format!("gpuport login on {}", machine.nodename().to_string_lossy());
    let mut fields = json!({ "username": user, "password": secret("Password")?, "label": label });
    let (_, mut answer) = client.call("/login", Some(&fields))?;
    if answer["error"]["problems"][0]["field"] == "code" {
        fields["code"] = secret("Code from your authenticator app")?.into();
        answer = client.call("/login", Some(&fields))?.1;
    }
    answer["token"]
        .as_str()
        .map(String::from)
        .with_context(|| answer["error"]["message"].as_str().unwrap_or_default().to_owned())
}

pub fn log_in(Options { url, user, json }: Options) -> Result<()> {
    let url = url
        .or(stored().map(|(url, _)| url))
        .context("give the portal's address, as in: gpuport login https://gpu.example.org")?;
    let base = base_of(&if url.contains("://") { url } else { format!("https://{url}") })?;
    let token = match user {
        Some(user) => from_password(&base, &user)?,
        None => secret(&format!("A token from {base}/account/keys"))?.trim().into(),
    };
    let (account, path) = (Client::new(base.clone(), token.clone(), false)?.ask("/account", None)?, file()?);
    let folder = path.parent().context("no folder")?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(new, "{}", json!({ "url": base, "token": token }))?;
    new.persist(&path)?;
    let [name, until] =
        ["username", "token_expires_at"].map(|key| crate::printable(account[key].as_str().unwrap_or_default()));
    match json {
        true => println!("{account}"),
        false => println!(
            "Logged in to {base} as {name}, until {}. The token is in {}.",
            until.get(..10).unwrap_or_default(),
            path.display()
        ),
    }
    if variable("GPUPORT_TOKEN").is_some() {
        eprintln!("GPUPORT_TOKEN is set, and goes before this login.");
    }
    Ok(())
}

/// Revokes the stored token, and forgets it.
pub fn log_out(json: bool) -> Result<()> {
    let (base, token) = stored().context("you are not logged in")?;
    match Client::new(base.clone(), token, false)?.ask("/logout", Some(&Value::Null)) {
        Err(error) if !is_final(&error) => return Err(error),
        _ => std::fs::remove_file(file()?)?,
    }
    println!("{}", if json { json!({ "url": base }).to_string() } else { format!("Logged out of {base}.") });
    Ok(())
}
