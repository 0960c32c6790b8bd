//! Runs Apptainer inside the sandbox, so that a container reaches no more than any job.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::{Job, PROGRAM_FOLDER, Plan, resolver_file};
use crate::container::{Container, Image, cache_name};
use crate::output::absolute;

const IMAGES: &str = "/gpuport/images";

impl Job<'_> {
    /// Shows the runtime and the owner's cache, and begins the command with one of the job's tools.
    fn with_runtime(&self, plan: &mut Plan, tool: &str) -> io::Result<()> {
        let runtime = self.launch.bounds.container_runtime.as_ref();
        let runtime = runtime.ok_or_else(|| io::Error::other("this machine no longer has a container runtime"))?;
        let shown = |folder: &Path| super::SYSTEM.iter().any(|system| folder.starts_with(system));
        runtime
            .ancestors()
            .nth(2)
            .filter(|prefix| !shown(prefix))
            .into_iter()
            .for_each(|prefix| self.show(plan, prefix));
        plan.add(&[&"--ro-bind-try", &"/var/lib/apptainer", &"/var/lib/apptainer"]);
        let cache = self.shelf.images(self.identity.owner);
        self.identity.provide_folder(&cache)?;
        plan.add(&[&"--bind", &cache, &IMAGES]);
        plan.add(&[&"--setenv", &"APPTAINER_CONFIGDIR", &"/tmp/.apptainer"]);
        plan.command = vec![format!("{PROGRAM_FOLDER}/{tool}").into(), runtime.into()];
        Ok(())
    }

    /// The sandbox that fetches the job's image, if that is missing. It has the machine's network, and so nothing that
    /// the owner could have written: no home, no variables, and an empty scratch folder.
    pub fn pull(&self) -> io::Result<Option<Plan>> {
        let ticket = &self.launch.start.ticket;
        let Some(Container { image: Some(Image::Remote { registry, path }), name, .. }) = &ticket.recipe.container
        else {
            return Ok(None);
        };
        let (cache, folder) = (self.shelf.images(ticket.owner.id), cache_name(registry, path));
        if name.iter().chain([&folder]).any(|name| cache.join(name).symlink_metadata().is_ok()) {
            return Ok(None);
        }
        let mut plan = self.base()?;
        self.with_runtime(&mut plan, "pull")?;
        plan.add(&[&"--share-net", &"--ro-bind-try", &"/etc/resolv.conf", &resolver_file()]);
        plan.add(&[&"--dir", &self.identity.home_in_sandbox(), &"--setenv", &"HOME", &"/tmp"]);
        plan.command.extend([format!("{IMAGES}/{folder}"), format!("docker://{registry}/{path}")].map(OsString::from));
        if ["localhost", "127.0.0.1"].contains(&registry.split(':').next().unwrap_or_default()) {
            plan.command.push("--no-https".into());
        }
        Ok(Some(plan))
    }

    /// `folder` is the job's working folder.
    pub(super) fn contain(&self, plan: &mut Plan, container: &Container, folder: &Path) -> io::Result<()> {
        self.with_runtime(plan, "contain")?;
        let (home, folder) = (self.identity.home_in_sandbox().display().to_string(), folder.display().to_string());
        // A job's own folder is new, so a path of an image can hardly start there.
        let base = self.launch.start.ticket.recipe.directory.as_ref().unwrap_or(&home);
        let image = container.image.as_ref().map(|image| match image {
            Image::Remote { registry, path } => format!("{IMAGES}/{}", cache_name(registry, path)),
            Image::File(path) => absolute(&home, base, path),
        });
        let named = container.name.as_ref().map(|name| format!("{IMAGES}/{name}"));
        let copy = named.or((container.writable || container.save.is_some()).then(|| "/tmp/.container".into()));
        let save = container.save.as_ref().map(|path| absolute(&home, base, path));
        let directory = container.directory.clone().or(container.without_home.then(|| "/".into())).unwrap_or(folder);
        let words = [
            (true, if container.entrypoint { "run" } else { "exec" }),
            (true, "--userns --no-eval --no-mount=cwd"),
            (!self.launch.devices.is_empty(), "--nv"),
            (container.as_root, "--fakeroot --ignore-fakeroot-command"),
            (container.without_home, "--no-home"),
        ];
        let words = words.into_iter().filter(|word| word.0).map(|word| word.1).collect::<Vec<_>>().join(" ");
        let arguments = [image, copy, save, Some(directory), Some(words)];
        plan.command.extend(arguments.map(|argument| argument.unwrap_or_default().into()));

        let own = [super::SCRIPT, PROGRAM_FOLDER, "/projects"].map(String::from);
        let home_mount = (container.as_root && !container.without_home).then(|| home.clone());
        let shared = self.launch.bounds.read_only.iter().filter(|folder| folder.exists());
        let asked = container.mounts.iter().filter_map(|mount| mount.split_once(':'));
        let asked = asked.map(|(source, place)| format!("{}:{place}", absolute(&home, base, source)));
        let mounts =
            own.into_iter().chain(home_mount).chain(shared.map(|folder| folder.display().to_string())).chain(asked);
        plan.add(&[&"--setenv", &"APPTAINER_BIND", &mounts.collect::<Vec<_>>().join(",")]);
        plan.add(&[&"--setenv", &"APPTAINERENV_APPEND_PATH", &PROGRAM_FOLDER]);
        Ok(())
    }
}
