//! Adopting a cluster, and having the portal's decisions bind on it.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::contract::PRICES;
use crate::support::slurm::{link, manage, seen};
use crate::support::{Api, Cluster, Portal, Setup, assert_has, day, until};

const DUMP: &str = "sacctmgr -Pn show associations | sort; sacctmgr -Pn show qos";

fn limit(account: &str, user: &str, field: &str) -> String {
    format!("sacctmgr -Pn show associations account={account} format=User,{field} | sed -n 's/^{user}|//p'")
}

async fn plans(api: &Api, step: &str) -> Value {
    until(&format!("the plan has “{step}”"), async || {
        Some(api.get("/slurm").await).filter(|state| state["plan"].to_string().contains(step))
    })
    .await
}

pub async fn a_cluster_is_adopted_with_its_history() {
    let cluster = Cluster::start("");
    cluster.root(
        "sacctmgr -i add qos long MaxWall=2-0 MaxTRES=gres/gpu=4 GrpTRESMins=gres/gpu=900; sacctmgr -i add account vision qos=normal,long
         sacctmgr -i add user unix2 account=vision; sacctmgr -i modify user gpuport set adminlevel=none",
    );
    let old = cluster.sbatch("unix2", "--wait -A vision -G a100:2 -t 1 --wrap 'echo history; sleep 2'");
    cluster.shows(&format!("sacct -XPn -o State -j {old}"), "COMPLETED").await;
    let (before, seconds) =
        (cluster.root(DUMP), cluster.root(&format!("sacct -XPn -o ElapsedRaw -j {old}")).parse::<i64>().unwrap());

    // An empty data folder, and no site file but the draft.
    let mut portal = Portal::start(cluster.setup(Setup::default(), PRICES)).await;
    portal.stop(Signal::TERM);
    std::fs::remove_dir_all(portal.data()).unwrap();
    let adopt = ["adopt-slurm", "--since", &day(-1)];
    assert_has(&portal.admin_says(&adopt), "projects 2, users 2, jobs 1.");
    let site = std::fs::read_to_string(portal.data().join("site.toml")).unwrap();
    let drafted: toml::Table = site.parse().unwrap();
    let long = toml::toml! { max_gpus = 4 max_time = "2 d" projects = ["vision"] };
    assert_eq!(
        (&drafted["qos"]["long"], &drafted["nodes"][1]["gpus"]),
        (&long.into(), &toml::toml! { a2 = 2 a800 = 4 }.into()),
        "{site}"
    );
    let doctor = portal.admin_command(&["doctor"]);
    assert_eq!(doctor.status.code(), Some(1));
    for finding in
        ["problem: The portal runs as gpuport, who is no operator", "warning: The QoS long has a GrpTRESMins"]
    {
        assert_has(&String::from_utf8_lossy(&doctor.stderr), finding);
    }
    cluster.fault("scontrol", "$real \"$@\" | sed '/^AccountingStorageTRES/s/,gres.*//'; exit");
    assert_has(&String::from_utf8_lossy(&portal.admin_command(&["doctor"]).stderr), "GPU-hours cannot be counted");
    cluster.fault("scontrol", "");
    cluster.root("sacctmgr -i modify user gpuport set adminlevel=operator");
    assert_has(&portal.admin_says(&["doctor"]), "it will work");

    portal.setup.command = vec!["serve"];
    portal.resume().await;
    let admin = portal.first_admin().await;
    let (api, member) = (portal.api("admin"), portal.member(&admin, "unix2", "-").await);
    let theirs = portal.api("unix2");
    assert_has(&theirs.refusal("/jobs", json!({ "command": "true" })).await, "not linked to a Unix account");
    assert_eq!(member.get(&format!("/jobs/{old}")).await.status, 404, "a name implies no link");
    let form = admin.get("/admin/slurm/users").await;
    assert_eq!(form.all("textarea"), ["unix2 unix2 unix1"]);
    let list = "\u{feff}account;user\r\n\r\n\"UNIX2\";Unix2@example.org\r\nroot admin\r\nslurm:unix2=admin\r\nunix1\r\nuser unix1 # swapped";
    let preview = admin.fill(&form, "/admin/slurm/users", &[("list", list)], None).await.ok();
    for outcome in ["With 1 job and 2 projects", "No active account is “unix1”", "system account", "An earlier line"]
    {
        assert_has(&preview.text(), outcome);
    }
    assert_eq!(theirs.get("/jobs").await["items"], json!([]));
    assert_has(&admin.fill(&preview, "?link", &[], None).await.text(), "1 user linked");
    let job = theirs.job(old).await;
    assert_eq!((job["gpu_seconds"].as_i64(), theirs.log(old).await.as_str()), (Some(2 * seconds), "history\n"));
    assert_has(&member.get("/usage.csv").await.html, &format!(",{},", 2 * seconds));
    assert_has(&portal.admin_says(&adopt), "projects 0, users 0, jobs 0.");
    let file = cluster.root("SLURM_TIME_FORMAT=%s sacct -aDP -S now-1days -o ALL");
    assert_has(
        &crate::history::import(&portal, &file),
        "jobs 0, further runs 0, users 0, projects 0. On record already: 1.",
    );

    // With an allocation, they can submit. History takes nothing from it, and Slurm's database is as it was.
    admin.submit("/projects/vision/allocations", "/allocations", &[("hours", "10"), ("until", &day(30))]).await.ok();
    assert_eq!(theirs.balance("vision").await, [0, 0, 36_000]);
    let mine = theirs.batch("-A vision -G a2:1 -q long", "id -un; echo $HOME $SERVER_SECRET; type -t module").await;
    assert_eq!(
        theirs.ends_as(mine, "COMPLETED").await,
        format!("unix2\n{}\nfunction\n", cluster.path("unix2").display())
    );
    plans(&api, "Set the GPU-minutes (GrpTRESMins) of vision from none to").await;
    assert_has(&admin.get("/admin/slurm").await.all("#plan").concat(), "Add the account starter");
    assert_has(
        &api.refusal("/slurm/manage", json!({ "managing": true, "plan_version": "other" })).await,
        "not the one that you saw",
    );
    assert_eq!(cluster.root(DUMP), before);
    portal.admin_says(&["verify"]);
}

pub async fn a_spent_allocation_stops_jobs_from_ssh_and_a_top_up_releases_them() {
    let cluster = Cluster::start("PriorityDecayHalfLife=0:01:00\nPriorityCalcPeriod=1");
    cluster.root("sacctmgr -i add qos high Priority=10; sacctmgr -i modify account root set qos+=high");
    let qos = cluster.root("sacctmgr -Pn show qos");
    let (portal, admin, api) = cluster
        .portal(cluster.setup(Setup::default(), "[gpus.a100]\nprice = 100\n[gpus.a800]\n[gpus.a2]\nprice = 0.5"))
        .await;
    admin
        .submit(
            "/admin/projects/new",
            "/new",
            &[("name", "small"), ("title", "Small"), ("hours", "0.1"), ("lead", "admin")],
        )
        .await
        .ok();
    // Six minutes at price 1 are twelve on the cheapest card.
    cluster.shows(&limit("small", "", "GrpTRESMins"), "gres/gpu=12").await;
    cluster.shows(&limit("small", "unix1", "Account"), "small").await;

    cluster.shows("sshare -aPn -A small -o User | tail -1", "unix1").await;
    let dear = cluster.sbatch("unix1", "-A small -G a100:4 -t 3 --wrap 'sleep 16'");
    let job = seen(&api, dear, "COMPLETED").await;
    let used = 100 * job["gpu_seconds"].as_i64().unwrap();
    assert_eq!(api.balance("small").await, [used, 0, 360 - used], "an overdraft is charged in full");
    cluster.shows(&limit("small", "", "GrpTRESMins"), "gres/gpu=0").await;
    let stopped =
        ["normal", "high"].map(|qos| cluster.sbatch("unix1", &format!("-A small -q {qos} -G a2:1 -t 1 --wrap true")));
    for job in stopped {
        seen(&api, job, "PENDING").await;
        api.says(job, "too few GPU-hours left").await;
    }
    // Slurm forgets the usage, and they still wait.
    let usage = || cluster.root("sshare -Pn -A small -o RawUsage | head -1").parse::<i64>().unwrap();
    let peak = usage();
    until("the usage decays", async || {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        (usage() < peak).then_some(())
    })
    .await;
    assert_eq!(cluster.root("squeue -h -o %r | uniq"), "AssocGrpGRESMinutes");

    let top_up = api.ask(json!({ "kind": "top_up", "project": "small", "hours": 10 })).await;
    api.decide(&top_up, "approve", json!({})).await;
    for job in stopped {
        seen(&api, job, "COMPLETED").await;
    }
    let budget: i64 = cluster.root(&limit("small", "", "GrpTRESMins")).trim_start_matches("gres/gpu=").parse().unwrap();
    assert!((budget - api.balance("small").await[2] * 2 / 60).abs() <= 2, "{budget}");
    assert_eq!(cluster.root("sacctmgr -Pn show qos"), qos);
    portal.admin_says(&["verify"]);
}

pub async fn members_suspensions_and_exceptions_bind_over_ssh() {
    let cluster = Cluster::start("");
    cluster.root("sacctmgr -i add qos long; sacctmgr -i modify account root set MaxWall=60");
    let mut setup = cluster.setup(Setup::default(), PRICES);
    setup.site += "[qos.long]\nprojects = []";
    let (portal, admin) = Portal::with_admin(setup).await;
    let api = portal.api("admin");
    portal.member(&admin, "member", "starter").await;
    link(&api, "unix3 member").await;
    plans(&api, "Add unix3 to starter").await;
    manage(&api).await;
    // The controller hears of a change a moment after its database.
    let verdict = async |options: &str, words: &str| {
        let command = format!("sbatch -G a2:1 -t 1 --wrap true {options} 2>&1 || true");
        until(&format!("sbatch {options} says “{words}”"), async || {
            cluster.ssh("unix3", &command).contains(words).then_some(())
        })
        .await;
    };
    verdict("-A starter", "Submitted").await;
    admin.create_project("second", "5").await.ok();
    admin.set_role("second", "member", "member").await.ok();
    cluster.shows(&limit("second", "unix3", "Account"), "second").await;

    // An exception raises what is lower, and its end puts that back.
    verdict("-q long", "Invalid qos").await;
    let raise =
        portal.api("member").ask(json!({ "kind": "limit", "time": "5h", "qos": "long", "until": day(9) })).await;
    api.decide(&raise, "approve", json!({})).await;
    cluster.shows(&limit("starter", "unix3", "MaxWall,QOS"), "05:00:00|long,normal").await;
    verdict("-q long", "Submitted").await;
    seen(&api, cluster.sbatch("unix3", "-q long -t 200 --wrap true"), "COMPLETED").await;
    assert_has(&api.get("/slurm").await["findings"].to_string(), "the partition short, which still bind");
    api.decide(&raise, "end", json!({ "answer": "Over" })).await;
    cluster.shows(&limit("starter", "unix3", "MaxWall,QOS"), "01:00:00|normal").await;
    verdict("-q long", "Invalid qos").await;

    // An allocation's types, and its cap on each member.
    let terms = [
        ("name", "typed"),
        ("title", "Typed"),
        ("hours", "9"),
        ("lead", "member"),
        ("member_cap", "1"),
        ("until", &day(30)),
        ("gpu_types", "a100"),
    ];
    admin.post("/admin/projects/new", &terms).await.ok();
    cluster.shows(&limit("typed", "unix3", "GrpTRESMins"), "gres/gpu=30").await;
    verdict("-A typed -G a100:1", "Submitted").await;
    for (options, reason) in [("-G a2:1 -t 1", "AssocGrpGRES"), ("-G a100:1 -t 31", "AssocGrpGRESMinutes")] {
        let job = cluster.sbatch("unix3", &format!("-A typed {options} --wrap true"));
        cluster.shows(&format!("squeue -h -o %r -j {job}"), reason).await;
    }
    admin.post("/projects/typed/members/remove", &[("username", "member")]).await.ok();
    cluster.shows(&limit("typed", "unix3", "Account"), "").await;

    // A parent's limits go to its members, and leave the accounts below it alone.
    cluster.root("sacctmgr -i add account below parent=typed");
    admin.set_role("typed", "member", "member").await.ok();
    cluster.shows(&limit("typed", "unix3", "GrpTRES"), "gres/gpu:a2=0,gres/gpu:a800=0").await;
    cluster.shows(&limit("typed", "", "GrpTRES,GrpTRESMins"), "|").await;
    admin.post("/projects/typed/members/remove", &[("username", "member")]).await.ok();

    // A block that Slurm does not apply is shown as failed.
    cluster.fault("sacctmgr", "[[ $1 != --immediate ]] || exit 0");
    let running = cluster.sbatch("unix3", "-G a2:1 -t 9 --wrap 'sleep 600'");
    seen(&api, running, "RUNNING").await;
    // The portal sees this one only after the suspension.
    cluster.fault("squeue", "$real \"$@\" | grep -v unseen; exit 0");
    let unseen = cluster.sbatch("unix3", "-J unseen -t 9 --wrap 'sleep 600'");
    admin.submit("/admin/users/member", "/status", &[("reason", "A test")]).await.ok();
    seen(&api, running, "CANCELLED").await;
    cluster.fault("squeue", "");
    seen(&api, unseen, "CANCELLED").await;
    assert_eq!(plans(&api, "Block unix3 in starter").await["failed"], true);
    assert_has(&admin.get("/admin/users/member").await.text(), "failed to reach Slurm");
    cluster.fault("sacctmgr", "");
    cluster.shows(&limit("starter", "unix3", "GrpSubmit"), "0").await;
    verdict("-A second", "AssocGrpSubmitJobsLimit").await;
    admin.submit("/admin/users/member", "/status", &[]).await.ok();
    cluster.shows(&limit("starter", "unix3", "GrpSubmit"), "").await;
    verdict("-A second", "Submitted").await;

    // Drift is mended, and what the portal does not manage is left alone.
    cluster.root("sacctmgr -i modify account second set GrpTRESMins=gres/gpu=99999 MaxJobs=7; sacctmgr -i add user unix1 account=second");
    until("the budget is mended", async || {
        (cluster.root(&limit("second", "", "GrpTRESMins")).len() < 14).then_some(())
    })
    .await;
    until("the stranger is shown", async || {
        admin.get("/admin/slurm").await.text().contains("unix1 in second").then_some(())
    })
    .await;
    assert_eq!(
        [limit("second", "unix1", "MaxJobs"), limit("lab", "", "GrpTRESMins")].map(|query| cluster.root(&query)),
        ["7", ""]
    );

    // Their default account moves before they leave it, though a job of theirs still runs there.
    seen(&api, cluster.sbatch("unix3", "-t 9 --wrap 'sleep 600'"), "RUNNING").await;
    admin.submit("/projects/starter/members", "/remove", &[("username", "member")]).await.ok();
    cluster.shows("sacctmgr -Pn show user unix3 withassoc format=DefaultAccount,Account", "second|second").await;
    verdict("-A starter", "Invalid account").await;
    verdict("", "Submitted").await;
    assert_has(&api.get("/audit?search=slurm.changed").await.to_string(), "Block unix3 in starter");
}
