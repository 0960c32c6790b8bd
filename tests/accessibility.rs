//! axe-core, on every page, in both themes and at both widths.

use std::collections::BTreeSet;

use fantoccini::wd::WebDriverCompatibleCommand;
use serde_json::{Value, json};

use crate::support::chromium::Chromium;
use crate::support::{PASSWORD, Portal, Setup};

/// What is no page, or is reached only with a secret.
const OTHERS: [&str; 15] = [
    "/api/",
    "/live/",
    "/static/",
    "/ssh-keys/",
    "/healthz",
    "/metrics",
    ".",
    "/output",
    "/notebook",
    "}/files/",
    "/login/",
    "/setup",
    "/invitation",
    "/reset/new",
    "/admin/slurm",
];
const CHECK: &str = "const done = arguments[0];
    axe.run({ resultTypes: ['violations'] }).then(found => done([
        ...found.violations.flatMap(rule => rule.nodes.slice(0, 2).map(node => `${rule.id}: ${node.html.slice(0, 150)} ${node.any[0]?.message ?? ''}`)),
        ...document.documentElement.scrollWidth > innerWidth ? ['it scrolls sideways'] : [],
    ]))";

#[derive(Debug)]
struct Devtools(&'static str, Value);

impl WebDriverCompatibleCommand for Devtools {
    fn endpoint(&self, base: &reqwest::Url, session: Option<&str>) -> Result<reqwest::Url, url::ParseError> {
        base.join(&format!("session/{}/goog/cdp/execute", session.unwrap()))
    }

    fn method_and_body(&self, _: &reqwest::Url) -> (reqwest::Method, Option<String>) {
        (reqwest::Method::POST, Some(json!({ "cmd": self.0, "params": self.1 }).to_string()))
    }
}

async fn violations(
    portal: &Portal,
    password: &str,
    [project, node]: [&str; 2],
    views: &[(&str, u32)],
) -> BTreeSet<String> {
    let browser = Chromium::start(&portal.url).await;
    let axe = std::fs::read_to_string(std::env::var("AXE").expect("scripts/test installs axe-core")).unwrap();
    browser.page.issue_cmd(Devtools("Page.addScriptToEvaluateOnNewDocument", json!({ "source": axe }))).await.unwrap();
    browser.log_in("admin", password).await;
    let names = [
        ("{project}", project),
        ("{node}", node),
        ("{username}", "admin"),
        ("{kind}", "limit"),
        ("{*path}", "home"),
        ("{job}", "1"),
        ("{card}", "0"),
        ("{request}", "1"),
    ];
    let pages = gpuport::route_list()
        .into_iter()
        .filter(|(method, path)| method == "GET" && !OTHERS.iter().any(|part| path.contains(part)));
    let mut found = BTreeSet::new();
    for path in pages.map(|(_, path)| names.iter().fold(path, |path, (name, value)| path.replace(name, value))) {
        browser.open(&path).await;
        for (theme, width) in views {
            let screen = json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
            browser.page.issue_cmd(Devtools("Emulation.setDeviceMetricsOverride", screen)).await.unwrap();
            let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": theme }, { "name": "prefers-reduced-motion", "value": "reduce" }] });
            browser.page.issue_cmd(Devtools("Emulation.setEmulatedMedia", media)).await.unwrap();
            let faults: Vec<String> =
                serde_json::from_value(browser.page.execute_async(CHECK, vec![]).await.unwrap()).unwrap();
            found.extend(faults.into_iter().map(|fault| format!("{fault} ({path}, {theme}, {width})")));
        }
    }
    found
}

#[tokio::test]
async fn full_pages_have_no_violation() {
    let portal =
        Portal::start(Setup { command: vec!["demo", "--jobs", "400", "--users", "12"], ..Setup::default() }).await;
    let password = portal.output().lines().find_map(|line| line.strip_prefix("admin: ")).unwrap().to_owned();
    let node = portal.api("admin").get("/cluster").await["nodes"][0]["name"].as_str().unwrap().to_owned();
    let found = violations(&portal, &password, ["demo", &node], &[("light", 1440), ("dark", 390)]).await;
    assert!(found.is_empty(), "{found:#?}");
}

#[tokio::test]
async fn empty_pages_have_no_violation() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let node = portal.api("admin").get("/cluster").await["nodes"][0]["name"].as_str().unwrap().to_owned();
    let found = violations(&portal, PASSWORD, ["starter", &node], &[("dark", 1440), ("light", 390)]).await;
    assert!(found.is_empty(), "{found:#?}");
}
