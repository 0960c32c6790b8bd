//! Importing what sacct wrote, and the figures that come of it on the command line.

use std::fs;

use rustix::process::Signal;

use crate::support::{Portal, Setup, assert_has};

pub const SACCT: &str = include_str!("accounting/sacct.txt");
pub const IN_PARIS: &str = "timezone = 'Europe/Paris'";

pub fn import(portal: &Portal, text: &str) -> String {
    fs::write(portal.folder.path().join("sacct.txt"), text).unwrap();
    portal.admin_says(&["import-sacct", "sacct.txt", "--timezone", "Europe/Paris"])
}

/// The first three columns.
fn by_month(portal: &Portal) -> String {
    let options = "usage --by project,month --from 2026-01-01 --to 2026-03-31 --timezone Europe/Paris --format csv";
    let table = portal.admin_says(&Vec::from_iter(options.split(' ')));
    table.lines().map(|line| Vec::from_iter(line.split(',').take(3)).join(",") + "\n").collect()
}

/// With its columns in another order, without `JobIDRaw`, and with two more.
fn rearranged() -> String {
    let line = |(number, line): (usize, &str)| {
        let cells = Vec::from_iter(line.splitn(11, '|'));
        let more = if number == 0 { "Cluster|Priority" } else { "north|7" };
        format!("{}|{more}|{}|{}\n", cells[10], cells[2..10].join("|"), cells[0])
    };
    SACCT.lines().enumerate().map(line).collect()
}

#[tokio::test]
async fn a_file_gives_its_figures_once_however_often_and_in_whatever_parts_it_is_imported() {
    let (portal, admin) = Portal::with_admin(Setup::with_site(IN_PARIS)).await;
    let (lines, expected) = (Vec::from_iter(SACCT.lines()), include_str!("accounting/sacct-expected.csv"));
    let broken = SACCT.replace("2026-03-02T09:00:00", "2026-03-02T29:00:00").replace("|FAILED|", "|FAILD|");
    fs::write(portal.folder.path().join("broken"), broken).unwrap();
    let refusal = portal.admin_command(&["import-sacct", "broken"]);
    assert_eq!(refusal.status.code(), Some(1));
    for fault in ["nothing was imported", "line 4: State is “FAILD”", "line 14: End is “2026-03-02T29:00:00”"] {
        assert_has(&String::from_utf8_lossy(&refusal.stderr), fault);
    }
    assert_eq!(by_month(&portal), "project,month,gpu_seconds\n");

    // The second run of a requeued job comes before its first.
    import(&portal, &[&lines[..1], &lines[8..]].concat().join("\n"));
    assert_has(&import(&portal, SACCT), "jobs 5, further runs 1, users 0, projects 0. On record already: 8.");
    for file in [SACCT.into(), rearranged()] {
        assert_has(&import(&portal, &file), "jobs 0, further runs 0, users 0, projects 0. On record already: 14.");
        assert_eq!(by_month(&portal), expected);
    }
    let other_zone = portal.admin_command(&["import-sacct", "sacct.txt", "--timezone", "utc"]);
    assert_has(&String::from_utf8_lossy(&other_zone.stderr), "job 101 is on record with all its times 1 h earlier");
    assert_has(
        &import(&portal, &SACCT.replace("2026-01-31T22:00:00", "2026-02-01T00:00:00")),
        "on record at that time: 1.",
    );
    assert_eq!(by_month(&portal), expected);
    let api = portal.api("admin");
    assert_eq!(api.get("/usage?user=u.three&from=2026-02-05&to=2026-02-05").await["rows"][0]["wait_seconds"], 0);
    let requeued = api.get("/jobs?everyone=true&name=REQ").await["items"].clone();
    let job = api.job(requeued[0]["id"].as_i64().unwrap()).await;
    assert_eq!(
        (requeued.as_array().unwrap().len(), job["attempts"].as_array().unwrap().len(), &job["gpu_seconds"]),
        (1, 2, &36_000.into())
    );
    assert_has(&admin.get(&format!("/jobs/{}", job["id"])).await.ok().text(), "imported history");

    // Nobody can log in as its users, its projects have no hours, and the portal's own jobs go on.
    assert!(!portal.admin_command(&["token", "slurm:u1"]).status.success());
    assert!(api.get("/projects/fluids").await["allocation"].is_null());
    api.run("true").await;
    portal.admin_says(&["verify"]);
}

#[tokio::test]
async fn with_no_portal_yet_it_is_imported_into_a_new_folder_and_totals_can_be_rebuilt() {
    let mut portal = Portal::start(Setup::with_site("timezone = 'Asia/Tokyo'")).await;
    portal.stop(Signal::TERM);
    fs::remove_dir_all(portal.data()).unwrap();
    import(&portal, &rearranged());
    assert_eq!(by_month(&portal), include_str!("accounting/sacct-expected.csv"));

    // In Tokyo, all of the job over the month's end is February's.
    portal.resume().await;
    let january = ["usage", "--project", "Vision", "--from", "2026-01-01", "--to", "2026-01-31"];
    assert_has(&portal.admin_says(&january), "\nvision,16200,");
    portal.sql("DELETE FROM usage_blocks WHERE span < 0").await;
    let refusal = String::from_utf8(portal.admin_command(&["verify"]).stderr).unwrap();
    assert_has(&refusal, "the totals of 2026-01 differ");
    assert_has(&portal.admin_says(&["verify", "--rebuild"]), "agree");
    assert_has(&portal.admin_says(&january), "\nvision,16200,");
}
