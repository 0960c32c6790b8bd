//! Headless Chromium, through chromedriver.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use fantoccini::elements::Element;
use fantoccini::{ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::json;
use tempfile::TempDir;

use super::{Process, free_port, until};

pub struct Chromium {
    pub page: fantoccini::Client,
    base: String,
    driver: Process,
    _profile: TempDir,
}

impl Chromium {
    pub async fn start(base: &str) -> Self {
        let (port, profile) = (free_port(), tempfile::tempdir().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("TMPDIR", profile.path()).env("TZ", "Asia/Tokyo");
        let driver = Process(command.stdout(Stdio::null()).process_group(0).spawn().unwrap());
        until("chromedriver listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await;
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,1400";
        let mut arguments: Vec<_> = quiet.split_whitespace().collect();
        // Chromium's own sandbox refuses to run as root.
        arguments.extend(geteuid().is_root().then_some("--no-sandbox"));
        let options = [("goog:chromeOptions".to_owned(), json!({ "args": arguments }))].into_iter().collect();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let page = builder.capabilities(options).connect(&format!("http://127.0.0.1:{port}")).await.unwrap();
        Self { page, base: base.into(), driver, _profile: profile }
    }

    pub async fn open(&self, path: &str) {
        self.page.goto(&format!("{}{path}", self.base)).await.unwrap();
    }

    pub async fn find(&self, selector: &str) -> Element {
        until(&format!("the page has {selector}"), async || self.page.find(Locator::Css(selector)).await.ok()).await
    }

    /// Waits until the element shows `text`.
    pub async fn sees(&self, selector: &str, text: &str) {
        until(&format!("{selector} shows “{text}”"), async || {
            let shown = self.page.find(Locator::Css(selector)).await.ok()?.text().await.ok()?;
            shown.contains(text).then_some(())
        })
        .await;
    }

    /// Waits for the islands, and marks the page so that `was_not_reloaded` can tell.
    pub async fn islands_awake(&self) {
        let script = "window.marked = true; return document.querySelector('[data-awake]') !== null \
            && document.querySelector('leptos-island span:not([data-awake])') === null";
        until("the islands wake", async || self.page.execute(script, vec![]).await.ok()?.as_bool()?.then_some(()))
            .await;
    }

    pub async fn was_not_reloaded(&self) {
        assert_eq!(self.page.execute("return window.marked", vec![]).await.unwrap(), true);
    }

    pub async fn fill(&self, fields: &[(&str, &str)]) {
        for (name, value) in fields {
            let field = self.find(&format!("[name='{name}']")).await;
            // Ctrl-A, as a person would. Clearing leaves the field, and the job form may then fill it in again.
            let select_all =
                if field.attr("type").await.unwrap().as_deref() == Some("file") { "" } else { "\u{e009}a\u{e000}" };
            field.send_keys(&format!("{select_all}{value}")).await.unwrap();
        }
    }

    pub async fn paste(&self, name: &str, text: &str) {
        let script = "const field = document.getElementById(arguments[0]); field.select(); \
            document.execCommand('insertText', false, arguments[1])";
        self.page.execute(script, vec![name.into(), text.into()]).await.unwrap();
    }

    pub async fn value(&self, name: &str) -> String {
        self.find(&format!("[name='{name}']")).await.prop("value").await.unwrap().unwrap()
    }

    /// The element, if it is there once the form has been checked.
    pub async fn settled(&self, selector: &str) -> Option<Element> {
        until("the form is checked", async || self.page.find(Locator::Css("form[aria-busy]")).await.err()).await;
        self.page.find(Locator::Css(selector)).await.ok()
    }

    /// Clicks the button, link or choice with that label.
    pub async fn click(&self, label: &str) {
        let path = format!(
            "//*[self::button or self::a or self::label or self::summary][.//text()[normalize-space()='{label}']][not(ancestor::nav)]"
        );
        until(&format!("“{label}” is clicked"), async || {
            self.page.find(Locator::XPath(&path)).await.ok()?.click().await.ok()
        })
        .await;
    }

    pub async fn log_in(&self, username: &str, password: &str) {
        self.page.delete_all_cookies().await.unwrap();
        self.open("/login").await;
        self.fill(&[("username", username), ("password", password)]).await;
        self.click("Log in").await;
        self.sees("nav.account", "Log out").await;
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.driver.0), Signal::KILL);
    }
}
