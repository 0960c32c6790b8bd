//! The portal started as root, with its helper. Every portal here keeps its data in a folder closed to all but root.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::json;

use crate::support::{Cluster, Portal, Setup, assert_has, marker, sleepers, status_of, until};

const FIRST_RESERVED: u32 = 2_100_000_000;
/// Where `scripts/test` installs Apptainer and PyTorch, since jobs can see it.
const TOOLS: &str = "/opt/gpuport-tests";

fn require_root() {
    assert!(rustix::process::geteuid().is_root(), "this test needs root; scripts/test skips it without");
}

#[tokio::test]
async fn the_main_job() {
    require_root();
    crate::journey::walk(false).await;
}

#[tokio::test]
async fn a_job_reaches_nothing_that_is_not_its_own() {
    require_root();
    crate::isolation::a_job_reaches_nothing_that_is_not_its_own(false).await;
}

#[tokio::test]
async fn the_server_gives_up_root_and_each_account_and_project_has_its_own_id() {
    require_root();
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    // A name that is also a Unix account's implies no link.
    portal.member(&admin, "root", "starter").await;
    let all = |id: u32| vec![(FIRST_RESERVED + id).to_string(); 4];
    assert_eq!((status_of(portal.pid(), "Uid"), status_of(portal.pid(), "Gid")), (all(0), all(0)));
    assert_eq!((status_of(portal.pid(), "Groups").len(), status_of(portal.pid(), "CapPrm")), (0, vec!["0".repeat(16)]));

    let sleep = marker();
    portal
        .api("root")
        .keep_running(&format!("echo from root > /projects/starter/shared; echo ready; sleep {sleep}"))
        .await;
    let pid = until("it sleeps", async || sleepers(&sleep).pop()).await;
    assert_eq!((status_of(pid, "Uid"), status_of(pid, "Groups")), (all(5), all(4)[..1].to_vec()));
    let log = portal.api("admin").run("cd /projects/starter; echo from admin >> shared; cat shared").await.1;
    assert_eq!(log, "from root\nfrom admin\n");
    let ids = |path: &str| {
        portal.data().join(path).metadata().map(|file| (file.uid() - FIRST_RESERVED, file.gid() - FIRST_RESERVED))
    };
    assert_eq!(["homes/1", "homes/2", "projects/1/shared"].map(|path| ids(path).unwrap()), [(3, 3), (5, 5), (5, 4)]);
}

#[tokio::test]
async fn a_linked_account_works_in_its_real_home_and_system_accounts_are_refused() {
    require_root();
    // The portal alone sees these accounts.
    let mounts = "mkdir -p real/linked; chown 5001:5001 real/linked; echo root only > real/linked/closed; chmod \
        600 real/linked/closed
        { cat /etc/passwd; echo gpuport-linked:x:5001:5001::/mnt/linked:/bin/bash; echo \
        gpuport-service:x:5002:5002::/:/usr/sbin/nologin; } > passwd
        mount --bind real /mnt; mount --bind passwd /etc/passwd";
    let (portal, admin) = Portal::with_admin(Setup { mounts: mounts.into(), ..Setup::default() }).await;
    portal.member(&admin, "member", "starter").await;
    let link = async |user: &str, name| {
        admin.submit(&format!("/admin/users/{user}"), "/link", &[("unix_account", name)]).await
    };
    for (name, cause) in [
        ("root", "system account"),
        ("daemon", "system account"),
        ("nobody", "system account"),
        ("gpuport-service", "system account"),
        ("5001", "no Unix account"),
    ] {
        assert_has(&link("member", name).await.all("#unix_account-link-errors").concat(), cause);
    }
    link("member", "gpuport-linked").await.ok();
    assert_has(&link("admin", "gpuport-linked").await.text(), "linked to member");

    let api = portal.api("member");
    let (_, log) = api.run("id -un; echo $HOME; touch ~/made /projects/starter/made").await;
    assert_eq!(log, "gpuport-linked\n/mnt/linked\n");
    assert_eq!(portal.folder.path().join("real/linked/made").metadata().unwrap().uid(), 5001);
    let called_in = json!({ "script": "pwd", "directory": "/mnt/linked/portal" });
    assert_eq!(api.ends_as(api.submit(called_in).await, "COMPLETED").await, "/mnt/linked/portal\n");
    assert!(portal.folder.path().join("real/linked/portal/slurm-2.out").exists());
    assert_eq!(
        api.run("echo private; mv ~/closed slurm-$SLURM_JOB_ID.out").await.1,
        "",
        "a log is opened as its owner"
    );
}

#[tokio::test]
async fn the_helper_obeys_only_a_policy_that_root_alone_can_write() {
    require_root();
    let (mut portal, _) = Portal::with_admin(Setup::default()).await;
    portal.stop(rustix::process::Signal::TERM);
    let policy = portal.data().join("helper.toml");
    for (text, mode, cause) in
        [("", 0o664, "writable by root alone"), ("linked_uids = [0, 5000]", 0o644, "exclude root")]
    {
        std::fs::write(&policy, text).unwrap();
        std::fs::set_permissions(&policy, std::fs::Permissions::from_mode(mode)).unwrap();
        let output =
            portal.program().args(["serve", "--data-dir", "data", "--listen", "127.0.0.1:0"]).output().unwrap();
        assert_has(&String::from_utf8_lossy(&output.stderr), cause);
    }
}

#[tokio::test]
async fn with_no_working_sandbox_no_job_starts_and_the_message_gives_the_fix() {
    require_root();
    let mounts = "mount --bind /dev/null \"$(command -v bwrap)\"".into();
    let (portal, admin) = Portal::with_admin(Setup { mounts, ..Setup::default() }).await;
    let (status, refusal) = portal.api("admin").post("/jobs", json!({ "command": "true" })).await;
    assert_eq!(status, 422);
    for text in [refusal.to_string(), admin.get("/").await.text(), portal.output()] {
        assert_has(&text, "apt install bubblewrap");
    }
}

#[tokio::test]
async fn slips_do_no_lasting_harm() {
    require_root();
    crate::isolation::a_job_cannot_spoil_its_log_or_lock_its_owner_out(false).await;
}

#[test]
fn generated_scripts_are_judged_as_real_slurm_judges_them() {
    require_root();
    crate::real_sbatch::compare();
}

#[tokio::test]
async fn the_sites_command_makes_a_unix_account_and_the_directory_links_one() {
    require_root();
    crate::site_tools::the_sites_command_makes_a_unix_account_and_the_directory_links_one().await;
}

#[tokio::test]
async fn sshd_takes_the_keys_of_active_linked_accounts() {
    require_root();
    crate::site_tools::sshd_takes_the_keys_of_active_linked_accounts().await;
}

#[tokio::test]
async fn the_nftables_file_opens_exactly_what_is_in_force() {
    require_root();
    crate::site_tools::the_nftables_file_opens_exactly_what_is_in_force().await;
}

#[tokio::test]
async fn limits_hold() {
    require_root();
    crate::limits::cpus_memory_processes_and_logs_are_bounded(false).await;
}

#[tokio::test]
async fn limits_a_full_disk_stops_neither_recording_nor_cancelling() {
    require_root();
    crate::limits::a_full_disk_stops_neither_recording_nor_cancelling().await;
}

#[tokio::test]
async fn setting_the_clock_changes_no_charge() {
    require_root();
    crate::faults::setting_the_clock_changes_no_charge().await;
}

#[test]
fn network_is_exactly_what_is_open() {
    require_root();
    crate::network::a_job_reaches_exactly_what_is_open(false);
}

#[test]
fn network_is_the_same_under_an_ordinary_user() {
    require_root();
    crate::network::a_job_reaches_exactly_what_is_open(true);
}

#[tokio::test]
async fn containers_run() {
    require_root();
    crate::containers::an_image_is_pulled_cached_and_run_in_the_same_isolation(TOOLS, false).await;
}

#[tokio::test]
async fn containers_run_under_an_ordinary_user() {
    require_root();
    crate::containers::an_image_is_pulled_cached_and_run_in_the_same_isolation(TOOLS, true).await;
}

#[tokio::test]
async fn torchrun_trains_with_two_processes() {
    require_root();
    crate::running::two_processes_train_together(TOOLS).await;
}

#[tokio::test]
async fn sensors_keep_jobs_off_a_card_in_trouble() {
    require_root();
    crate::sensors::a_card_in_trouble_gets_no_job().await;
}

#[tokio::test]
async fn sensors_are_plotted_and_tell_of_an_idle_card() {
    require_root();
    crate::sensors::readings_are_plotted_and_the_owner_of_an_idle_card_is_told().await;
}

#[tokio::test]
async fn a_passing_fault_of_the_machine_fails_no_job() {
    require_root();
    crate::faults::a_passing_fault_of_the_machine_fails_no_job().await;
}

#[tokio::test]
async fn slurm_carries_the_main_job_in_a_browser() {
    require_root();
    crate::browser::walk(Some(&Cluster::start(""))).await;
}

#[tokio::test]
async fn slurm_keeps_the_contract() {
    require_root();
    crate::contract::holds(Some(&Cluster::start(""))).await;
}

#[tokio::test]
async fn slurm_is_adopted() {
    require_root();
    crate::slurm_admin::a_cluster_is_adopted_with_its_history().await;
}

#[tokio::test]
async fn slurm_enforces_budgets() {
    require_root();
    crate::slurm_admin::a_spent_allocation_stops_jobs_from_ssh_and_a_top_up_releases_them().await;
}

#[tokio::test]
async fn slurm_enforces_decisions() {
    require_root();
    crate::slurm_admin::members_suspensions_and_exceptions_bind_over_ssh().await;
}

#[tokio::test]
async fn slurm_is_counted_to_the_second() {
    require_root();
    crate::slurm_jobs::a_mixed_workload_adds_up_to_sacct().await;
}

#[tokio::test]
async fn slurm_gets_each_job_once() {
    require_root();
    crate::slurm_jobs::a_job_is_submitted_exactly_once_and_slurm_is_asked_little().await;
}

#[tokio::test]
async fn no_path_or_link_leads_outside() {
    require_root();
    crate::file_browser::no_path_or_link_leads_outside(false).await;
}

#[tokio::test]
async fn slurm_has_files_that_are_the_owners_own() {
    require_root();
    crate::file_browser::on_slurm_they_are_the_owners_own().await;
}

#[tokio::test]
async fn slurm_prints_what_our_commands_print() {
    require_root();
    crate::slurm_commands::they_print_what_slurms_own_print().await;
}

#[tokio::test]
async fn slurm_carries_terminals_and_notebooks() {
    require_root();
    crate::interactive::on_slurm().await;
}

#[tokio::test]
async fn a_notebook_is_its_owners_alone() {
    require_root();
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    crate::interactive::a_notebook_is_its_owners_alone(&portal, &admin, &portal.api("admin")).await;
}

#[tokio::test]
async fn submitit_works_unmodified() {
    require_root();
    crate::slurm_commands::submitit_works_unmodified().await;
}

#[tokio::test]
async fn schemathesis_finds_no_fault() {
    require_root();
    crate::api::schemathesis_finds_no_fault().await;
}

#[tokio::test]
async fn a_whole_day_in_a_browser() {
    require_root();
    crate::whole_day::in_a_browser().await;
}

#[tokio::test]
async fn a_whole_day_from_the_command_line() {
    require_root();
    crate::whole_day::from_the_command_line().await;
}

#[test]
fn workloads_agree_with_numpy_scipy_and_flint() {
    require_root();
    crate::workloads::agree_with_numpy_scipy_and_flint();
}

#[tokio::test]
async fn each_workload_has_a_preset_and_training_outlasts_its_job() {
    require_root();
    crate::workloads::each_has_a_preset_and_training_outlasts_its_job().await;
}

#[tokio::test]
async fn workloads_chain_on_the_embedded_executor() {
    require_root();
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    crate::workloads::chains_run_as_dependent_jobs(&portal, &portal.api("admin")).await;
}

#[tokio::test]
async fn measured_rates_of_workloads_steer_offloading_and_the_advisor() {
    require_root();
    crate::workloads::measured_rates_steer_offloading_and_the_advisor().await;
}

#[tokio::test]
async fn workloads_chain_on_slurm() {
    require_root();
    let cluster = Cluster::start("");
    // The cluster's cards are not real.
    let wrapper = r#"printf '#!/bin/sh\nexec ~/program "$@" --device cpu' | install -D /dev/stdin .local/bin/gpuport"#;
    cluster.root(&format!("install {} unix1/program", env!("CARGO_BIN_EXE_gpuport")));
    cluster.ssh("unix1", wrapper);
    let (portal, _, api) = &cluster.portal(cluster.setup(Setup::default(), crate::contract::PRICES)).await;
    crate::workloads::chains_run_as_dependent_jobs(portal, api).await;
}

#[tokio::test]
async fn a_restore_keeps_every_owner() {
    require_root();
    crate::backups::a_restore_brings_all_back_paused_and_reuses_no_id(false).await;
}

#[test]
fn the_package_runs_a_job_which_outlives_an_upgrade() {
    require_root();
    crate::install::the_package_runs_a_job_which_outlives_an_upgrade();
}
