//! Registering, logging in and passwords, mostly where they must refuse.

use reqwest::Method;
use rustix::process::Signal;

use crate::support::{Api, PASSWORD, Portal, Setup, Smtp, assert_has, assert_lacks, until};

const NEW_PASSWORD: &str = "Another-walnut-ferry-42";

#[tokio::test]
async fn only_the_latest_setup_link_works_and_only_until_there_is_an_admin() {
    let mut portal = Portal::start(Setup::default()).await;
    let first = portal.setup_link();
    portal.stop(Signal::TERM);
    portal.resume().await;
    for link in [first.as_str(), "/setup", "/setup?token="] {
        assert_eq!(portal.visitor().get(link).await.status, 410, "{link}");
    }
    let (one, other) = (portal.visitor(), portal.visitor());
    let forms = (one.get(&portal.setup_link()).await, other.get(&portal.setup_link()).await);
    let fields = |name| [("name", name), ("username", name), ("email", "a@example.org"), ("password", PASSWORD)];
    let (first, second) = (fields("one"), fields("other"));
    let replies =
        tokio::join!(one.fill(&forms.0, "/setup", &first, None), other.fill(&forms.1, "/setup", &second, None));
    assert_eq!(replies.0.status + replies.1.status, 200 + 410);
    portal.stop(Signal::TERM);
    portal.resume().await;
    assert_lacks(&portal.output(), "/setup");
}

#[tokio::test]
async fn every_problem_stands_beside_its_field_and_what_was_typed_is_kept() {
    let portal = Portal::start(Setup { config: "[passwords]\nmin_length = 30".into(), ..Setup::default() }).await;
    let purpose = "\n</textarea><script>alert(1)</script> &amp;";
    let fields =
        [("name", "\"><b>"), ("username", "../x"), ("email", "nobody"), ("purpose", purpose), ("password", PASSWORD)];
    let page = portal.visitor().submit("/register", "/register", &fields).await;
    assert_eq!(page.status, 422);
    for (field, message) in
        [("username", "letters"), ("email", "not an e-mail"), ("affiliation", "Fill"), ("password", "30 characters")]
    {
        assert_has(&page.all(&format!("#{field}-errors")).concat(), message);
    }
    let kept = ["name", "purpose", "password"].map(|name| page.value("/register", name));
    assert_eq!(kept, ["\"><b>", purpose, ""]);
    assert_eq!(page.all("main script, main b").len(), 0);
}

#[tokio::test]
async fn no_reply_reveals_whether_an_address_has_an_account() {
    let smtp = Smtp::start().await;
    let (portal, _) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    let mut replies = Vec::new();
    for (username, email) in [("probe1", "ADMIN@example.org"), ("probe2", "nobody@example.org")] {
        let client = portal.visitor();
        let mut pages = vec![
            client.register(username, email).await,
            client.register(username, "third@example.org").await,
            client.submit("/reset", "/reset", &[("email", email)]).await,
            client.log_in(username, PASSWORD).await,
        ];
        for _ in 0..6 {
            pages.push(client.log_in(email, "Wrong-password-1").await);
        }
        let seen = pages.iter().map(|page| (page.status, page.text().replace(username, "").replace(email, "")));
        replies.push(seen.collect::<Vec<_>>());
    }
    assert_eq!(replies[0], replies[1]);
    let warning = smtp.mail("admin@example.org", "already have an account").await;
    assert_lacks(&warning.plain, "token");
    smtp.mail("admin@example.org", "Reset").await;
    smtp.mail("nobody@example.org", "Confirm").await;
    assert_eq!(smtp.all().len(), 4, "with the admin's own confirmation");
}

#[tokio::test]
async fn failed_logins_are_throttled_and_honest_ones_are_not() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    portal.member(&admin, "other", "starter").await;
    for _ in 0..7 {
        portal.logged_in("admin").await;
    }
    let guesses = (0..12).map(async |_| portal.visitor().log_in("Admin", "Wrong-password-1").await.status);
    let mut statuses = futures_util::future::join_all(guesses).await;
    statuses.sort_unstable();
    assert_eq!(statuses, [[422; 5].as_slice(), &[429; 7]].concat());
    let right = portal.visitor().log_in("admin", PASSWORD).await;
    assert!(right.status == 429 && right.headers.contains_key("retry-after"));
    portal.logged_in("other").await;
    admin.get("/admin").await.ok();
}

#[tokio::test]
async fn a_login_gets_a_new_id_survives_a_restart_and_ends_with_a_password_change() {
    let (mut portal, admin) = Portal::with_admin(Setup::default()).await;
    let with_session = |portal: &Portal, id: &str| {
        let client = portal.visitor();
        client.set_cookie("gpuport_session", id);
        client
    };
    let planted = admin.cookie("gpuport_session").unwrap();
    admin.log_in("admin", PASSWORD).await.ok();
    let rotated = admin.cookie("gpuport_session").unwrap();
    assert_eq!(with_session(&portal, &planted).get("/jobs").await.path, "/login");

    portal.stop(Signal::KILL);
    let stored =
        ["gpuport.db", "gpuport.db-wal"].map(|name| std::fs::read(portal.data().join("state").join(name)).unwrap());
    let stored = String::from_utf8_lossy(&stored.concat()).into_owned();
    assert!(
        stored.contains("$argon2id$v=19$m=19456,t=2,p=1$") && !stored.contains(PASSWORD) && !stored.contains(&rotated)
    );
    portal.resume().await;
    let (elsewhere, here) = (with_session(&portal, &rotated), portal.logged_in("admin").await);
    let stream = elsewhere.request(Method::GET, "/live/queue").send().await.unwrap();
    assert_eq!(stream.status(), 200);

    let change = async |current, new| {
        here.submit("/account/password", "/password", &[("current", current), ("password", new)]).await
    };
    assert_has(&change("Wrong-password-1", NEW_PASSWORD).await.text(), "not your current password");
    assert_has(&change(PASSWORD, PASSWORD).await.text(), "other than the current");
    assert_eq!(change(PASSWORD, NEW_PASSWORD).await.ok().path, "/account/security");
    assert_has(&stream.text().await.unwrap(), "event: end");
    assert_eq!(elsewhere.get("/jobs").await.path, "/login");

    let last = here.cookie("gpuport_session").unwrap();
    here.submit("/", "/logout", &[]).await.ok();
    assert_eq!(with_session(&portal, &last).get("/jobs").await.path, "/login");
    let expiring = portal.visitor();
    expiring.log_in("admin", NEW_PASSWORD).await.ok();
    portal.sql("UPDATE sessions SET expires_at = expires_at - 14 * 86400").await;
    assert_eq!(expiring.get("/jobs").await.path, "/login");
}

#[tokio::test]
async fn with_mail_off_registration_and_reset_go_through_the_admin() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    assert_has(&portal.visitor().register("twin", "admin@example.org").await.text(), "An admin will review");
    let inbox = admin.get("/admin").await;
    assert_has(&inbox.text(), "Mail is off");
    assert_has(&inbox.text(), "Address not confirmed");
    assert_has(&admin.fill(&inbox, "/approve", &[], None).await.text(), "belongs to the account admin");
    admin.fill(&inbox, "/reject", &[("answer", "Use your own address")], None).await.ok();
    assert_has(&admin.fill(&inbox, "/approve", &[], None).await.text(), "not waiting for a decision");
    assert_has(&portal.visitor().log_in("twin", PASSWORD).await.text(), "declined your request: Use your own address");

    let member = portal.member(&admin, "twin", "starter").await;
    let api = portal.api("twin");
    assert_has(
        &portal.visitor().submit("/reset", "/reset", &[("email", "twin@example.org")]).await.text(),
        "Ask an admin",
    );
    let link = admin.submit("/admin", "/reset-link", &[]).await.all(".secret").concat().replace(&portal.url, "");
    assert_has(&admin.get("/admin").await.text(), "Nothing waits");
    assert_eq!(portal.visitor().submit(&link, "/reset/new", &[("password", "short")]).await.status, 422);
    portal.visitor().submit(&link, "/reset/new", &[("password", NEW_PASSWORD)]).await.ok();
    assert_eq!(member.get("/jobs").await.path, "/login");
    assert_eq!(api.send(api.request(Method::GET, "/jobs")).await.0, 401, "a reset revokes tokens");

    let link = portal.admin_says(&["reset-link", "twin"]).replace(&portal.url, "");
    portal.visitor().get(&link).await.ok();
    portal.sql("UPDATE links SET expires_at = expires_at - 86400").await;
    assert_eq!(portal.visitor().get(&link).await.status, 410);
}

#[tokio::test]
async fn a_user_made_by_an_admin_must_first_choose_a_password() {
    let smtp = Smtp::start().await;
    let (portal, admin) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    let made = admin
        .submit("/admin/new-user", "/new-user", &[("name", "New"), ("username", "12345"), ("email", "new@example.org")])
        .await;
    let temporary = made.ok().all(".secret").concat();
    let invitation = smtp.mail("new@example.org", "An account was made").await;
    assert_lacks(&invitation.plain, &temporary);

    let (user, api) = (portal.visitor(), portal.api("12345"));
    assert_eq!(user.log_in("12345", &temporary).await.path, "/account/password");
    assert_eq!(user.get("/jobs/new").await.path, "/account/password");
    assert_eq!(api.send(api.request(Method::GET, "/jobs")).await.0, 403);
    assert_eq!(user.submit("/", "/password", &[("current", &temporary), ("password", PASSWORD)]).await.ok().path, "/");
    assert_eq!(user.get(&invitation.link(&portal.url)).await.status, 410);
    assert_eq!(api.run("whoami").await.1, "12345\n");
}

#[tokio::test]
async fn a_token_made_on_the_account_page_works_until_it_is_revoked() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let token = admin.submit("/account/keys", "/account/tokens", &[("label", "laptop")]).await.all(".secret").concat();
    let api = Api::new(&portal.url, token);
    assert_eq!(api.get("/projects").await["items"][0]["name"], "starter");
    assert_lacks(&admin.get("/account/keys").await.html, &api.token);
    admin.submit("/account/keys", "/revoke", &[]).await.ok();
    assert_eq!(api.send(api.request(Method::GET, "/projects")).await.0, 401);
}

#[tokio::test]
async fn mail_outlasts_an_outage_and_a_crash_and_keeps_text_as_text() {
    let mut smtp = Smtp::down();
    let (mut portal, admin) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    portal.visitor().register("late", "late@example.org").await.ok();
    until("the admin is told", async || {
        admin.get("/admin").await.text().contains("Mail is not getting through").then_some(())
    })
    .await;
    assert_has(&admin.get("/admin/mail").await.text(), "late@example.org [gpuport] Confirm your address");
    assert_lacks(&admin.get("/admin/mail").await.html, "token=");
    let first_address = portal.url.clone();
    portal.stop(Signal::KILL);
    smtp.come_up().await;
    portal.resume().await;
    let confirm = smtp.mail("late@example.org", "Confirm").await.link(&first_address);
    portal.visitor().submit(&confirm, "/confirm", &[]).await.ok();

    let admin = portal.logged_in("admin").await;
    admin.submit("/admin", "/reject", &[("answer", "Née <b>trop</b> tard\nBcc: x@example.org")]).await.ok();
    let declined = smtp.mail("late@example.org", "declined").await;
    assert_has(&declined.plain, "Née <b>trop</b> tard Bcc: x@example.org");
    assert_lacks(&declined.html, "<b>");
    smtp.mail("admin@example.org", "Confirm").await;
    assert_eq!(smtp.all().len(), 3, "the admin has not confirmed their address, and is told of no request");
    assert_lacks(&admin.get("/admin").await.text(), "Mail is");
}

#[tokio::test]
async fn a_mistyped_address_can_be_corrected_and_a_reset_lifts_the_throttle() {
    let smtp = Smtp::start().await;
    let (portal, admin) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    let user = portal.visitor();
    user.register("slip", "slip@exmaple.org").await.ok();
    let stray = smtp.mail("slip@exmaple.org", "Confirm").await.link(&portal.url);
    user.log_in("slip@exmaple.org", PASSWORD).await.ok();
    user.submit("/", "/confirm/again", &[("email", "slip@example.org")]).await.ok();
    assert_eq!(user.get(&stray).await.status, 410);
    user.submit(&smtp.mail("slip@example.org", "Confirm").await.link(&portal.url), "/confirm", &[]).await.ok();
    admin.submit("/admin", "/approve", &[]).await.ok();

    while user.log_in("slip", "Wrong-password-1").await.status != 429 {}
    let link = portal.admin_says(&["reset-link", "slip"]).replace(&portal.url, "");
    user.submit(&link, "/reset/new", &[("password", NEW_PASSWORD)]).await.ok();
    portal.visitor().log_in("slip", NEW_PASSWORD).await.ok();
}
