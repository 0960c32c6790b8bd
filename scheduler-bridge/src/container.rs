//! The options of Slurm's pyxis plugin, which run a job inside an image.

use serde::{Deserialize, Serialize};

use crate::problem::brief;
use crate::request::JobRequest;

const DOCKER_HUB: &str = "docker.io";
const FILE_ENDINGS: [&str; 3] = [".sqsh", ".squashfs", ".sif"];
const MAX_NAME_BYTES: usize = 200;
const MAX_STEP_IMAGES: usize = 100;
/// Before the name of a container in its owner's cache. No registry's name starts so.
const NAMED: &str = "@";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Image {
    Remote { registry: String, path: String },
    File(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    /// Needless for a named container that exists.
    pub image: Option<Image>,
    /// Keeps a writable copy for later jobs.
    pub name: Option<String>,
    /// Where to pack the container when the script has ended.
    pub save: Option<String>,
    /// Each as `SOURCE:PLACE` or `SOURCE:PLACE:ro`.
    pub mounts: Vec<String>,
    pub directory: Option<String>,
    pub without_home: bool,
    pub as_root: bool,
    pub writable: bool,
    pub entrypoint: bool,
}

impl Image {
    fn read(text: &str) -> Result<Self, String> {
        if text.starts_with(['/', '.', '~']) || FILE_ENDINGS.iter().any(|ending| text.ends_with(ending)) {
            return Ok(Self::File(text.into()));
        }
        let bare = text.trim_start_matches("docker://");
        let docker_style = || bare.split_once('/').filter(|(first, _)| first.contains(['.', ':']));
        let (registry, path) = bare.split_once('#').or_else(docker_style).unwrap_or((DOCKER_HUB, bare));
        let plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c))
        };
        if bare.len() > MAX_NAME_BYTES || registry.contains('@') || !path.split('/').chain([registry]).all(plain) {
            return Err(format!("“{}” is neither REGISTRY#IMAGE:TAG nor the path of a .sqsh file.", brief(text)));
        }
        let registry = registry.to_lowercase().replace("registry-1.docker.io", DOCKER_HUB);
        Ok(Self::Remote { registry, path: path.into() })
    }

    /// Those that a script's commands ask for by name, or nothing if none asks for a container.
    pub fn in_steps(commands: &str) -> Option<Vec<Self>> {
        let lines = || commands.lines().filter(|line| !line.trim_start().starts_with('#'));
        let values = lines().flat_map(|line| line.split("--container-image").skip(1));
        let words = values.filter_map(|rest| shlex::Shlex::new(rest.strip_prefix(['=', ' '])?).next());
        let images = words.take(MAX_STEP_IMAGES).flat_map(|word| Self::read(&word));
        (lines().any(|line| line.contains("srun")) && lines().any(|line| line.contains("--container-")))
            .then(|| images.collect())
    }
}

/// The name of an image's folder in its owner's cache.
pub fn cache_name(registry: &str, path: &str) -> String {
    format!("{registry}#{path}").replace('/', "+").replace(':', "=")
}

/// How a script asks for what a folder in the cache holds.
pub fn option_for(cache_name: &str) -> String {
    match cache_name.strip_prefix(NAMED) {
        Some(name) => format!("--container-name={name}"),
        None => cache_name.replace('+', "/").replace('=', ":"),
    }
}

fn mount(text: &str) -> Result<String, String> {
    let parts: Vec<_> = text.split(':').collect();
    let (source, place) = (parts[0], *parts.get(1).unwrap_or(&parts[0]));
    if parts.len() > 3 || source.is_empty() || !place.starts_with('/') {
        return Err(format!("“{}” is not SOURCE:PLACE or SOURCE:PLACE:ro, with a full path as PLACE.", brief(text)));
    }
    let read_only = parts.get(2).is_some_and(|flags| flags.split('+').any(|flag| flag == "ro"));
    Ok(format!("{source}:{place}{}", if read_only { ":ro" } else { "" }))
}

impl Container {
    /// Nothing if the request asks for none. The error has the option at fault, and why.
    pub fn of(request: &JobRequest) -> Option<Result<Self, (&'static str, String)>> {
        let first = request.settings().iter().find(|setting| setting.option.contains("container-"))?;
        Some(Self::read(request, first.option))
    }

    fn read(request: &JobRequest, first: &'static str) -> Result<Self, (&'static str, String)> {
        let text = |option| request.text(option).map(String::from);
        let mounts = request.text("container-mounts").into_iter().flat_map(|list| list.split(','));
        let image = request.text("container-image").map(Image::read).transpose();
        let this = Self {
            image: image.map_err(|why| ("container-image", why))?,
            name: text("container-name").map(|name| format!("{NAMED}{name}")),
            save: text("container-save"),
            mounts: mounts.map(mount).collect::<Result<_, _>>().map_err(|why| ("container-mounts", why))?,
            directory: text("container-workdir"),
            without_home: request.has("no-container-mount-home"),
            as_root: request.has("container-remap-root"),
            writable: request.has("container-writable"),
            entrypoint: request.has("container-entrypoint"),
        };
        match &this.name {
            None if this.image.is_none() => Err((first, format!("--{first} needs --container-image."))),
            Some(name) if name.len() > MAX_NAME_BYTES || name.contains(['/', ':']) => {
                Err(("container-name", format!("A container's name has under {MAX_NAME_BYTES} bytes, and no / or :.")))
            }
            _ => Ok(this),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_read_as_pyxis_and_docker_write_it() {
        let remote = |registry: &str, path: &str| Ok(Image::Remote { registry: registry.into(), path: path.into() });
        assert_eq!(Image::read("nvcr.io#nvidia/pytorch:24.01"), remote("nvcr.io", "nvidia/pytorch:24.01"));
        assert_eq!(Image::read("docker://NVCR.io/nvidia/pytorch"), remote("nvcr.io", "nvidia/pytorch"));
        assert_eq!(Image::read("pytorch/pytorch:2.1"), remote("docker.io", "pytorch/pytorch:2.1"));
        assert_eq!(Image::read("images/a.sqsh"), Ok(Image::File("images/a.sqsh".into())));
        for text in ["a#../b", "a#b c", "user@a#b", "#b", "a#", "a#b#c", "a#-b", "oras://a/b"] {
            assert!(Image::read(text).is_err(), "{text}");
        }
        let steps =
            "# srun --container-image=a\nsrun -n 2 \\\n --container-image 'b.io#c' x; srun --container-image=$LATER y";
        assert_eq!(Image::in_steps(steps), Some(vec![remote("b.io", "c").unwrap()]));
        assert_eq!(Image::in_steps("srun true\n# --container-image=a"), None);
        assert_eq!(option_for(&cache_name("a:5000", "b/c:d")), "a:5000#b/c:d");
    }
}
