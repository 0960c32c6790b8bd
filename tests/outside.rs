//! Logging in through OpenID Connect and LDAP, against real servers.

use crate::support::chromium::Chromium;
use crate::support::client::Page;
use crate::support::providers::{DIRECTORY_PASSWORD, Ldap, Oidc};
use crate::support::{Client, PASSWORD, Portal, Setup, Smtp, assert_has, assert_lacks};

/// Goes to the provider, logs in there, and returns the path that it sends the browser back to.
async fn trip(client: &Client, portal: &Portal, login: &str) -> String {
    let browser = crate::support::http().cookie_store(true).build().unwrap();
    let mut response = client.request(reqwest::Method::GET, "/login/oidc?next=/queue").send().await.unwrap();
    loop {
        let next = response.url().join(response.headers()["location"].to_str().unwrap()).unwrap();
        if let Some(path) = next.as_str().strip_prefix(&portal.url) {
            return path.into();
        }
        let query = Vec::from_iter(next.path().starts_with("/interaction/").then_some(("login", login)));
        response = browser.get(next).query(&query).send().await.unwrap();
    }
}

async fn through_oidc(client: &Client, portal: &Portal, login: &str) -> Page {
    client.get(&trip(client, portal, login).await).await
}

pub async fn through_ldap(client: &Client, username: &str, password: &str) -> Page {
    client.submit("/login", "/login", &[("username", username), ("password", password), ("with", "ldap")]).await
}

const PROFILE: [(&str, &str); 2] = [("affiliation", "Test lab"), ("purpose", "Testing")];

/// However well its name and address match.
async fn a_stranger_takes_over_nothing(client: &Client, page: Page) {
    assert_eq!(page.path, "/login/new");
    assert_has(
        &client.fill(&page, "/login/new", &PROFILE, None).await.text(),
        "belongs to the account admin. Log in to that one",
    );
    let other_address = [&PROFILE[..], &[("email", "own@example.org")]].concat();
    assert_has(&client.fill(&page, "/login/new", &other_address, None).await.text(), "The user name admin is taken");
    assert_eq!(client.get("/jobs").await.path, "/login");
}

#[tokio::test]
async fn an_openid_identity_opens_only_the_account_that_it_was_attached_to() {
    let (smtp, mut provider) = (Smtp::start().await, Oidc::down());
    let (portal, admin) = Portal::with_admin(Setup::with_mail(&smtp).and(&provider.config())).await;
    assert_has(&portal.visitor().get("/login/oidc").await.text(), "Test University did not work");
    provider.come_up(&portal.url).await;
    let client = portal.visitor();
    a_stranger_takes_over_nothing(&client, through_oidc(&client, &portal, "s1,admin,admin@example.org,yes").await)
        .await;
    assert_has(&through_oidc(&client, &portal, "").await.text(), "did not log you in");

    let (theirs, victim) = (trip(&client, &portal, "s1,a,a@example.org,yes").await, portal.logged_in("admin").await);
    trip(&victim, &portal, "s2,b,b@example.org,yes").await;
    assert_has(&victim.get(&theirs).await.text(), "not begun in this browser");

    let page = through_oidc(&admin, &portal, "s3,boss,boss@example.org,no").await;
    assert_has(&admin.fill(&page, "/identities", &[], None).await.ok().text(), "boss at Test University");
    smtp.mail("admin@example.org", "A way to log in was added").await;
    let client = portal.visitor();
    assert_eq!(through_oidc(&client, &portal, "s3,renamed,other@example.org,no").await.ok().path, "/queue");
    crate::security::turn_on_totp(&client).await;
    assert_has(&through_oidc(&portal.visitor(), &portal, "s3,boss,boss@example.org,no").await.text(), "One more step");

    // An address that the provider does not vouch for is confirmed by mail, like any other.
    let client = portal.visitor();
    let page = through_oidc(&client, &portal, "s4,new,new@example.org,no").await;
    assert_has(&client.fill(&page, "/login/new", &PROFILE, None).await.text(), "Follow the link that we sent");
    assert_eq!(client.get("/login/new").await.status, 410);
}

#[tokio::test]
async fn in_a_browser_a_newcomer_registers_through_the_provider() {
    let (smtp, mut provider) = (Smtp::start().await, Oidc::down());
    let (portal, admin) = Portal::with_admin(Setup::with_mail(&smtp).and(&provider.config())).await;
    provider.come_up(&portal.url).await;
    let browser = Chromium::start(&portal.url).await;
    browser.open("/login").await;
    browser.click("Log in with Test University").await;
    browser.fill(&[("login", "s1,New.Comer@uni,new@example.org,yes")]).await;
    browser.click("Continue").await;
    assert_eq!(browser.value("username").await, "new.comer");
    browser.fill(&PROFILE).await;
    browser.click("Register").await;
    browser.sees("h1", "Waiting for approval").await;
    assert_has(&admin.get("/admin").await.text(), "Logs in as New.Comer@uni at Test University");
    admin.submit("/admin", "/approve", &[]).await.ok();
    browser.open("/account/security").await;
    browser.click("Remove").await;
    browser.sees("main", "your only way to log in").await;

    portal.visitor().submit("/reset", "/reset", &[("email", "new@example.org")]).await.ok();
    assert_lacks(&smtp.mail("new@example.org", "has no password").await.plain, "token");
    admin.submit("/admin/users/new.comer", "/status", &[("reason", "A test")]).await.ok();
    assert_has(&through_oidc(&portal.visitor(), &portal, "s1,x,x@example.org,yes").await.text(), "is suspended");
}

#[tokio::test]
async fn the_directory_lets_in_only_its_own_people_with_their_own_password() {
    let directory = Ldap::start(&[("admin", "admin@example.org"), ("12345", "digits@example.org")]).await;
    let (mut portal, admin) = Portal::with_admin(Setup::default().and(&directory.config())).await;
    let client = portal.visitor();
    for (name, password) in [
        ("12345", ""),
        ("12345", "wrong"),
        ("123*", DIRECTORY_PASSWORD),
        ("12345)(cn=*", DIRECTORY_PASSWORD),
        ("admin", PASSWORD),
    ] {
        assert_has(&through_ldap(&client, name, password).await.text(), "password is wrong");
    }
    a_stranger_takes_over_nothing(&client, through_ldap(&client, "admin", DIRECTORY_PASSWORD).await).await;
    let page =
        admin.submit("/account/security", "/login", &[("username", "Admin"), ("password", DIRECTORY_PASSWORD)]).await;
    admin.fill(&page, "/identities", &[], None).await.ok();
    assert_has(&through_ldap(&client, " ADMIN ", DIRECTORY_PASSWORD).await.text(), "Hello, Test admin");

    portal.stop(rustix::process::Signal::TERM);
    portal.setup.config = directory.config() + "approve = true\n[registration]\ninvitation_only = true";
    portal.resume().await;
    let client = portal.visitor();
    let page = through_ldap(&client, "12345", DIRECTORY_PASSWORD).await;
    let squatting = client.fill(&page, "/login/new", &[PROFILE[0], ("email", "professor@example.org")], None).await;
    assert_has(&squatting.text(), "invitation only");
    assert_has(&client.fill(&page, "/login/new", &PROFILE[..1], None).await.text(), "Hello, Test 12345");
    let admin = portal.visitor();
    through_ldap(&admin, "admin", DIRECTORY_PASSWORD).await.ok();
    admin.post("/admin/users/12345/status", &[("status", "closed"), ("reason", "A test")]).await.ok();
    assert_has(&through_ldap(&client, "12345", DIRECTORY_PASSWORD).await.text(), "This account is closed");
    let guesses = (0..6).map(async |spaces| {
        through_ldap(&portal.visitor(), &format!("12345{}", " ".repeat(spaces)), "wrong").await.status
    });
    assert!(futures_util::future::join_all(guesses).await.contains(&429));
    drop(directory);
    assert_has(&through_ldap(&client, "admin", DIRECTORY_PASSWORD).await.text(), "Test directory did not work");
    assert_lacks(&portal.output(), DIRECTORY_PASSWORD);
}
