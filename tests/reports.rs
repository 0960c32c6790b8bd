//! The usage page, its files, statements, the cluster's views and the metrics.

use calamine::{Data, Reader, Xlsx};
use chrono::{Datelike, Days};
use reqwest::Method;
use serde_json::{Value, json};

use crate::history::{IN_PARIS, SACCT, import};
use crate::support::chromium::Chromium;
use crate::support::{Client, PASSWORD, Portal, Setup, Smtp, assert_has, assert_lacks, day, until};

const QUARTER: &str = "from=2026-01-01&to=2026-03-31";

async fn bytes(client: &Client, path: &str) -> Vec<u8> {
    client.request(Method::GET, path).send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap().into()
}

fn column(table: &Value, list: &str, name: &str) -> Vec<Value> {
    table[list].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[tokio::test]
async fn each_sees_what_is_theirs_and_every_figure_leads_to_its_jobs() {
    let (portal, admin) = Portal::with_admin(Setup::with_site(IN_PARIS)).await;
    import(&portal, &SACCT.replace("typed-only", "=1+1"));
    let (lead, member) =
        (portal.member(&admin, "lead", "fluids").await, portal.member(&admin, "member", "fluids").await);
    admin.set_role("fluids", "lead", "lead").await.ok();
    for (viewer, seconds, jobs) in
        [("admin", json!([57_600, 64_200]), 13), ("lead", json!([57_600]), 4), ("member", json!([]), 0)]
    {
        let api = portal.api(viewer);
        assert_eq!(
            json!(column(&api.get(&format!("/usage?{QUARTER}")).await, "rows", "gpu_seconds")),
            seconds,
            "{viewer}"
        );
        assert_eq!(column(&api.get("/jobs?everyone=true").await, "items", "id").len(), jobs, "{viewer}");
    }
    assert_lacks(&member.get(&format!("/usage?{QUARTER}&by=user&user=u2")).await.ok().text(), "slurm:u2");
    assert_lacks(&String::from_utf8(bytes(&lead, "/jobs.csv?everyone=true&project=vision").await).unwrap(), "sweep");

    let page = admin.get(&format!("/usage?{QUARTER}&per=month")).await.ok();
    assert_eq!(page.all(".figures.plain dd")[..5], ["33.83", "33.83", "379.83", "9", "40 min"]);
    assert_eq!(page.all(".sums tbody tr")[0], "vision 17.83 17.83 53% 353.83 6 40 min");
    let february = page.attribute(".chart a[aria-label^='February 2026. 20.33 GPU-hours']", "href").unwrap();
    let jobs = admin.get(&february).await.ok().text();
    assert_has(&jobs, "over-month-end");
    assert_lacks(&jobs, "typed-and-total");
    let of_a2 = admin.get(&page.attribute(".ranking a[href*='gpu_type=a2']", "href").unwrap()).await;
    assert_eq!(of_a2.all(".jobs td a"), ["two|types", "=1+1"]);
    for (query, cause) in [
        ("from=2026-02-30", "year-month-day"),
        ("project=nothing", "no project “nothing”"),
        ("from=2001-01-01&per=day", "400 bars"),
    ] {
        let page = admin.get(&format!("/usage?{query}")).await;
        assert_eq!(page.status, 422);
        assert_has(&page.text(), cause);
    }

    // The three files and the command agree, and a job's name stays text.
    let (table, options) =
        (format!("{QUARTER}&by=user,week"), "usage --by user,week --from 2026-01-01 --to 2026-03-31");
    let csv = String::from_utf8(bytes(&admin, &format!("/usage.csv?{table}")).await).unwrap();
    assert_eq!(csv.trim(), portal.admin_says(&Vec::from_iter(options.split(' '))));
    let sheet = async |path: &str| Xlsx::new(std::io::Cursor::new(bytes(&admin, path).await)).unwrap();
    let cells = sheet(&format!("/usage.xlsx?{table}")).await.worksheet_range("Sheet1").unwrap();
    let json: Value = serde_json::from_slice(&bytes(&admin, &format!("/usage.json?{table}")).await).unwrap();
    let seconds =
        Vec::from_iter(csv.lines().skip(1).map(|line| line.split(',').nth(2).unwrap().parse::<i64>().unwrap()));
    assert_eq!((seconds.iter().sum::<i64>(), json!(column(&json, "rows", "gpu_seconds"))), (121_800, json!(seconds)));
    assert!(
        cells.rows().skip(1).map(|row| row[2].clone()).eq(seconds.iter().map(|amount| Data::Float(*amount as f64)))
    );
    assert_has(&String::from_utf8(bytes(&admin, "/jobs.csv?everyone=true").await).unwrap(), ",102,'=1+1,");
    let mut jobs = sheet("/jobs.xlsx?everyone=true&name==").await;
    assert_eq!(jobs.worksheet_range("Sheet1").unwrap()[(1, 2)], Data::String("=1+1".into()));
    assert!(jobs.worksheet_formula("Sheet1").unwrap().is_empty());
}

#[tokio::test]
async fn a_chart_shows_its_values_to_the_keyboard_and_a_running_job_counts_up_to_now() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    api.keep_running("echo ready; sleep 600").await;
    until("it counts", async || (api.get("/usage").await["rows"][0]["gpu_seconds"].as_i64() >= Some(2)).then_some(()))
        .await;
    let course = admin.get("/projects/starter").await;
    assert_has(&course.text(), "If spent evenly");
    assert_has(&course.attribute(".chart a", "aria-label").unwrap(), " GPU-hours left");
    let browser = Chromium::start(&portal.url).await;
    browser.log_in("admin", PASSWORD).await;
    browser.open("/usage").await;
    let (bar, tip) = (browser.find(".chart a").await, browser.find(".chart .tip rect").await);
    assert!(!tip.is_displayed().await.unwrap());
    browser.page.execute("arguments[0].focus({ focusVisible: true })", vec![json!(bar)]).await.unwrap();
    assert!(tip.is_displayed().await.unwrap());
    browser.find(".chart .slot").await.click().await.unwrap();
    browser.sees("#jobs", "Running").await;
}

#[tokio::test]
async fn a_lead_is_mailed_last_months_statement_once() {
    let smtp = Smtp::start().await;
    let (portal, admin) = Portal::with_admin(Setup { site: IN_PARIS.into(), ..Setup::with_mail(&smtp) }).await;
    portal.member(&admin, "member", "starter").await;
    // Statements go out some hours into a month.
    let today = chrono::DateTime::from_timestamp(crate::support::now() - 6 * 3600, 0).unwrap();
    let today = today.with_timezone(&chrono_tz::Europe::Paris).date_naive();
    let last = today - Days::new(today.day().into());
    let header = "JobID|User|Account|State|Start|End|AllocTRES";
    let first = last.with_day(15).unwrap();
    import(&portal, &format!("{header}\n1|u1|starter|COMPLETED|{first}T08:00:00|{first}T10:30:00|gres/gpu:a2=2"));
    portal
        .sql("UPDATE settings SET value = json_array('2020-01-31', 9223372036854775807) WHERE name = 'statements_sent'")
        .await;
    let subject = format!("Statement of starter for {}", last.format("%B %Y"));
    let mail = smtp.mail("admin@example.org", &subject).await;
    assert_has(&mail.plain, "• slurm:u1: 5.00");
    assert_has(&admin.get(&mail.link(&portal.url)).await.ok().text(), "5.00 GPU-hours were charged");
    portal.mail_settles(&admin).await;
    assert_eq!(["admin", "member"].map(|name| smtp.count(&format!("{name}@example.org"), &subject)), [1, 0]);
}

#[tokio::test]
async fn the_cluster_shows_who_has_what_with_an_array_as_one_row_and_names_as_the_site_chooses() {
    let site = "[gpus.card]\n[[nodes]]\nnames = 'n[1-6]'\ncpus = 2\nmemory = '4G'\ngpus = { card = 1 }";
    let (mut portal, admin) = Portal::with_admin(Setup::with_site(site)).await;
    portal.member(&admin, "outsider", "-").await;
    let api = portal.api("admin");
    assert_eq!(api.post("/machine/outages", json!({ "node": "n6", "reason": "A fan" })).await.0, 201);
    let array = api.batch("-G 1 -t 30 -a 1-300 -J secret-name", "echo ready; sleep 600").await;
    until("five run", async || (api.get("/queue").await["running_count"] == 5).then_some(())).await;
    let queue = api.get("/queue").await;
    assert_eq!(
        [column(&queue, "running", "folded_tasks"), column(&queue["waiting"], "items", "folded_tasks")],
        [[5], [295]]
    );
    let map = admin.get("/cluster").await;
    assert_eq!([".tiles .busy", ".tiles .drained", ".tiles .free"].map(|cards| map.all(cards).len()), [5, 1, 0]);
    assert_has(&map.attribute(".tiles a", "aria-label").unwrap(), "1 for admin until");
    assert_has(&admin.get("/cluster/nodes/n6").await.text(), "It gets no new job. A fan");
    assert_eq!(admin.get("/cluster/nodes/n7").await.status, 404);
    until("a start is planned", async || {
        (admin.get("/cluster/timeline").await.all(".timeline rect").len() == 2).then_some(())
    })
    .await;

    let metrics = async |token: &str| admin.send(admin.request(Method::GET, "/metrics").bearer_auth(token)).await;
    let (old, token) = (portal.admin_says(&["metrics-token"]), portal.admin_says(&["metrics-token"]));
    assert_eq!([metrics(&old).await.status, metrics(&api.token).await.status], [403, 403]);
    let text = metrics(&token).await.ok().html;
    for line in [
        "gpuport_gpus{gpu_type=\"card\",state=\"busy\"} 5\n",
        "gpuport_jobs{state=\"pending\"} 295\n",
        "{part=\"held\",project=\"starter\"} 540000\n",
    ] {
        assert_has(&text, line);
    }

    for shown in [false, true] {
        portal.stop(rustix::process::Signal::TERM);
        portal.setup.site = format!("show_job_names = {shown}\n{site}");
        portal.resume().await;
        let outsider = portal.logged_in("outsider").await;
        for page in ["/queue", "/cluster/nodes/n1", "/cluster/timeline"] {
            assert_eq!(outsider.get(page).await.ok().html.contains("secret-name"), shown, "{page}");
        }
        assert_eq!(outsider.get(&format!("/jobs/{array}/output")).await.status, 404);
    }
    assert_eq!(
        portal.api("admin").get(&format!("/jobs?from={}&state=running", day(-1))).await["items"]
            .as_array()
            .unwrap()
            .len(),
        5
    );
}
