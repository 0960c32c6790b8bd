//! A real SMTP server on loopback, aiosmtpd, which files what it receives in a Maildir.

use std::path::PathBuf;
use std::process::Command;

use mail_parser::{MessageParser, PartKind};
use tempfile::TempDir;

use super::{Process, free_port, until};

pub struct Smtp {
    pub port: u16,
    server: Option<Process>,
    pub mailbox: Mailbox,
    _folder: TempDir,
}

/// All that the server has received.
#[derive(Clone)]
pub struct Mailbox(PathBuf);

impl std::ops::Deref for Smtp {
    type Target = Mailbox;
    fn deref(&self) -> &Mailbox {
        &self.mailbox
    }
}

pub struct Mail {
    pub to: String,
    pub subject: String,
    pub plain: String,
    pub html: String,
}

impl Mail {
    /// The path of the mail's link, which must be under `base`.
    pub fn link(&self, base: &str) -> String {
        let path = self.plain.lines().find_map(|line| line.trim().strip_prefix(base)).unwrap();
        assert!(self.html.contains(&format!("href=\"{base}{path}\"")), "{}", self.html);
        path.into()
    }
}

impl Smtp {
    /// Has a port, on which nothing listens yet.
    pub fn down() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { port: free_port(), server: None, mailbox: Mailbox(folder.path().join("maildir")), _folder: folder }
    }

    pub async fn start() -> Self {
        let mut smtp = Self::down();
        smtp.come_up().await;
        smtp
    }

    pub async fn come_up(&mut self) {
        let address = format!("127.0.0.1:{}", self.port);
        let mut command = Command::new("aiosmtpd");
        command.args(["--nosetuid", "--listen", &address, "--class", "aiosmtpd.handlers.Mailbox"]);
        self.server = Some(Process(command.arg(&self.mailbox.0).spawn().unwrap()));
        until("the mail server listens", async || std::net::TcpStream::connect(&address).ok()).await;
    }

    pub fn is_up(&self) -> bool {
        self.server.is_some()
    }
}

impl Mailbox {
    /// How many of `to`'s mails have this in their subject.
    pub fn count(&self, to: &str, subject: &str) -> usize {
        self.all().iter().filter(|mail| mail.to == to && mail.subject.contains(subject)).count()
    }

    pub fn all(&self) -> Vec<Mail> {
        let read = |entry: std::fs::DirEntry| {
            let raw = std::fs::read(entry.path()).unwrap();
            let message = MessageParser::default().parse(&raw).unwrap();
            let parts = Vec::from_iter(message.parts());
            let [_, plain, html] = &parts[..] else { panic!("a mail has a text part and an HTML part") };
            assert!(matches!((plain.kind(), html.kind()), (PartKind::Text, PartKind::Html)), "wrong parts");
            let (plain, html) = (plain.text().unwrap(), html.text().unwrap());
            let to = str::from_utf8(message.headers().get("X-RcptTo").unwrap().raw_value()).unwrap().trim().into();
            Mail { to, subject: message.subject().unwrap().into(), plain: plain.to_string(), html: html.to_string() }
        };
        std::fs::read_dir(self.0.join("new")).unwrap().flatten().map(read).collect()
    }

    pub async fn mail(&self, to: &str, subject: &str) -> Mail {
        let wanted = |mail: &Mail| mail.to == to && mail.subject.contains(subject);
        until(&format!("{to} gets “{subject}”"), async || self.all().into_iter().find(wanted)).await
    }
}
