//! `gpuport srun` and JupyterLab, on either scheduler.

use std::os::unix::process::CommandExt;

use fantoccini::Locator;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use crate::support::chromium::Chromium;
use crate::support::{
    Api, Client, Cluster, PASSWORD, PYTHON, Portal, Process, Setup, Shell, assert_has, assert_lacks, marker, sleepers,
    until,
};

async fn latest(api: &Api) -> i64 {
    api.get("/jobs").await["items"][0]["id"].as_i64().unwrap()
}

pub async fn srun_carries_streams_and_a_terminal(portal: &Portal, api: &Api) {
    let shell = Shell::logged_in(portal, &portal.api("admin"));
    let (code, printed, said) = shell.run("echo in | srun -G 1 -t 5 --export=A='x y' bash -c 'cat; echo $A $CUDA_VISIBLE_DEVICES \"$0\"; echo trouble >&2; sleep 1; exit 3' ': --x'");
    assert_eq!((code, printed.as_str()), (3, "in\nx y 0 : --x\n"), "{said}");
    assert_has(&said, "trouble");
    let job = api.ended(latest(api).await).await;
    assert!(
        job["state"] == "FAILED"
            && job["exit_code"] == 3
            && job["name"] == "bash"
            && job["charged_gpu_seconds"].as_i64() > Some(0),
        "{job}"
    );
    assert_eq!(shell.says("srun -n 2 -l printenv SLURM_PROCID | sort"), "0: 0\n1: 1");
    api.ends_as(latest(api).await, "COMPLETED").await;
    shell.says("head -c 20M /dev/urandom > noise; srun cat < noise | cmp - noise; (yes || true) | srun head -1");
    shell.is_refused("srun no-such-program", "no-such-program");
    shell.is_refused("srun --array=1-2 true", "--array is not supported");
    shell.is_refused("srun --pty bash", "needs a terminal");

    let keys = json!([
        ["$ ", "tty; stty size\n"],
        ["30 100", [40, 120]],
        ["", "until [[ $(stty size) = '40 120' ]]; do sleep 0.1; done; sh -c 'echo $((6 * 7))nd; exec sleep 600'\n"],
        ["42nd", "\u{3}"],
        ["$ ", "exit 5\n"],
    ]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/terminal.py");
    let (_, ending, screen) = shell
        .run(&format!("python3 {script} {} srun -G 1 --pty bash --norc", shlex::try_quote(&keys.to_string()).unwrap()));
    assert!(ending == "5 restored\n" && screen.contains("/dev/pts/"), "{ending}\n{screen}");

    // The job ends with its caller or its caller's token, and the caller with its job.
    for cause in ["caller", "job", "token"] {
        let sleep = marker();
        let mut srun = Process(
            shell.command(&format!("exec srun sleep {sleep} 2> said < /dev/zero")).process_group(0).spawn().unwrap(),
        );
        until("it sleeps", async || sleepers(&sleep).pop()).await;
        let job = latest(api).await;
        match cause {
            "caller" => srun.0.kill().unwrap(),
            "job" => api.cancel(job).await,
            _ => drop(shell.says("gpuport logout")),
        }
        assert!(!until("srun ends", async || srun.0.try_wait().unwrap()).await.success());
        api.ends_as(job, "CANCELLED").await;
        until("its command has ended", async || sleepers(&sleep).is_empty().then_some(())).await;
        assert_eq!(shell.says("cat said").contains("has ended as CANCELLED"), cause == "job");
    }
}

#[tokio::test]
async fn srun_on_the_embedded_executor() {
    let (mut portal, _) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    let (blocker, shell) = (api.batch("-G 2", "sleep 600").await, Shell::logged_in(&portal, &api));
    assert_has(&shell.run("timeout -s INT 3 srun -G 1 true").2, "job 2 queued and waiting for resources");
    assert_eq!(api.ended(2).await["started_at"], Value::Null);
    let _waiting = Process(shell.command("exec srun -G 1 true").process_group(0).spawn().unwrap());
    until("it waits", async || (latest(&api).await == 3).then_some(())).await;
    portal.stop(rustix::process::Signal::KILL);
    portal.resume().await;
    let api = portal.api("admin");
    api.ends_as(3, "CANCELLED").await;
    api.cancel(blocker).await;
    srun_carries_streams_and_a_terminal(&portal, &api).await;
}

/// To a notebook's host, which is the portal's address under another name.
async fn call(portal: &Portal, url: &str, headers: &[(&'static str, &str)]) -> reqwest::Response {
    let url = reqwest::Url::parse(url).unwrap();
    let client = crate::support::http();
    let client = client.resolve(url.host_str().unwrap(), portal.url.trim_start_matches("http://").parse().unwrap());
    let headers =
        HeaderMap::from_iter(headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())));
    client.build().unwrap().get(url).headers(headers).send().await.unwrap()
}

/// The notebook's origin, and the cookie that opens it.
async fn enter(portal: &Portal, user: &Client, job: i64) -> (String, String) {
    until("it can be opened", async || {
        user.get(&format!("/jobs/{job}")).await.text().contains("Open JupyterLab").then_some(())
    })
    .await;
    let reply = user.request(reqwest::Method::GET, &format!("/jobs/{job}/notebook")).send().await.unwrap();
    let ticket = reply.headers()["location"].to_str().unwrap();
    let cookie =
        call(portal, ticket, &[]).await.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
    assert_eq!(call(portal, ticket, &[]).await.status(), 403, "a ticket works once");
    (ticket.split("/gpuport-ticket").next().unwrap().into(), cookie)
}

pub async fn a_notebook_is_its_owners_alone(portal: &Portal, admin: &Client, api: &Api) {
    let notebook = || api.submit(json!({ "preset": "jupyter", "values": { "environment": PYTHON }, "memory": "2G" }));
    let (first, second) = (notebook().await, notebook().await);
    let ((origin, cookie), (other, other_cookie)) =
        (enter(portal, admin, first).await, enter(portal, admin, second).await);
    assert!(origin.starts_with(&format!("http://job-{first}.localhost:")));
    let status =
        async |url: String, headers: &[(&'static str, &str)]| call(portal, &url, headers).await.status().as_u16();
    let (kernels, own) = (format!("{origin}/api/kernels"), ("cookie", cookie.as_str()));
    until("Jupyter answers", async || {
        (status(kernels.clone(), &[own, ("origin", &origin)]).await == 200).then_some(())
    })
    .await;
    let session = format!("gpuport_session={}", admin.cookie("gpuport_session").unwrap());
    for headers in [
        &[("cookie", session.as_str())][..],
        &[("cookie", &other_cookie)],
        &[own, ("origin", &other)],
        &[own, ("sec-fetch-site", "same-site")],
    ] {
        assert_eq!(status(kernels.clone(), headers).await, 403, "{headers:?}");
    }
    let page = call(portal, &format!("{origin}/account"), &[("cookie", &format!("{cookie}; {session}"))]).await;
    assert!(
        page.status() == 404 && !page.headers().contains_key("set-cookie"),
        "the portal's pages are not on that host"
    );
    let mut tokens = Vec::new();
    for job in [first, second] {
        let id = api.job(job).await["slurm_raw_id"].as_i64().unwrap_or(job);
        tokens.push(
            api.get(&format!("/files/home/portal/notebooks/{id}.json")).await["token"].as_str().unwrap().to_owned(),
        );
    }
    assert!(tokens[0].len() == 48 && tokens[0] != tokens[1]);
    api.cancel(second).await;
    api.ended(second).await;
    assert_eq!(status(format!("{other}/api/kernels"), &[("cookie", &other_cookie)]).await, 403);
    assert_lacks(&api.log(first).await, &tokens[0]);
    let stranger = portal.member(admin, "second-admin", "starter").await;
    api.decide("/users/second-admin", "terms", json!({ "admin": true })).await;
    assert_lacks(&stranger.get(&format!("/jobs/{first}")).await.ok().text(), "Open JupyterLab");
    assert_eq!(stranger.get(&format!("/jobs/{first}/notebook")).await.status, 404);

    let browser = Chromium::start(&portal.url).await;
    browser.log_in("admin", PASSWORD).await;
    browser.open(&format!("/jobs/{first}")).await;
    browser.click("Open JupyterLab").await;
    let windows = until("it opens", async || browser.page.windows().await.ok().filter(|all| all.len() == 2)).await;
    browser.page.switch_to_window(windows[1].clone()).await.unwrap();
    until("a notebook is made", async || {
        browser.find(".jp-LauncherCard[data-category=Notebook]").await.click().await.ok()
    })
    .await;
    browser.sees(".jp-StatusBar-Widget", "Idle").await;
    let cell = browser.find(".jp-Notebook .cm-content").await;
    cell.send_keys("import os; print('card', os.getenv('CUDA_VISIBLE_DEVICES'), 6 * 7)\u{e008}\u{e007}").await.unwrap();
    browser.sees(".jp-OutputArea-output", "card 0 42").await;
    let try_portal = format!(
        "const done = arguments[0]; fetch('{}/account', {{credentials: 'include'}}).then(r => done(r.status), () => done('blocked'))",
        portal.url
    );
    assert_eq!(browser.page.execute_async(&try_portal, vec![]).await.unwrap(), "blocked");
    let watch = "const done = arguments[0]; window.watched = new WebSocket(`ws://${location.host}/api/events/subscribe`); watched.onopen = () => done(true)";
    browser.page.execute_async(watch, vec![]).await.unwrap();
    browser.page.switch_to_window(windows[0].clone()).await.unwrap();
    browser.page.find(Locator::Css("nav.account button")).await.unwrap().click().await.unwrap();
    browser.page.switch_to_window(windows[1].clone()).await.unwrap();
    until("its socket closes with the login", async || {
        (browser.page.execute("return watched.readyState", vec![]).await.ok()? == 3).then_some(())
    })
    .await;
    assert_eq!(status(kernels, &[own]).await, 200, "another login's pass stands");
    api.cancel(first).await;
    assert!(api.ended(first).await["charged_gpu_seconds"].as_i64() > Some(0));
}

pub async fn on_slurm() {
    let cluster = Cluster::start("");
    let (portal, admin, api) = &cluster.portal(cluster.setup(Setup::default(), crate::contract::PRICES)).await;
    srun_carries_streams_and_a_terminal(portal, api).await;
    a_notebook_is_its_owners_alone(portal, admin, api).await;
}
