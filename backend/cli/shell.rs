//! Fits the program into a user's shell.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgAction, Command, ValueHint};
use scheduler_bridge::request::options::{self, Takes};

/// It replaces nothing but its own earlier links.
pub fn link(folder: &Path) -> Result<()> {
    let (program, links) = (std::env::current_exe()?, client::SLURMS.map(|name| folder.join(name)));
    for link in links.iter().filter(|link| link.symlink_metadata().is_ok()) {
        ensure!(
            link.read_link().is_ok_and(|target| target.file_name() == program.file_name()),
            "there is a {} already",
            link.display()
        );
    }
    std::fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    for link in &links {
        let _ = std::fs::remove_file(link);
        std::os::unix::fs::symlink(&program, link).with_context(|| link.display().to_string())?;
    }
    println!("{} now has {}. Put it on your PATH.", folder.display(), client::SLURMS.join(", "));
    Ok(())
}

/// sbatch and srun read their own options, so the program's parser is told of them here.
pub fn complete(shell: clap_complete::Shell, program: Command) {
    let with_options = |own: &'static [&str]| {
        move |command: Command| {
            let all = options::all()
                .filter(|(name, _)| *name != "help")
                .chain(own.iter().map(|name| (*name, Takes::Nothing)));
            let option = |(name, takes)| {
                Arg::new(name).long(name).action(if takes == Takes::Value {
                    ArgAction::Set
                } else {
                    ArgAction::SetTrue
                })
            };
            command.args(all.map(option)).arg(Arg::new("words").num_args(0..).value_hint(ValueHint::FilePath))
        }
    };
    let mut program = program
        .mut_subcommand("sbatch", with_options(&["json"]))
        .mut_subcommand("srun", with_options(&["json", "label", "pty"]));
    clap_complete::generate(shell, &mut program, "gpuport", &mut std::io::stdout());
}
