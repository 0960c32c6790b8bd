//! The built-in workloads: as commands, presets and chains, sent away, and as the admins' benchmark.

use serde_json::{Value, json};

use crate::support::{Api, Client, PYTHON, Portal, Setup, Shell, assert_has, until};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const FILES: &str = "import numpy as n; r = n.random.default_rng(1); a = r.normal(size=(9, 9)); s = n.save
s('a', a @ a.T + n.eye(9)); s('b', r.normal(size=9)); s('zero', n.zeros((9, 9)))
s('w', r.normal(size=(4, 24, 26)) / 9); s('f', n.full(24, 2)); s('x', r.normal(size=200)); s('y', r.normal(size=200))";

/// With those files, there and in the home.
fn shell_with_files(portal: &Portal, api: &Api) -> Shell {
    let shell = Shell::logged_in(portal, api);
    shell.says(&format!("{PYTHON}/bin/python -c \"{FILES}\"; gpuport cp *.npy :"));
    shell
}

pub fn agree_with_numpy_scipy_and_flint() {
    Shell::new().says(&format!("{PYTHON}/bin/python {ROOT}/tests/programs/compare_kernels.py gpuport kernel"));
}

pub async fn each_has_a_preset_and_training_outlasts_its_job() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let api = &portal.api("admin");
    let shell = shell_with_files(&portal, api);
    let (dense, sparse) = (json!({ "a": "a.npy", "b": "b.npy" }), json!({ "matrix": "a.npy", "vector": "b.npy" }));
    let mut networks = json!({ "weights": "w.npy", "activations": "f.npy", "inputs": "x.npy" });
    let presets = [
        ("rnn", &networks, "Ran 4 networks"),
        ("product", &dense, "Multiplied 9 × 9 by 9"),
        ("solve", &dense, "Relative residual"),
        ("exact-solve", &dense, "Verified"),
        ("spmv", &sparse, "81 entries"),
        ("cg", &sparse, "iterations"),
        ("benchmark", &json!({ "seconds": 0 }), "Memory on the CPU"),
    ];
    for (preset, values, words) in presets {
        assert_has(
            &api.ends_as(api.submit(json!({ "preset": preset, "values": values })).await, "COMPLETED").await,
            words,
        );
    }
    // Each attempt is warned after a second.
    (networks["targets"], networks["epochs"]) = ("y.npy".into(), 150.into());
    let soon = json!([{ "set": { "option": "signal", "value": "B:USR1@59" } }]);
    let job = api.submit(json!({ "preset": "rnn-train", "values": networks, "time_limit": "1m", "edits": soon })).await;
    assert_has(&api.ends_as(job, "COMPLETED").await, "Going on from checkpoint.npz");
    shell.says(&format!("gpuport kernel rnn-train w.npy f.npy x.npy --targets y.npy --epochs 150; gpuport cp {job}:trained.npy - | cmp - trained.npy"));
}

pub async fn chains_run_as_dependent_jobs(portal: &Portal, api: &Api) {
    let shell = shell_with_files(portal, api);
    let example =
        format!("GPUPORT_URL={} GPUPORT_TOKEN={} {PYTHON}/bin/python {ROOT}/docs/chain.py", portal.url, api.token);
    assert_eq!(shell.says(&example), "It agrees with NumPy: True");

    let step = |name: &str, kernel: &str, arguments: &str| json!({ "name": name, "kernel": kernel, "arguments": Vec::from_iter(arguments.split(' ')) });
    let steps = [
        step("good", "solve", "~/a.npy home/b.npy --out it's;$x"),
        step("bad", "solve", "zero.npy b.npy"),
        step("after good", "product", "a.npy @good"),
        step("after bad", "product", "@good/it's;$x @bad"),
    ];
    let (status, made) = api.post("/chains", json!({ "steps": steps })).await;
    assert_eq!((status, &made[0]["files"]), (201, &json!(["it's;$x"])), "{made}");
    let id = |step: usize| made[step]["id"].as_i64().unwrap();
    assert_has(&api.ends_as(id(1), "FAILED").await, "A is singular");
    api.ends_as(id(2), "COMPLETED").await;
    assert_eq!(api.ended(id(3)).await["state"], "CANCELLED");
    let back = "import numpy as n; assert n.allclose(n.load('result.npy'), n.load('b.npy'))";
    shell.says(&format!("gpuport cp {}:result.npy .; {PYTHON}/bin/python -c \"{back}\"", id(2)));

    let mut costly = step("next", "solve", "@first b.npy");
    costly["job"] = json!({ "gpus": 999 });
    for (second, cause) in [
        (step("next", "solve", "@next b.npy"), "Step 2: No earlier step"),
        (step("next", "solve", "absent.npy b.npy"), "There is no file home/absent.npy"),
        (step("next", "solve", "a.npy"), "<B>"),
        (step("next", "solve", "a.npy b.npy --out ../x"), "has a slash"),
        (step("next", "invert", "a.npy"), "The workloads are rnn,"),
        (step("first", "solve", "a.npy b.npy"), "a name of its own"),
        (costly, "999"),
    ] {
        assert_has(
            &api.refusal("/chains", json!({ "steps": [step("first", "product", "a.npy a.npy"), second] })).await,
            cause,
        );
    }
    let last = api.ended(id(3) + 1).await;
    assert_eq!((&last["state"], &last["started_at"]), (&json!("CANCELLED"), &Value::Null));

    // A refusal uses up no key, and takes back nothing of an earlier call's. A hold that was asked for stays.
    let mut first = step("first", "rnn-train", "w.npy f.npy x.npy --targets y.npy");
    first["job"] = json!({ "script": "#!/bin/bash\n#SBATCH --hold\n" });
    let mut costly = step("costly", "solve", "a.npy b.npy");
    costly["job"] = json!({ "gpus": 999 });
    let second = step("second", "solve", "a.npy b.npy");
    let send = async |steps: Value| {
        let request = crate::support::http()
            .build()
            .unwrap()
            .post(format!("{}/api/v1/chains", portal.url))
            .bearer_auth(&api.token);
        let reply = request.header("Idempotency-Key", "k").json(&json!({ "steps": steps })).send().await.unwrap();
        reply.json::<Value>().await.unwrap()
    };
    assert!(send(json!([first, costly])).await.is_object());
    let made = send(json!([first, second])).await;
    assert!(send(json!([first, second, costly])).await.is_object());
    api.ends_as(made[1]["id"].as_i64().unwrap(), "COMPLETED").await;
    let kept = api.get(&format!("/jobs/{}", made[0]["id"])).await;
    assert_eq!((&kept["state"], &kept["hold"]), (&json!("PENDING"), &json!("owner")));
    assert_has(kept["script"].as_str().unwrap(), "--checkpoint");
    api.cancel(made[0]["id"].as_i64().unwrap()).await;
}

async fn measure(admin: &Client, api: &Api) -> Value {
    admin.submit("/admin/benchmarks", "/admin/benchmarks", &[("seconds", "1")]).await.ok();
    until("it is measured", async || {
        Some(api.get("/benchmarks").await["items"][0].clone()).filter(|run| !run["outcome"].is_null())
    })
    .await
}

pub async fn measured_rates_steer_offloading_and_the_advisor() {
    let (mut portal, admin) = Portal::with_admin(Setup::default()).await;
    let api = &portal.api("admin");
    let shell = shell_with_files(&portal, api);
    for call in [
        "solve a.npy b.npy",
        "cg a.npy b.npy",
        "exact-solve a.npy b.npy",
        "rnn w.npy f.npy x.npy --targets y.npy --errors $out.e",
    ] {
        shell.says(&format!("for out in local remote; do gpuport kernel {call} --where $out --out $out --json | grep -q '^{{.*seconds'; done; cmp local remote"));
    }
    shell.says("cmp local.e remote.e");
    shell.is_refused("gpuport kernel solve zero.npy b.npy --where remote", "has ended as FAILED");
    shell.is_refused("gpuport kernel solve a.npy b.npy --where remote --job '-A nowhere'", "nowhere");
    assert_eq!(api.get("/folders/home/portal/offload").await["count"], 0);

    // Hours of work, which is stopped once it has said where it runs.
    let choice = |shell: &Shell, call: &str| {
        shell.says(&format!(
            "exec 3< <(exec gpuport kernel {call} --where auto --job '-t 5' 2>&1); head -1 <&3; kill $! 2>&- || true"
        ))
    };
    let long = "rnn-train w.npy f.npy x.npy --targets y.npy --epochs 9000000";
    assert_has(
        &choice(&shell, "solve a.npy b.npy"),
        "Running here. Here it takes about 0.0 s; a job would take longer to start",
    );
    assert_has(&choice(&shell, long), "no admin has run the benchmark");
    let run = measure(&admin, api).await;
    assert_eq!(api.get("/rates").await["simulated"], run["outcome"]["cpu"]["rates"]);
    assert_eq!(admin.get("/admin/benchmarks").await.all("tbody a"), [format!("Job {}", run["job"])]);
    assert_eq!(api.get("/advice?precision=fp32").await[0]["measured"], false, "a CPU's rate is no card's");

    // No test has a card, so the run is given one.
    portal.stop(rustix::process::Signal::TERM);
    let card = r#"UPDATE benchmarks SET outcome = json_set(outcome, '$.gpu', json('{"device": "Invented card", "rates":
        {"product_f32": 2e13, "product_f64": 5e11, "bandwidth": 1e12, "training": 1e13}, "samples": [{"seconds": 1, "celsius": 71, "watts": 250}]}'))"#;
    portal.sql(card).await;
    portal.resume().await;
    let api = &portal.api("admin");
    let advice = api.get("/advice?precision=fp64&operations=1e12").await[0].clone();
    assert_eq!(
        [&advice["measured"], &advice["seconds"], &advice["objection"]],
        [&json!(true), &json!(2.0), &json!("It is poor at double precision.")]
    );
    assert_has(&portal.logged_in("admin").await.get("/admin/benchmarks").await.all("tbody tr")[0], "20,000");
    let shell = shell.logging_in(&portal.url, api);
    let (_, outage) = api.post("/machine/outages", json!({ "reason": "For a test" })).await;
    assert_has(&choice(&shell, long), "cannot tell when it would start");
    api.decide(&format!("/machine/outages/{}", outage["id"]), "end", Value::Null).await;
    until("it chooses the portal", async || choice(&shell, long).contains("Running on the portal").then_some(())).await;
    shell.says("scancel --me");
}
