//! Backups, restores, and the data of earlier versions.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Api, PASSWORD, Portal, Setup, Smtp, assert_has, assert_lacks, output_of, until};

/// With no mail, since that is down.
async fn new_member(portal: &Portal, name: &str) -> Api {
    let fields =
        json!({ "username": name, "name": name, "email": format!("{name}@example.org"), "project": "starter" });
    assert_eq!(portal.api("admin").post("/users", fields).await.0, 201);
    let link = portal.admin_says(&["reset-link", name]).replace(&portal.url, "");
    portal.visitor().submit(&link, "/reset/new", &[("password", PASSWORD)]).await.ok();
    portal.api(name)
}

pub async fn a_restore_brings_all_back_paused_and_reuses_no_id(ordinary: bool) {
    let mut smtp = Smtp::down();
    let (mut portal, admin) = Portal::with_admin(Setup { ordinary, ..Setup::with_mail(&smtp) }).await;
    let api = portal.api("admin");
    api.run(
        "echo before > ~/kept; ln -s /etc/passwd ~/link; truncate -s 5G ~/holes; echo shared > /projects/starter/a",
    )
    .await;
    api.run(
        "cd; touch -d 2099-01-01 locked; chmod 0 locked; for _ in {1..18}; do mkdir $(printf %0250d 0); cd 0*; done",
    )
    .await;
    let running = api.batch("-G 2 --no-requeue", "echo ready; sleep 600").await;
    api.prints(running, "ready").await;
    let waiting = api.batch("-G 1", "cat ~/kept /projects/starter/a; readlink ~/link; echo more >> ~/kept").await;
    let said = portal.admin_says(&["backup", "all.tar"]);
    assert_has(&said, "holds the database, the settings, the managed homes");
    assert_eq!(said.contains("/locked"), ordinary || !rustix::process::geteuid().is_root(), "{said}");
    assert!(portal.folder.path().join("all.tar").metadata().unwrap().len() < 10 << 20);
    portal.admin_refuses(&["backup", "data/inside.tar"], "would be lost with it");
    portal.admin_refuses(&["restore", "all.tar"], "must be stopped");
    portal.stop(Signal::TERM);
    assert_has(&portal.admin_says(&["backup", "--without-homes", "small.tar"]), "NOT the managed homes");
    portal.admin_refuses(&["restore", "all.tar"], "jobs still run");
    portal.resume().await;
    let (api, old_login) = (portal.api("admin"), admin.cookie("gpuport_session").unwrap());
    api.cancel(running).await;
    api.ended(waiting).await;
    let last = new_member(&portal, "later").await.run("echo private > ~/secret").await.0;
    portal.stop(Signal::TERM);

    let cut = "head -c -20000 all.tar > cut.tar
        block=$(tar -tRf all.tar backup.json | grep -oPm1 '\\d+(?=: backup.json)')
        head -c $((512 * block)) all.tar > between.tar; chmod a+r *.tar";
    output_of("sh", &["-ec", &format!("cd {}; {cut}", portal.folder.path().display())]);
    portal.admin_refuses(&["restore", "cut.tar"], "nothing was changed");
    portal.admin_refuses(&["restore", "between.tar"], "nothing was changed");
    portal.admin_refuses(&["restore", "site.toml"], "no whole backup");
    assert_has(&portal.admin_says(&["restore", "small.tar"]), "What it replaced is in");
    portal.resume().await;
    portal.admin_says(&["resume", "jobs"]);
    let (first, home) = new_member(&portal, "newcomer").await.run("ls ~").await;
    assert_eq!(
        (first > last, home.as_str()),
        (true, "portal\n"),
        "nobody inherits the home of an account that is forgotten"
    );
    portal.stop(Signal::TERM);

    std::fs::rename(portal.data(), portal.folder.path().join("lost")).unwrap();
    assert_has(&portal.admin_says(&["restore", "all.tar"]), "LEFT OUT, 2 in all");
    smtp.come_up().await;
    portal.resume().await;
    let (stale, admin, api) = (portal.visitor(), portal.logged_in("admin").await, portal.api("admin"));
    stale.set_cookie("gpuport_session", &old_login);
    assert_eq!(stale.get("/jobs").await.path, "/login");
    assert_eq!(api.ended(running).await["state"], "NODE_FAIL");
    api.says(waiting, "restored from a backup").await;
    admin.post("/admin/mail/retry", &[]).await.ok();
    assert_has(&admin.get("/").await.text(), "jobs or mail are paused");
    portal.admin_refuses(&["doctor"], "gpuport admin resume jobs");
    assert!(api.submit(json!({ "command": "true" })).await > last && smtp.all().is_empty());
    admin.post("/admin/portal/resume", &[("what", "jobs")]).await.ok();
    assert_eq!(api.ends_as(waiting, "COMPLETED").await, "before\nshared\n/etc/passwd\n");
    assert!(smtp.all().is_empty());
    portal.admin_says(&["resume", "mail"]);
    until("mail goes out", async || smtp.all().pop()).await;
    assert_lacks(&admin.get("/").await.text(), "paused");
    portal.admin_says(&["verify"]);
}

#[tokio::test]
async fn a_restore_under_an_ordinary_user() {
    a_restore_brings_all_back_paused_and_reuses_no_id(true).await;
}

#[tokio::test]
async fn linked_folders_and_a_migrations_copy_are_restored_and_no_id_or_invitation_comes_back() {
    let (mut portal, _) = Portal::with_admin(Setup::default()).await;
    portal.api("admin").run("echo before > ~/kept").await;
    portal.stop(Signal::TERM);
    let shell = |portal: &Portal, script: &str| {
        output_of("sh", &["-ec", &format!("cd {}; {script}", portal.folder.path().display())])
    };
    portal
        .sql("INSERT INTO invitations SELECT 1, x'00', min(id), 'a@example.org', 'member', 1, 0, 4e9 FROM projects")
        .await;
    shell(&portal, "mv data/homes disk; ln -s ../disk data/homes; echo key > own; ln -s ../own data/site.key");
    shell(&portal, "touch data/state/snapshot-0.db; mkdir data/restoring");
    portal.admin_says(&["backup", "all.tar"]);
    shell(
        &portal,
        "test ! -e data/state/snapshot-0.db; echo after > disk/1/kept; tar -xOf all.tar gpuport.db > format-6.db",
    );
    portal.admin_says(&["restore", "all.tar"]);
    let found = shell(&portal, "cat disk/1/kept disk/before-restore-*/1/kept data/site.key; readlink data/homes");
    assert_eq!(found.trim(), "before\nafter\nkey\n../disk");
    portal.resume().await;
    assert_lacks(&portal.logged_in("admin").await.get("/projects/starter").await.text(), "a@example.org");
    let last = portal.api("admin").batch("-G 0 -a 1-900", "true").await + 899;
    portal.stop(Signal::TERM);

    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_has(&portal.admin_says(&["restore", "format-6.db"]), "the database alone");
    portal.resume().await;
    assert!(portal.api("admin").submit(json!({ "command": "true" })).await > last);
}

/// Each is a backup, by the version that first had its format, of the demo's invented data. Beside it are its figures.
#[tokio::test]
async fn the_data_of_every_released_format_opens_whole() {
    let mut portal = Portal::start(Setup { command: vec!["serve"], ..Setup::default() }).await;
    portal.stop(Signal::TERM);
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/6");
    output_of("sh", &["-c", &format!("gunzip < {fixture}.tar.gz > {}/old.tar", portal.folder.path().display())]);
    std::fs::remove_dir_all(portal.data()).unwrap();
    std::fs::create_dir_all(portal.data().join("homes/lost+found")).unwrap();
    portal.admin_says(&["restore", "old.tar"]);
    portal.resume().await;
    portal.admin_says(&["verify"]);
    let figures =
        portal.admin_says(&["usage", "--by", "project,user,month", "--from", "2026-01-01", "--to", "2027-01-01"]);
    assert_eq!(figures, std::fs::read_to_string(format!("{fixture}.csv")).unwrap().trim());
    let admin = portal.logged_in("admin").await;
    for path in [
        "/",
        "/jobs?everyone=true",
        "/jobs/1",
        "/projects/demo",
        "/requests/1",
        "/admin",
        "/admin/users/lead",
        "/admin/audit",
    ] {
        admin.get(path).await.ok();
    }
    portal.stop(Signal::TERM);
    portal.sql("UPDATE _sqlx_migrations SET version = 9999 WHERE version = 6").await;
    portal.admin_refuses(&["verify"], "a later gpuport has brought it to format 9999");
}
