//! What stands around every request.

use reqwest::Method;
use serde_json::json;

use crate::support::{PASSWORD, Portal, Setup, Smtp, assert_has, assert_lacks, day};

#[tokio::test]
async fn a_form_from_another_site_is_refused_even_with_its_token() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let fields = [("csrf", admin.csrf().await), ("timezone", "UTC".into())];
    let cases = [
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "same-site", 403),
        ("origin", portal.url.as_str(), 303),
        ("sec-fetch-site", "same-origin", 303),
    ];
    for (header, value, status) in cases {
        let reply = admin.request(Method::POST, "/account/mail").header(header, value).form(&fields).send().await;
        assert_eq!(reply.unwrap().status(), status, "{header}: {value}");
    }
    let foreign = [("csrf", portal.visitor().csrf().await), ("timezone", "UTC".into())];
    assert_eq!(admin.request(Method::POST, "/account/mail").form(&foreign).send().await.unwrap().status(), 403);
    // In one piece, since the portal answers without reading on.
    let parts = [("csrf\"", ""), ("preset\"", "program"), ("upload:program.file\"; filename=\"x\"", "#!/bin/sh")];
    let parts =
        parts.map(|(name, value)| format!("--b\r\nContent-Disposition: form-data; name=\"{name}\r\n\r\n{value}\r\n"));
    let request = admin.request(Method::POST, "/jobs/new").header("content-type", "multipart/form-data; boundary=b");
    let forged = admin.send(request.body(parts.concat() + "--b--\r\n")).await;
    assert_eq!(forged.status, 403);
    assert!(!portal.data().join("homes/1/portal").exists(), "nothing is stored before the token is checked");
}

#[tokio::test]
async fn a_login_returns_to_the_page_that_was_asked_for_and_to_no_other_site() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let login = [("username", "admin"), ("password", PASSWORD)];
    assert_eq!(portal.visitor().submit("/usage?range=12m", "/login", &login).await.ok().path, "/usage");
    for next in ["//example.org", "/\\example.org", "https://example.org", "/\t/example.org"] {
        assert_eq!(portal.visitor().submit("/login", "/login", &[login[0], login[1], ("next", next)]).await.path, "/");
    }
}

#[tokio::test]
async fn behind_https_cookies_are_secure_and_links_ignore_the_host_header() {
    let smtp = Smtp::start().await;
    let mut setup = Setup::with_mail(&smtp);
    setup.config.insert_str(0, "base_url = 'https://gpu.example.org'\n");
    let portal = Portal::start(setup).await;
    let client = portal.visitor();
    let page = client.get("/register").await;
    let cookie = page.headers["set-cookie"].to_str().unwrap();
    for part in ["__Host-gpuport_csrf=", "Secure", "HttpOnly", "SameSite=Lax"] {
        assert_has(cookie, part);
    }
    let csrf = page.value("/register", "csrf");
    let fields = json!({
        "csrf": csrf, "name": "n", "username": "u", "email": "u@example.org",
        "affiliation": "a", "purpose": "p", "password": PASSWORD,
    });
    let request = client.request(Method::POST, "/register").header("host", "elsewhere.example.org").form(&fields);
    client.send(request.header("cookie", cookie.split(';').next().unwrap())).await.ok();
    assert_has(&smtp.mail("u@example.org", "Confirm").await.link("https://gpu.example.org"), "/confirm?token=");
}

#[tokio::test]
async fn users_text_stays_text_on_every_page() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let text = "</title></pre></textarea>\"'><img id=injected src=x>";
    let fields = [
        ("name", text),
        ("affiliation", text),
        ("purpose", text),
        ("username", "u"),
        ("email", "u@example.org"),
        ("password", PASSWORD),
    ];
    portal.visitor().submit("/register", "/register", &fields).await.ok();
    admin.submit("/admin/projects/new", "/new", &[("name", "p"), ("title", text)]).await.ok();
    admin.submit("/account/keys", "/account/tokens", &[("label", text)]).await.ok();
    admin.submit("/account", "/profile", &[("affiliation", text)]).await.ok();
    let command = format!("cat <<'END'\n{text}\nEND\ntouch '<img id=injected src=x>'; echo ready; sleep 600");
    let api = portal.api("admin");
    let request = json!({ "kind": "project", "name": "q", "title": text, "hours": 1, "until": day(9), "reason": text });
    api.post("/requests", request).await;
    api.decide("/requests/2", "reject", json!({ "answer": text })).await;
    api.submit(json!({ "name": text, "command": command })).await;
    crate::support::until("it prints", async || api.log(1).await.contains("ready").then_some(())).await;
    let query =
        serde_urlencoded::to_string([("command", text), ("name", text), ("search", text), ("next", text)]).unwrap();
    for path in [
        "/",
        "/admin",
        "/admin/users",
        "/admin/users/u",
        "/admin/audit",
        "/account",
        "/account/keys",
        "/requests/1",
        "/requests/2",
        "/requests/new/project",
        "/projects/p/members",
        "/projects",
        "/projects/p",
        "/jobs",
        "/jobs/1",
        "/jobs/new",
        "/queue",
        "/cluster",
        "/login",
    ] {
        let page = admin.get(&format!("{path}?{query}")).await.ok();
        assert_has(&page.html, "id=injected");
        assert_eq!(page.all("#injected, [style], style, script:not([src])").len(), 0, "{path}");
        let policy = page.headers["content-security-policy"].to_str().unwrap();
        assert_has(policy, "default-src 'none'");
        assert_lacks(policy, "unsafe-inline");
    }
}

#[tokio::test]
async fn bad_requests_get_one_shape_of_error() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    let cases = [
        (api.request(Method::GET, "/nothing"), 404, "no such API call"),
        (api.request(Method::GET, "/jobs/one"), 404, "no such"),
        (api.request(Method::GET, "/jobs?state=odd"), 422, "odd"),
        (api.request(Method::DELETE, "/jobs"), 405, "method"),
        (api.request(Method::POST, "/jobs").body("{"), 415, "application/json"),
        (api.request(Method::POST, "/jobs").json(&json!({ "comand": "true" })), 422, "comand"),
        (api.request(Method::POST, "/jobs").json(&json!({})), 422, "Give the command"),
        (
            api.request(Method::POST, "/jobs").json(&json!({ "command": "#".repeat((1 << 20) + 1) })),
            422,
            "at most 1 MiB",
        ),
    ];
    for (request, status, cause) in cases {
        let (found, body) = api.send(request).await;
        assert_eq!(found, status, "{body}");
        assert_has(body["error"]["message"].as_str().unwrap(), cause);
    }
    assert_eq!(admin.get("/nothing").await.all("h1"), ["Not found"]);
    assert_eq!(admin.log_in("admin", &"x".repeat(70_000)).await.status, 413);
}
