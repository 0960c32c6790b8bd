//! A workload's command line, with the words that name files told apart, so that it can be run elsewhere.

use std::path::Path;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches, ValueHint};

use crate::{Kernel, Resources, Result, files};

#[derive(Args)]
struct Parsed {
    #[command(flatten)]
    resources: Resources,
    #[command(subcommand)]
    kernel: Kernel,
}

pub struct Call {
    pub name: String,
    pub resources: Resources,
    pub kernel: Kernel,
    /// Those that were given, and the files that it writes by default.
    pub words: Vec<Word>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Setting,
    /// It chooses among what one machine has.
    Hardware,
    Input,
    Result,
    OtherOutput,
    Checkpoint,
}

#[derive(Clone, Debug)]
pub struct Word {
    pub role: Role,
    /// Such as `--out=`, or nothing.
    pub option: String,
    pub value: String,
}

impl Word {
    pub fn with(&self, value: &str) -> String {
        format!("{}{value}", self.option)
    }
}

fn command() -> Command {
    Call::augment_args(Command::new("gpuport kernel").no_binary_name(true))
}

impl Call {
    /// The words after `gpuport kernel`.
    pub fn parse(words: impl IntoIterator<Item = String>) -> Result<Self, String> {
        command().try_get_matches_from(words).and_then(|matches| Self::from_arg_matches(&matches)).map_err(|mistake| {
            match mistake.use_stderr() {
                true => {
                    Vec::from_iter(mistake.to_string().split("\n\n").take(1).flat_map(str::split_whitespace).skip(1))
                        .join(" ")
                }
                false => "that only asks for help".into(),
            }
        })
    }

    pub fn names() -> Vec<String> {
        command().get_subcommands().map(|each| each.get_name().into()).collect()
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Word> {
        self.words.iter().filter(|word| matches!(word.role, Role::Result | Role::OtherOutput))
    }

    pub fn check_outputs(&self) -> Result {
        let written = Vec::from_iter(
            self.words.iter().filter(|word| matches!(word.role, Role::Result | Role::OtherOutput | Role::Checkpoint)),
        );
        written.iter().enumerate().try_for_each(|(index, Word { value, .. })| {
            crate::require(written[..index].iter().all(|other| other.value != *value), || {
                format!("two of its outputs are both {value}")
            })?;
            files::check_writable(Path::new(value))
        })
    }

    pub fn run(&self) -> Result {
        self.check_outputs().and_then(|()| self.kernel.run(&self.resources))
    }
}

impl FromArgMatches for Call {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let (Parsed { resources, kernel }, command) = (Parsed::from_arg_matches(matches)?, command());
        let (name, given) = matches.subcommand().unwrap_or(("", matches));
        let own = command.find_subcommand(name).into_iter().flat_map(Command::get_arguments);
        let words = own.chain(command.get_arguments()).filter_map(|argument| {
            let id = argument.get_id().as_str();
            let role = match id {
                "out" => Role::Result,
                "errors" => Role::OtherOutput,
                "checkpoint" => Role::Checkpoint,
                "threads" => Role::Hardware,
                _ if argument.get_value_hint() == ValueHint::AnyPath => Role::Input,
                _ => Role::Setting,
            };
            let value = given
                .get_raw(id)?
                .next()
                .filter(|_| role == Role::Result || given.value_source(id) == Some(ValueSource::CommandLine))?;
            Some(match argument.get_long() {
                Some(long) if !argument.get_action().takes_values() => {
                    Word { role, option: format!("--{long}"), value: String::new() }
                }
                long => Word {
                    role,
                    option: long.map(|long| format!("--{long}=")).unwrap_or_default(),
                    value: value.display().to_string(),
                },
            })
        });
        Ok(Self { name: name.into(), resources, kernel, words: words.collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl Args for Call {
    fn augment_args(command: Command) -> Command {
        Parsed::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Parsed::augment_args_for_update(command)
    }
}
