//! Builds the islands as WebAssembly, and gathers the static files that the server embeds.

use std::env;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const TARGET: &str = "wasm32-unknown-unknown";
const STYLES: [&str; 10] =
    ["base", "layout", "components", "forms", "job-form", "data", "charts", "cluster", "files", "print"];

/// Appended to the generated bindings, so that loading the module wakes the islands with no inline script.
const WAKE: &str = "\nimport * as islands from './islands.js';\n__wbg_init().then(() => wake(islands));\n";

fn main() -> Result<()> {
    for input in ["frontend/islands/src", "frontend/islands/Cargo.toml", "static", "migrations", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    // For the start of `sbatch`: relocating the program's 70,000 pointers would double it, and each library adds a tenth.
    println!("cargo::rustc-link-arg-bins=-no-pie");
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let sheets = STYLES.map(|name| fs::read_to_string(format!("static/{name}.css")));
    fs::write(out.join("style.css"), sheets.into_iter().collect::<Result<String, _>>()?)?;
    fs::copy("static/icon.svg", out.join("icon.svg"))?;

    let libraries = Command::new(env::var("RUSTC")?).args(["--print", "target-libdir", "--target", TARGET]).output()?;
    let libraries = PathBuf::from(String::from_utf8(libraries.stdout)?.trim());
    if libraries.exists() {
        build_islands(&out)?;
    } else {
        // A path that does not exist makes cargo run this script on every build, until the target is there.
        println!("cargo::rerun-if-changed={}", libraries.display());
        println!("cargo::warning=pages will not update live, because Rust's {TARGET} target is not installed");
        fs::write(out.join("islands.js"), "")?;
        fs::write(out.join("islands_bg.wasm"), "")?;
    }

    let mut hasher = DefaultHasher::new();
    for name in ["style.css", "icon.svg", "islands.js", "islands_bg.wasm"] {
        fs::read(out.join(name))?.hash(&mut hasher);
    }
    println!("cargo::rustc-env=ASSETS_VERSION={:016x}", hasher.finish());
    Ok(())
}

fn build_islands(out: &Path) -> Result<()> {
    // The outer cargo holds the lock on its own folder. This one lies beside it, and serves every profile.
    let folder = out.ancestors().nth(4).context("OUT_DIR is not in a target folder")?.join("islands");
    let status = Command::new(env::var("CARGO")?)
        .args(["rustc", "--locked", "--package", "islands", "--features", "hydrate", "--crate-type", "cdylib"])
        .args(["--profile", "wasm", "--target", TARGET, "--target-dir"])
        .arg(&folder)
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    ensure!(status.success(), "the islands did not build");
    wasm_bindgen_cli_support::Bindgen::new()
        .input_path(folder.join(TARGET).join("wasm/islands.wasm"))
        .web(true)?
        .omit_default_module_path(false)
        .remove_name_section(true)
        .remove_producers_section(true)
        .generate(out)?;
    let script = out.join("islands.js");
    Ok(fs::write(&script, fs::read_to_string(&script)? + WAKE)?)
}
