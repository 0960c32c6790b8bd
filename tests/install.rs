//! The package, installed on a copy of this machine's folders that nothing else sees.

use std::process::Command;

pub fn the_package_runs_a_job_which_outlives_an_upgrade() {
    let (folder, root) = (tempfile::tempdir().unwrap(), env!("CARGO_MANIFEST_DIR"));
    let mut script = Command::new("unshare");
    script.args([
        "--mount",
        "--net",
        "--pid",
        "--fork",
        "--mount-proc",
        "bash",
        &format!("{root}/tests/programs/install.sh"),
    ]);
    let done = script.arg(env!("CARGO_BIN_EXE_gpuport")).current_dir(folder.path()).output().unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&[done.stdout, done.stderr].concat()));
}
