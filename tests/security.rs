//! What users change about their own account's security.

use std::path::Path;

use crate::support::client::Page;
use crate::support::{Client, PASSWORD, Portal, Setup, Smtp, assert_has, assert_lacks, output_of};

/// What an independent implementation gives for that many seconds from now.
pub fn code(key: &str, from_now: i32) -> String {
    output_of("oathtool", &["--totp", "--base32", key, "--now", &format!("{from_now} seconds")])
}

/// Returns the app's key, and the recovery codes.
pub async fn turn_on_totp(client: &Client) -> (String, Vec<String>) {
    let page = client.get("/account/totp").await;
    let key = page.all(".key").concat();
    let page = client.fill(&page, "/totp", &[("code", "12345")], None).await;
    assert_eq!((page.status, page.all(".key").concat()), (422, key.clone()));
    let codes = client.fill(&page, "/totp", &[("code", &code(&key, 0))], None).await.ok().all(".codes").concat();
    (key, codes.split(' ').map(String::from).collect())
}

/// Makes a key pair in `folder`, under the name `kind`, and returns the public half.
pub fn new_key(folder: &Path, kind: &str) -> String {
    let (path, (kind, bits)) = (folder.join(kind), kind.split_once('-').unwrap_or((kind, "256")));
    output_of(
        "ssh-keygen",
        &["-q", "-N", "", "-C", "my <b>laptop", "-t", kind, "-b", bits, "-f", path.to_str().unwrap()],
    );
    std::fs::read_to_string(path.with_extension("pub")).unwrap()
}

async fn with_code(portal: &Portal, code: &str) -> (Client, Page) {
    let client = portal.visitor();
    let step = client.log_in("admin", PASSWORD).await.ok();
    assert_eq!(client.get("/jobs").await.path, "/login", "the password alone is no login");
    let page = client.fill(&step, "/login/code", &[("code", code)], None).await;
    (client, page)
}

#[tokio::test]
async fn a_second_step_guards_every_login_and_no_code_works_twice() {
    let (portal, admin) = Portal::with_admin(Setup::default().and("require_totp_for_admins = true")).await;
    let (elsewhere, api) = (portal.logged_in("admin").await, portal.api("admin"));
    assert_has(&admin.get("/").await.text(), "only with two-step login");
    assert_eq!(
        (admin.get("/admin").await.status, api.send(api.request(reqwest::Method::GET, "/inbox")).await.0),
        (403, 403)
    );
    let (key, recovery) = turn_on_totp(&admin).await;
    admin.get("/admin").await.ok();
    assert_eq!((elsewhere.get("/jobs").await.path.as_str(), recovery.len()), ("/login", 10));

    let (next, shouted) = (code(&key, 30), recovery[0].to_uppercase().replace('-', " "));
    for (code, status) in [(&code(&key, 120), 422), (&next, 200), (&next, 422), (&shouted, 200), (&recovery[0], 422)] {
        assert_eq!(with_code(&portal, code).await.1.status, status, "{code}");
    }
    assert_has(&admin.get("/account/security").await.text(), "9 recovery codes left");

    let (client, link) = (portal.visitor(), portal.admin_says(&["reset-link", "admin"]).replace(&portal.url, ""));
    let mut page = client.submit(&link, "/reset/new", &[("password", PASSWORD)]).await;
    assert_eq!(client.get("/jobs").await.path, "/login", "nor is a reset link");
    for status in [422, 422, 429] {
        page = client.fill(&page, "/login/code", &[("code", "000000")], None).await;
        assert_eq!(page.status, status);
    }
    assert_eq!(client.fill(&page, "/login/code", &[("code", &recovery[1])], None).await.status, 429);
}

#[tokio::test]
async fn logins_are_listed_and_ended_and_an_old_one_cannot_take_the_account_over() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let (one, other) = (portal.logged_in("admin").await, portal.logged_in("admin").await);
    assert_eq!(
        admin.get("/account/security").await.all("td").iter().filter(|cell| cell.contains("127.0.0.1")).count(),
        3
    );
    let key = admin.get("/account/security").await.attribute("[name=login]", "value").unwrap();
    portal.member(&admin, "member", "-").await.post("/account/logins/end", &[("login", &key)]).await.ok();
    let ended = async || {
        [one.get("/jobs").await.path, other.get("/jobs").await.path].iter().filter(|path| *path == "/login").count()
    };
    assert_eq!(ended().await, 0, "nobody ends another's login");
    admin.post("/account/logins/end", &[("login", &key)]).await.ok();
    assert_eq!(ended().await, 1);
    admin.post("/account/logins/end", &[]).await.ok();
    assert_eq!(ended().await, 2);

    portal.sql("UPDATE sessions SET record = json_set(record, '$.login.at', unixepoch() - 901)").await;
    assert_has(&admin.get("/account/security").await.text(), "log in again");
    for path in ["email", "keys", "totp", "totp/off", "totp/codes", "identities"] {
        assert_eq!(
            admin.post(&format!("/account/{path}"), &[("email", "thief@example.org")]).await.status,
            403,
            "{path}"
        );
    }
}

#[tokio::test]
async fn an_address_changes_only_once_the_new_one_is_proved() {
    let smtp = Smtp::start().await;
    let (portal, admin) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    let member = portal.member(&admin, "member", "-").await;
    let change = async |email| {
        member.submit("/account", "/account/email", &[("email", email)]).await.ok().text().replace(email, "")
    };
    assert_eq!(change("admin@example.org").await, change("new@example.org").await, "a taken address does not show");
    assert_lacks(&smtp.mail("admin@example.org", "already have an account").await.plain, "token");
    portal.visitor().submit("/reset", "/reset", &[("email", "member@example.org")]).await.ok();
    let reset = smtp.mail("member@example.org", "Reset").await.link(&portal.url);
    assert_eq!(portal.visitor().log_in("new@example.org", PASSWORD).await.status, 422);

    portal.confirm("new").await;
    portal.visitor().log_in("new@example.org", PASSWORD).await.ok();
    assert_has(&smtp.mail("member@example.org", "Your address was changed").await.plain, "is now new@example.org");
    assert_eq!(portal.visitor().get(&reset).await.status, 410, "a link in the old mailbox is dead");
}

#[tokio::test]
async fn only_sound_public_keys_are_taken() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let (add, folder) =
        (async |key: &str| admin.submit("/account/keys", "/account/keys", &[("key", key)]).await, portal.folder.path());
    let key = new_key(folder, "ed25519");
    let private = std::fs::read_to_string(folder.join("ed25519")).unwrap();
    for (text, cause) in [
        (private.clone(), "private key"),
        (format!("command=\"sh\" {key}"), "no options"),
        (format!("{key}{key}"), "one key"),
        (key[..50].into(), "not a public key"),
        (new_key(folder, "rsa-1024"), "2,048 bits"),
    ] {
        let page = add(&text).await;
        assert_has(&page.all("#key-errors").concat(), cause);
        assert_lacks(&page.html, private.lines().nth(2).unwrap());
    }
    for key in [format!("  {}", key.replacen(' ', "\t", 1)), new_key(folder, "ecdsa-384"), new_key(folder, "rsa-2048")]
    {
        add(&key).await.ok();
    }
    assert_has(&add(&key).await.text(), "added that key already");
    let fingerprint = output_of("ssh-keygen", &["-lf", folder.join("ed25519.pub").to_str().unwrap()]);
    assert_has(
        &admin.get("/account/keys").await.text(),
        &format!("my <b>laptop {}", fingerprint.split(' ').nth(1).unwrap()),
    );
}
