//! From a project on a laptop to its results, in a browser and from the command line.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::chromium::Chromium;
use crate::support::{PASSWORD, Portal, Process, Setup, Shell, assert_has, flaky, free_port, until};

/// A training project, and an index that has the package which it needs.
const LAPTOP: &str = r#"mkdir -p fit/data index/descent; echo descent > fit/requirements.txt; echo 3 > fit/data/target
cat > fit/train.py <<'END'
import os, sys, time, descent
target, x = float(open(os.path.dirname(__file__) + "/data/target").read()), 0
for step in range(1, 101):
    x = descent.step(x, target, float(sys.argv[1]))
    print(f"\r\033[32mstep {step}\033[m", end="")
    time.sleep(0.03)
print(f"\nrate {sys.argv[1]} gives {x:.1f}")
open(f"result-{sys.argv[1]}.txt", "w").write(f"{x:.1f}")
END
python3 - <<'END'
import zipfile
with zipfile.ZipFile("index/descent/descent-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("descent.py", "def step(x, target, rate): return x + rate * (target - x)")
    wheel.writestr("descent-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: descent\nVersion: 1.0\n")
    wheel.writestr("descent-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("descent-1.0.dist-info/RECORD", "")
END"#;

async fn begin() -> (Portal, Shell, Process) {
    let (laptop, port) = (Shell::new(), free_port());
    laptop.says(LAPTOP);
    let mut index = Command::new("/usr/bin/python3");
    index.args(["-m", "http.server", "--bind", "127.0.0.1", &port.to_string()]).current_dir(laptop.home.join("index"));
    let index = Process(index.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    until("the index listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await;
    let (portal, _) =
        Portal::with_admin(Setup::with_site(&format!("package_index = 'http://localhost:{port}/'"))).await;
    (portal, laptop, index)
}

pub async fn in_a_browser() {
    let (portal, laptop, _index) = begin().await;
    laptop.says("head -c 30M /dev/urandom > fit/data/weights");
    let (browser, api) = (Chromium::start(&flaky(&portal.url, 11 << 20)).await, portal.api("admin"));
    browser.log_in("admin", PASSWORD).await;
    browser.open("/files").await;
    browser.islands_awake().await;
    browser.fill(&[("folder", &laptop.home.join("fit").display().to_string())]).await;
    browser.sees("#upload-status", "Files uploaded: 4.").await;
    browser.sees("#listing", "fit/").await;
    browser.fill(&[("files", &laptop.home.join("fit/train.py").display().to_string())]).await;
    browser.sees("#listing", "train.py").await;
    browser.fill(&[("files", &laptop.home.join("fit/train.py").display().to_string())]).await;
    browser.sees("#upload-status", "their names are taken: 1").await;
    browser.was_not_reloaded().await;
    laptop.says(&format!("diff -r fit {}/homes/1/fit", portal.data().display()));

    for label in ["fit/", "requirements.txt", "Build an environment…", "Submit job"] {
        browser.click(label).await;
    }
    browser.sees("#log", "Successfully installed descent-1.0").await;
    assert_eq!(api.ended(1).await["gpus"], 0);
    browser.open("/jobs/new").await;
    browser.click("Parameter sweep").await;
    browser
        .fill(&[
            ("sweep.values", "0.01 0.5"),
            ("sweep.environment", "~/venv"),
            ("sweep.command", "python ~/fit/train.py $VALUE"),
        ])
        .await;
    browser.settled("#script").await;
    browser.click("Submit job").await;
    browser.sees("#log", "rate 0.01 gives 1.9").await;
    assert_eq!(browser.find("#log").await.text().await.unwrap(), "step 100\nrate 0.01 gives 1.9");
    browser.sees("#log .green", "step 100").await;
    api.ended(3).await;
    browser.open("/jobs/2").await;
    for label in ["Open the folder", "result-0.5.txt"] {
        until("it is there", async || {
            browser.page.find(fantoccini::Locator::LinkText(label)).await.ok()?.click().await.ok()
        })
        .await;
    }
    browser.sees("pre", "3.0").await;
}

pub async fn from_the_command_line() {
    let (portal, laptop, _index) = begin().await;
    let printed = laptop.says(&format!(
        "echo {PASSWORD} | gpuport login {} --user admin >/dev/null; gpuport cp -r fit :
         sbatch -Q --wait --chdir fit --wrap 'python3 -m venv ~/venv && ~/venv/bin/pip install -r requirements.txt'
         job=$(sbatch --parsable -G 1 -a 1,5 --chdir fit --wrap '~/venv/bin/python train.py 0.0$SLURM_ARRAY_TASK_ID')
         gpuport logs -f ${{job}}_1 | tail -1; gpuport logs -f ${{job}}_5 >/dev/null; gpuport logs -n 1 ${{job}}_5
         sacct -nPX -j $job -o jobid,state; gpuport cp ${{job}}_5: results; cat results/result-0.05.txt",
        portal.url
    ));
    assert_eq!(printed, "rate 0.01 gives 1.9\nrate 0.05 gives 3.0\n2_1|COMPLETED\n2_5|COMPLETED\n3.0");
    // The index's port is all that a job reaches of the machine's loopback.
    let reach = format!(
        "curl -sm 5 --noproxy '*' -o /dev/null -w '%{{http_code}} ' $PIP_INDEX_URL {}; true",
        portal.url.replace("127.0.0.1", "198.18.0.2")
    );
    let api = portal.api("admin");
    assert_eq!(api.run(&format!("# pip install\n{reach}")).await.1, "200 000 ");
    assert_has(
        &api.post("/jobs/check", json!({ "preset": "venv", "values": { "requirements": "none.txt" } }))
            .await
            .1
            .to_string(),
        "Upload it first",
    );
}
