//! Walks every route as every role. A route that is not classed here fails the test.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::json;

use crate::support::{Client, Portal, Setup, assert_lacks};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Visitor,
    Unapproved,
    Outsider,
    Member,
    Admin,
}

use Role::{Admin, Member, Outsider, Unapproved, Visitor};

/// Each route under the roles that it lets in. The job, the saved job, the token and the project in a
/// path are the member's.
const ROUTES: [(&[Role], &str); 6] = [
    (&[Unapproved, Outsider, Member, Admin], "POST /confirm/again"),
    (
        &[Visitor, Unapproved, Outsider, Member, Admin],
        "GET /, GET /healthz, GET /static/{version}/{name}, GET /setup, POST /setup, GET /register, POST /register,
         GET /register/sent, GET /confirm, POST /confirm, GET /confirm/done, GET /login, POST /login, POST /logout,
         GET /reset, POST /reset, GET /reset/sent, GET /reset/new, POST /reset/new, POST /password/check",
    ),
    (
        &[Outsider, Member, Admin],
        "GET /account, GET /account/password, POST /account/password, POST /account/timezone, POST /account/tokens,
         GET /jobs, GET /jobs/saved, GET /api/v1/advice, GET /jobs/new, POST /jobs/new, POST /jobs/check, GET \
         /queue, GET /cluster, GET /projects, GET /usage,
         GET /usage.csv, GET /live/home, GET /live/jobs, GET /live/queue, GET /live/cluster,
         GET /api/v1/jobs, POST /api/v1/jobs, POST /api/v1/jobs/check, POST /api/v1/uploads/{name}, GET /api/v1/queue,
         GET /api/v1/cluster, GET /api/v1/projects, GET /api/v1/usage",
    ),
    (
        &[Member, Admin],
        "GET /jobs/{job}, GET /jobs/{job}/output, POST /jobs/{job}/cancel, GET \
            /jobs/{job}/files/{*path}, GET /live/jobs/{job},
         GET /live/jobs/{job}/log, GET /projects/{project}, GET /api/v1/projects/{project},
         GET /api/v1/jobs/{job}, POST /api/v1/jobs/{job}/cancel, GET /api/v1/jobs/{job}/log, GET \
         /api/v1/jobs/{job}/files,
         GET /api/v1/jobs/{job}/files/{*path}",
    ),
    (&[Member], "POST /account/tokens/{token}/revoke, POST /jobs/saved/{saved}/delete"),
    (
        &[Admin],
        "GET /admin, POST /admin/requests/{user}/approve, POST /admin/requests/{user}/reject,
         POST /admin/requests/{user}/dismiss, GET /admin/users, GET /admin/users/{username},
         POST /admin/users/{username}/reset-link, POST /admin/users/{username}/link, GET /admin/new-user,
         POST /admin/new-user, GET /admin/projects/new, POST /admin/projects/new, POST /projects/{project}/members,
         POST /projects/{project}/members/remove, POST /projects/{project}/allocations, POST \
         /projects/{project}/top-up",
    ),
];

fn classes() -> BTreeMap<(&'static str, &'static str), &'static [Role]> {
    let routes = ROUTES.iter().flat_map(|(roles, routes)| {
        routes.split(',').map(move |route| (route.trim().split_once(' ').unwrap(), *roles))
    });
    routes.collect()
}

#[test]
fn every_route_is_classed() {
    let mut real = gpuport::route_list();
    real.sort_unstable();
    assert_eq!(real, classes().into_keys().collect::<Vec<_>>());
}

/// Whether the request got past the access check, whatever was then wrong with its empty form.
fn was_let_in(role: Role, reply: &reqwest::Response) -> bool {
    let target = reply.headers().get("location").map(|target| target.to_str().unwrap());
    match (reply.status().as_u16(), target) {
        (303, Some(target)) if reply.url().path() != "/logout" => {
            !(target.starts_with("/login") || (target == "/" && role == Unapproved))
        }
        (200 | 201 | 303 | 410 | 422, _) => true,
        (401 | 403 | 404, _) => false,
        other => panic!("{} gave {other:?} to {role:?}", reply.url()),
    }
}

#[tokio::test]
async fn each_route_lets_in_exactly_its_roles_and_no_form_without_its_token() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    admin.create_project("other", "10").await.ok();
    let (member, outsider) =
        (portal.member(&admin, "member", "starter").await, portal.member(&admin, "outsider", "other").await);
    member.submit("/account", "/account/tokens", &[("label", "first")]).await.ok();
    member.submit("/jobs/new", "/jobs/new", &[("save_as", "first"), ("share", "true"), ("action", "save")]).await.ok();
    portal.api("member").run("echo private-output").await;
    portal.visitor().register("unapproved", "unapproved@example.org").await.ok();
    assert!(!portal.admin_command(&["token", "unapproved"]).status.success());
    let version = admin.get("/").await.html.split("/static/").nth(1).unwrap()[..16].to_owned();
    let parameters = [
        ("{job}", "1"),
        ("{token}", "1"),
        ("{saved}", "1"),
        ("/advice", "/advice?precision=fp32"),
        ("{user}", "4"),
        ("{username}", "member"),
        ("{project}", "starter"),
        ("{*path}", "slurm-1.out"),
        ("{version}", &version),
        ("{name}", "style.css"),
    ];
    let token = |name| Some(portal.api(name).token);
    let roles: [(Role, Client, Option<String>); 5] = [
        (Visitor, portal.visitor(), None),
        (Unapproved, portal.logged_in("unapproved").await, None),
        (Outsider, outsider, token("outsider")),
        (Member, member, token("member")),
        (Admin, admin, token("admin")),
    ];
    let mut routes = gpuport::route_list();
    routes.sort_by_key(|route| route.1 == "/logout");
    for (role, client, token) in &roles {
        let csrf = client.csrf().await;
        for (method, pattern) in &routes {
            let allowed = classes()
                .get(&(*method, *pattern))
                .unwrap_or_else(|| panic!("{method} {pattern} is not classed"))
                .contains(role);
            let path = parameters.iter().fold(pattern.to_string(), |path, (name, value)| path.replace(name, value));
            let request = || client.request(method.parse::<Method>().unwrap(), &path);
            let request = if path.starts_with("/api/") {
                assert_eq!(request().json(&json!({})).send().await.unwrap().status(), 401, "a cookie opens {path}");
                token.iter().fold(request().json(&json!({})), |request, token| request.bearer_auth(token))
            } else if *method == "POST" {
                let forged = request().form(&[("csrf", "")]).send().await.unwrap();
                assert!(!was_let_in(*role, &forged), "{path} takes a form without its token from {role:?}");
                request().form(&[("csrf", &csrf)])
            } else {
                request()
            };
            let reply = request.send().await.unwrap();
            assert_eq!(was_let_in(*role, &reply), allowed, "{method} {path} gave {} to {role:?}", reply.status());
            assert!(reply.headers().contains_key("content-security-policy"), "{path}");
            if !allowed {
                assert_lacks(&reply.text().await.unwrap(), "private-output");
            }
        }
    }
}
