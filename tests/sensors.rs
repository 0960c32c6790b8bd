//! Cards that are idle, hot, faulty or in foreign use. A stand-in for NVML makes them so.

use serde_json::{Value, json};

use crate::support::{Portal, Setup, Smtp, assert_has, marker, sleepers, until};

/// The portal gets a `/dev` of its own, with the library and the cards in it.
const MOUNTS: &str = concat!(
    "mount -t tmpfs -o mode=755 none /mnt; cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /mnt
     cc -shared -fPIC -o /mnt/libnvidia-ml.so.1 ",
    env!("CARGO_MANIFEST_DIR"),
    "/tests/programs/nvml.c
     mkdir /mnt/shm; touch /mnt/nvidia0 /mnt/nvidia1 /mnt/nvidia-uvm; echo 0 0 40 50 0 0 | tee /mnt/card0 > /mnt/card1
     mount --bind /mnt /dev; export LD_LIBRARY_PATH=/dev"
);

fn set(portal: &Portal, card: u32, values: &str) {
    portal.shell(&format!("echo {values} > /dev/new; mv /dev/new /dev/card{card}"));
}

pub async fn a_card_in_trouble_gets_no_job() {
    let site = "[executor]\nmax_gpu_watts = 500".into();
    let (portal, admin) = Portal::with_admin(Setup { mounts: MOUNTS.into(), site, ..Setup::default() }).await;
    let api = portal.api("admin");
    let becomes = async |trouble: Value| {
        let now = async || api.get("/cluster").await["nodes"][0]["cards"][0]["out_of_service"].clone();
        until(&format!("the card is {trouble}"), async || (now().await == trouble).then_some(())).await;
    };
    for (values, trouble) in [
        ("0 0 95 50 0 0", "It is too hot"),
        ("0 0 40 50 1 0", "It has had memory errors that it could not correct; reset it"),
        (&format!("90 900 40 50 0 {}", std::process::id()), "It is used by a process outside the portal"),
        ("", "It cannot be read: device fell off the bus or has otherwise become inacessible"),
    ] {
        set(&portal, 0, values);
        becomes(trouble.into()).await;
        assert_eq!(api.run("echo $CUDA_VISIBLE_DEVICES /dev/nvidia?").await.1, "GPU-1 /dev/nvidia1\n");
        assert_has(&admin.get("/cluster").await.text(), trouble);
    }
    set(&portal, 0, "0 0 40 50 0 0");
    becomes(Value::Null).await;
    api.keep_running("echo ready; sleep 600").await;
    api.says(api.batch("-G 1", "true").await, "power cap").await;
    assert_has(&api.refusal("/jobs", json!({ "gpus": 2, "command": "true" })).await, "500 W");
}

pub async fn readings_are_plotted_and_the_owner_of_an_idle_card_is_told() {
    let smtp = Smtp::start().await;
    let setup =
        Setup { mounts: MOUNTS.into(), site: "[executor]\nidle_after = '1m'".into(), ..Setup::with_mail(&smtp) };
    let (portal, admin) = Portal::with_admin(setup).await;
    let (api, sleep) = (portal.api("admin"), marker());
    let job = api.batch("-G 2 --mem=4G", &format!("sleep {sleep}")).await;
    set(&portal, 0, &format!("100 8192 70 250 0 {}", until("it sleeps", async || sleepers(&sleep).pop()).await));
    api.says(job, "GPU 1 idle for 1 min").await;
    assert_has(&smtp.mailbox.mail("admin@example.org", "leaves a GPU idle").await.plain, "GPU 1 idle");
    assert_eq!(
        api.get("/cluster").await["nodes"][0]["cards"][0]["out_of_service"],
        Value::Null,
        "its process is the job's"
    );
    api.cancel(job).await;

    let ended = api.ended(job).await;
    let used = &ended["attempts"][0]["gpu_use"];
    let [measured, idle, joules] =
        ["measured_gpu_seconds", "idle_gpu_seconds", "energy_joules"].map(|sum| used[sum].as_i64().unwrap());
    assert!(
        (measured - ended["gpu_seconds"].as_i64().unwrap()).abs() <= 24 && (0..=12).contains(&(2 * idle - measured)),
        "{ended}"
    );
    assert_eq!((joules, &used["peak_gpu_memory_mb"]), (50 * idle + 250 * (measured - idle), &json!(8192)));
    let last = ended["readings"].as_array().unwrap().last().unwrap();
    assert_eq!(json!([last["busy_percent"], last["celsius"], last["watts"]]), json!([50.0, 70.0, 300.0]));
    let page = admin.get(&format!("/jobs/{job}")).await;
    assert_has(&page.text(), "% of the time; asked for 4 GiB of memory, used");
    assert_eq!([page, admin.get("/cluster/gpus/0").await].map(|page| page.all(".plot").len()), [4, 4]);
}

#[tokio::test]
async fn without_nvml_there_are_no_readings() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    let job = api.job(api.run("sleep 6").await.0).await;
    let card = &api.get("/cluster").await["nodes"][0]["cards"][0];
    assert_eq!(json!([job["readings"], job["attempts"][0]["gpu_use"], card["reading"]]), json!([[], null, null]));
    assert_has(&admin.get("/jobs/1").await.text(), "Simulated GPUs have no sensors");
}
