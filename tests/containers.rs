//! The pyxis options, through Apptainer, with an image that is built here and a registry on loopback.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::{Portal, Process, Setup, assert_has, free_port, output_of, until};

async fn registry(folder: &std::path::Path, port: u16) -> Process {
    let path = folder.display();
    let settings = format!(
        "version: 0.1\nstorage: {{ filesystem: {{ rootdirectory: {path}/store }} }}\nhttp: {{ addr: '127.0.0.1:{port}' }}"
    );
    std::fs::write(folder.join("registry.yml"), settings).unwrap();
    let mut serve = Command::new("docker-registry");
    let server = Process(
        serve
            .args(["serve", "registry.yml"])
            .current_dir(folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    until("the registry listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await;
    let build = format!(
        "cd {path}; mkdir -p image/bin; cp /bin/busybox image/bin; echo inside > image/mark
         for name in $(busybox --list | grep -vx busybox); do ln -s busybox image/bin/$name; done; tar -C image -cf layer.tar .
         skopeo copy -q --insecure-policy --dest-tls-verify=false tarball:layer.tar docker://127.0.0.1:{port}/lab/tiny:1"
    );
    output_of("sh", &["-ec", &build]);
    server
}

/// `tools` has Apptainer.
pub async fn an_image_is_pulled_cached_and_run_in_the_same_isolation(tools: &str, ordinary: bool) {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let server = registry(folder.path(), port).await;
    let site = format!("[executor]\ncontainer_runtime = '{tools}/bin/apptainer'\nregistries = ['127.0.0.1:{port}']");
    let (portal, admin) = Portal::with_admin(Setup { ordinary, site, ..Setup::default() }).await;
    portal.member(&admin, "member", "starter").await;
    let (api, image) = (portal.api("admin"), format!("127.0.0.1:{port}#lab/tiny:1"));
    let script =
        |options: &str, commands: &str| json!({ "script": format!("#!/bin/sh\n#SBATCH -G 1 {options}\n{commands}") });
    let run = async |options: &str, commands: &str| {
        api.ends_as(api.submit(script(options, commands)).await, "COMPLETED").await
    };
    let option = format!("--container-image='{image}'");

    api.run("mkdir ~/data; echo mounted > ~/data/file").await;
    let commands = format!(
        "cat /mark /in/file; echo $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES $PWD; touch result /projects/starter/x
         for probe in 'touch /in/x' 'touch /x' 'ls {}' 'wget -qO- 127.0.0.1:{port}/v2/'; do $probe 2>/dev/null && echo $probe; done; true",
        portal.data().display()
    );
    let log = run(&format!("{option} --container-mounts=data:/in:ro"), &commands).await;
    assert_eq!(
        log,
        format!("Pulling docker://127.0.0.1:{port}/lab/tiny:1\ninside\nmounted\n2 0 /home/admin/portal/jobs/2\n")
    );
    assert_has(&api.get("/jobs/2/files").await.to_string(), "result");
    let missing = api.submit(script(&option.replace("tiny", "none"), "true")).await;
    api.says(missing, "could not be pulled").await;
    assert_has(
        &api.refusal("/jobs", script("--container-image=ubuntu", "true")).await,
        "cannot be pulled from docker.io",
    );

    let step = format!(
        "srun -n 2 -O {option} --container-mounts=data:/in sh -c 'echo $SLURM_PROCID $(cat /mark /in/file)' | sort"
    );
    portal.member(&admin, "stepper", "starter").await;
    let stepper = portal.api("stepper");
    let job = stepper
        .submit(script("", &format!("mkdir ~/data; echo own > ~/data/file\n{step}; ls /mark 2>/dev/null; true")))
        .await;
    assert!(stepper.ends_as(job, "COMPLETED").await.ends_with("tiny:1\n0 inside own\n1 inside own\n"));
    assert_has(
        &api.refusal("/jobs", script("", "srun --container-image=a.io#b true")).await,
        "cannot be pulled from a.io",
    );

    drop(server);
    let catching = "trap 'echo warned; exit 0' USR1; sleep 600 & wait";
    for (options, commands) in [
        (format!("{option} --signal=B:USR1@56 --container-save=warned.sqsh"), catching.into()),
        (format!("{option} --signal=USR1@56"), format!("sh -c \"{catching}\"; sleep 1")),
        ("--signal=USR1@56".into(), format!("srun {option} sh -c \"{catching}\"")),
    ] {
        assert_eq!(run(&format!("-t 1 {options}"), &commands).await, "warned\n", "{options}");
    }
    let named = format!("{option} --container-name=mine --container-remap-root --container-save=saved.sqsh");
    assert_eq!(run(&named, "id -u; echo changed > /mark").await, "0\n");
    assert_eq!(run("--container-name=mine --container-workdir=/bin", "cat ../mark").await, "changed\n");
    assert_eq!(run("--container-image=./saved.sqsh", "cat /mark").await, "changed\n");
    assert_eq!(
        run(&format!("{option} --no-container-mount-home"), "cat /mark; ls ~/data 2>/dev/null; true").await,
        "inside\n"
    );
    let greedy =
        api.submit(script(&format!("{option} --mem=100M"), "head -c 300000000 /dev/zero | tail; sleep 5")).await;
    api.ends_as(greedy, "OUT_OF_MEMORY").await;

    let images = api.get("/storage").await["images"].clone();
    assert_eq!(
        json!([images[0]["option"], images[1]["option"], images[2]]),
        json!([image, "--container-name=mine", null])
    );
    let (member, name) = (portal.api("member"), json!({ "name": images[0]["name"] }));
    assert_has(&member.refusal("/storage/delete-image", name.clone()).await, "You have no image");
    member.says(member.submit(script(&option, "true")).await, "could not be pulled").await;
    let using = api.submit(script(&option, "trap 'echo warned; exit' TERM; echo ready; sleep 600 & wait")).await;
    api.prints(using, "ready").await;
    assert_has(&api.refusal("/storage/delete-image", name).await, "is using it");
    api.cancel(using).await;
    assert_has(&api.ends_as(using, "CANCELLED").await, "warned");
    let page = admin.submit("/account/storage", "/delete-image", &[]).await.ok();
    assert_eq!(page.all("td code"), ["--container-name=mine"]);
}
