//! Runs Apptainer inside the sandbox, so that a container reaches no more than any job.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Job, PROGRAM_FOLDER, Plan, resolver_file};
use crate::container::{Container, Image, cache_name};
use crate::output::absolute;

const IMAGES: &str = "/gpuport/images";

/// What it takes to run a container in one job. srun finds it in a variable.
#[derive(Serialize, Deserialize)]
pub struct Runtime {
    program: String,
    home: String,
    /// Where relative paths start.
    pub base: String,
    cards: bool,
    data_sets: Vec<String>,
}

impl Runtime {
    pub const VARIABLE: &str = "GPUPORT_CONTAINERS";

    /// The words to put before a command, to run it in the container. `folder` is the working folder, and `user` tells
    /// apart those who may each have a writable copy.
    pub fn prefix(&self, container: &Container, folder: &str, user: u32) -> Vec<String> {
        let whole = |path: &str| absolute(&self.home, &self.base, path);
        let image = container.image.as_ref().map(|image| match image {
            Image::Remote { registry, path } => format!("{IMAGES}/{}", cache_name(registry, path)),
            Image::File(path) => whole(path),
        });
        let named = container.name.as_ref().map(|name| format!("{IMAGES}/{name}"));
        let copy =
            named.or((container.writable || container.save.is_some()).then(|| format!("/tmp/.container-{user}")));
        let directory = container.directory.as_deref().unwrap_or(if container.without_home { "/" } else { folder });
        let words = [
            (true, if container.entrypoint { "run" } else { "exec" }),
            (true, "--userns --no-eval --no-mount=cwd"),
            (self.cards, "--nv"),
            (container.as_root, "--fakeroot --ignore-fakeroot-command"),
            (container.without_home, "--no-home"),
        ];
        let words = words.into_iter().filter(|word| word.0).map(|word| word.1).collect::<Vec<_>>().join(" ");
        let own = [super::SCRIPT, PROGRAM_FOLDER, "/projects"].map(String::from);
        let home = (container.as_root && !container.without_home).then(|| self.home.clone());
        let asked = container.mounts.iter().filter_map(|mount| mount.split_once(':'));
        let asked = asked.map(|(source, place)| format!("{}:{place}", whole(source)));
        let mounts =
            own.into_iter().chain(home).chain(self.data_sets.clone()).chain(asked).collect::<Vec<_>>().join(",");
        let paths = [image, copy, container.save.as_deref().map(whole)].map(Option::unwrap_or_default);
        let tool = [format!("{PROGRAM_FOLDER}/contain"), self.program.clone()];
        tool.into_iter().chain(paths).chain([directory.into(), mounts, words]).collect()
    }
}

impl Job<'_> {
    /// Shows the runtime and the owner's cache.
    pub(super) fn runtime(&self, plan: &mut Plan) -> io::Result<Runtime> {
        let (bounds, home) = (&self.launch.bounds, self.identity.home_in_sandbox().display().to_string());
        let program = bounds.container_runtime.as_ref();
        let program = program.ok_or_else(|| io::Error::other("this machine no longer has a container runtime"))?;
        let shown = |folder: &Path| super::SYSTEM.iter().any(|system| folder.starts_with(system));
        if let Some(prefix) = program.ancestors().nth(2).filter(|prefix| !shown(prefix)) {
            self.show(plan, prefix);
        }
        plan.add(&[&"--ro-bind-try", &"/var/lib/apptainer", &"/var/lib/apptainer"]);
        let cache = self.shelf.images(self.identity.owner);
        self.identity.provide_folder(&cache)?;
        plan.add(&[&"--bind", &cache, &IMAGES, &"--setenv", &"APPTAINER_CONFIGDIR", &"/tmp/.apptainer"]);
        Ok(Runtime {
            program: program.display().to_string(),
            // A job's own folder is new, so the path of an image can hardly start there.
            base: self.launch.start.ticket.recipe.directory.clone().unwrap_or_else(|| home.clone()),
            cards: !self.launch.devices.is_empty(),
            data_sets: bounds
                .read_only
                .iter()
                .filter(|path| path.exists())
                .map(|path| path.display().to_string())
                .collect(),
            home,
        })
    }

    /// The images that it may have to pull. A named container that exists needs none.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        let (recipe, cache) = (&self.launch.start.ticket.recipe, self.shelf.images(self.identity.owner));
        let unmade =
            |own: &&Container| own.name.as_ref().is_none_or(|name| cache.join(name).symlink_metadata().is_err());
        recipe
            .container
            .as_ref()
            .filter(unmade)
            .and_then(|own| own.image.as_ref())
            .into_iter()
            .chain(recipe.step_images.iter().flatten())
    }

    /// The sandbox that fetches an image, if that is missing. It has the machine's network, and so nothing that the
    /// owner could have written: no home, no variables, and a scratch folder that the script has not yet seen.
    pub fn pull(&self, image: &Image) -> io::Result<Option<Plan>> {
        let Image::Remote { registry, path } = image else { return Ok(None) };
        let folder = cache_name(registry, path);
        if self.shelf.images(self.identity.owner).join(&folder).symlink_metadata().is_ok() {
            return Ok(None);
        }
        let mut plan = self.base()?;
        let program = self.runtime(&mut plan)?.program;
        plan.add(&[&"--share-net", &"--ro-bind-try", &"/etc/resolv.conf", &resolver_file()]);
        plan.add(&[&"--dir", &self.identity.home_in_sandbox(), &"--setenv", &"HOME", &"/tmp"]);
        let command = [
            format!("{PROGRAM_FOLDER}/pull"),
            program,
            format!("{IMAGES}/{folder}"),
            format!("docker://{registry}/{path}"),
        ];
        plan.command.extend(command.map(OsString::from));
        if ["localhost", "127.0.0.1"].contains(&registry.split(':').next().unwrap_or_default()) {
            plan.command.push("--no-https".into());
        }
        Ok(Some(plan))
    }
}
