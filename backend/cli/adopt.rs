//! The part of `gpuport admin adopt-slurm` that the server could not do: laying out the folder, and writing the site file.

use std::path::Path;

use anyhow::{Context, Result};
use scheduler_bridge::host::{DataDir, StartError};
use scheduler_bridge::site::{Engine, SlurmSettings};
use scheduler_bridge::slurm::Commands;

pub const SITE_FILE: &str = "site.toml";
const DRAFT_FILE: &str = "site.draft.toml";

fn draft() -> Result<String> {
    let commands = Commands::new(SlurmSettings::default());
    // Its threads end with it, before this process gives up root.
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    runtime.block_on(async {
        let setup = commands.setup().await?;
        Ok(setup.site_file(&commands.associations(setup.cluster()).await?))
    })
}

/// Returns the site file's text, and what to do next. A site file that is there stays as it is.
pub fn prepare(path: &Path) -> Result<(String, String)> {
    let draft = draft().context("cannot read the cluster")?;
    match DataDir::claim(path) {
        Err(StartError::Locked(_)) if DataDir::is_for_slurm(path) => {}
        claimed => {
            claimed?.lay_out(Engine::Slurm).with_context(|| format!("cannot use the data folder {}", path.display()))?
        }
    }
    let site = path.join(SITE_FILE);
    let written = if site.exists() { path.join(DRAFT_FILE) } else { site.clone() };
    std::fs::write(&written, draft).with_context(|| format!("cannot write {}", written.display()))?;
    let next = match written == site {
        true => format!(
            "The site file is {}. Set its prices, run `gpuport admin doctor`, and start the portal.",
            site.display()
        ),
        false => format!("The site file is unchanged. Compare it with the fresh draft, {}.", written.display()),
    };
    Ok((super::load_site(site.to_str())?.1, next))
}
