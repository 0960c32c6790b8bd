//! Uploading a program, and getting back what it wrote.

use std::path::{Path, PathBuf};

use reqwest::Method;
use serde_json::json;

use crate::support::{Portal, Setup, assert_has};

/// Compiles a program that writes its arguments to `arguments.txt`, one a line.
pub fn compiled(folder: &Path) -> PathBuf {
    let source = "fn main() { std::fs::write(\"arguments.txt\", \
        std::env::args().skip(1).collect::<Vec<_>>().join(\"\\n\")).unwrap() }";
    std::fs::write(folder.join("record.rs"), source).unwrap();
    assert!(
        std::process::Command::new("rustc")
            .arg("--out-dir")
            .arg(folder)
            .arg(folder.join("record.rs"))
            .status()
            .unwrap()
            .success()
    );
    folder.join("record")
}

#[tokio::test]
async fn a_program_is_kept_across_a_refusal_and_gets_its_arguments_as_text() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let program = std::fs::read(compiled(portal.folder.path())).unwrap();
    let fields = [("preset", "program"), ("gpus", "9"), ("program.arguments", "'a b' $(id) #1 \"it's\" ; *")];
    let refused = admin
        .fill(
            &admin.get("/jobs/new").await,
            "/jobs/new",
            &fields,
            Some(("upload:program.file", "my $prog's é", program)),
        )
        .await;
    assert_has(&refused.value("/jobs/new", "program.file"), "/my $prog's é");
    admin.fill(&refused, "/jobs/new", &[("gpus", "1")], None).await.ok();
    assert_eq!(portal.api("admin").ended(1).await["state"], "COMPLETED");
    assert_eq!(admin.get("/jobs/1").await.all("#files li a"), ["arguments.txt", "slurm-1.out"]);
    assert_eq!(admin.get("/jobs/1/files/arguments.txt").await.html, "a b\n$(id)\n#1\nit's\n;\n*");
}

#[tokio::test]
async fn an_upload_that_could_not_run_is_refused_and_leaves_nothing() {
    let (portal, _) = Portal::with_admin(Setup { config: "max_upload_mb = 2".into(), ..Setup::default() }).await;
    let api = portal.api("admin");
    let upload = async |content: reqwest::Body| {
        api.send(api.request(Method::POST, "/uploads/..%2F..%2Frun").body(content)).await
    };
    let unannounced =
        futures_util::stream::iter([b"\x7fELF".to_vec(), vec![0; (2 << 20) - 3]].map(Ok::<_, std::io::Error>));
    let cases = [
        ("__global__ void add() {}".into(), 422, "Compile source code first"),
        ("MZ\0\0".into(), 422, "Windows program"),
        ("#!/usr/bin/no-such-python\n".into(), 422, "does not have"),
        ("".into(), 422, "empty"),
        (reqwest::Body::wrap_stream(unannounced), 413, "at most 2 MiB"),
    ];
    for (content, status, cause) in cases {
        let (found, body) = upload(content).await;
        assert_eq!(found, status, "{body}");
        assert_has(&body.to_string(), cause);
    }
    assert_eq!(std::fs::read_dir(portal.data().join("homes/1/portal/uploads")).unwrap().count(), 0);
    for path in ["missing", "../../state/gpuport.db"] {
        assert_has(
            &api.post("/jobs", json!({ "preset": "program", "values": { "file": path } })).await.1.to_string(),
            "Upload it first",
        );
    }

    let path = &upload("\u{feff}#!/bin/sh\r\necho saved on Windows\r\n".into()).await.1["path"];
    let job = api.submit(json!({ "preset": "program", "values": { "file": path } })).await;
    api.ended(job).await;
    assert_eq!(api.log(job).await, "saved on Windows\n");
}

#[tokio::test]
async fn files_download_as_attachments_and_listings_and_logs_are_bounded() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    api.run("mkdir 'a b'; echo '<script>' > 'a b/\"é\" #1?.html'; echo x > ../beside; seq 300000").await;
    let page = admin.get("/jobs/1").await;
    assert!(page.html.len() < 200_000 && page.all("#log")[0].ends_with("299999 300000"));
    let path = "/jobs/1/files/a%20b/%22%C3%A9%22%20%231%3F.html";
    assert_has(&page.html, path);
    let file = admin.get(path).await.ok();
    assert_eq!(
        (file.html.as_str(), file.headers["content-type"].to_str().unwrap()),
        ("<script>\n", "application/octet-stream")
    );
    assert_has(file.headers["content-disposition"].to_str().unwrap(), "attachment; filename=\"_____1_.html\"");
    assert_eq!(admin.get("/jobs/1/files/..%2Fbeside").await.status, 404);

    let (mut whole, mut piece) = (String::new(), json!({ "next_offset": 0 }));
    while piece["complete"] != true {
        piece = api.get(&format!("/jobs/1/log?offset={}", piece["next_offset"])).await;
        whole += piece["text"].as_str().unwrap();
    }
    assert!(whole.lines().eq((1..=300_000).map(|line| line.to_string())));
    assert_has(&admin.get("/live/jobs/1/log").await.html, "bytes are left out here");

    let (job, _) = api.run("echo latin > $'caf\\xe9'").await;
    assert_eq!(api.get(&format!("/jobs/{job}/files")).await["files"][0]["path"], "caf�E9");
    assert_eq!(admin.get(&format!("/jobs/{job}/files/caf�E9")).await.html, "latin\n");
    let (job, _) = api.run("seq 3000 | xargs touch; echo crowded").await;
    assert_eq!(admin.get(&format!("/jobs/{job}/output")).await.html, "crowded\n");
    let listing = api.get(&format!("/jobs/{job}/files")).await;
    assert_eq!((listing["files"].as_array().unwrap().len(), &listing["truncated"]), (1000, &json!(true)));
}
