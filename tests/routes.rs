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
    Lead,
    Admin,
}

use Role::{Admin, Lead, Member, Outsider, Unapproved, Visitor};

/// Each route under the roles that it lets in. The job, the saved job, the token, the key, the request and the project
/// in a path are the member's. The lead is another member of that project.
const ROUTES: [(&[Role], &str); 12] = [
    (&[], "GET /ssh-keys/{unix_account}, GET /metrics"),
    (&[Unapproved, Outsider, Member, Lead, Admin], "POST /confirm/again"),
    (
        &[Visitor, Unapproved, Outsider, Member, Lead, Admin],
        "GET /, GET /healthz, GET /static/{version}/{name}, GET /setup, POST /setup, GET /register, POST /register,
         GET /register/sent, GET /confirm, POST /confirm, GET /confirm/done, GET /login, POST /login, POST /logout,
         POST /login/code, GET /login/oidc, GET /login/oidc/back, GET /login/new, POST /login/new, GET /invitation,
         GET /reset, POST /reset, GET /reset/sent, GET /reset/new, POST /reset/new, POST /password/check, GET /api,
         GET /api/v1/openapi.json, POST /api/v1/login",
    ),
    (
        &[Outsider, Member, Lead, Admin],
        "GET /account, POST /account/profile, POST /account/email, POST /account/email/again, POST /account/mail,
         GET /account/security, GET /account/password, POST /account/password, GET /account/totp, POST /account/totp,
         POST /account/totp/codes, POST /account/totp/off, POST /account/logins/end, POST /account/identities,
         GET /account/keys, POST /account/keys, POST /account/tokens, POST /invitation,
         GET /jobs, GET /jobs/saved, GET /jobs/new, POST /jobs/new, POST /jobs/check, GET /queue, GET /cluster,
         GET /projects, GET /usage, GET /usage.csv, GET /requests, GET /requests/new/{kind}, POST /requests/new/{kind},
         GET /usage.json, GET /usage.xlsx, GET /jobs.csv, GET /jobs.json, GET /jobs.xlsx, GET /api/v1/usage.csv,
         GET /api/v1/usage.xlsx, GET /api/v1/jobs.csv, GET /api/v1/jobs.json, GET /api/v1/jobs.xlsx, GET /cluster/timeline,
         GET /cluster/nodes/{node}, GET /live/cluster/timeline, GET /live/cluster/nodes/{node}, GET /api/v1/cluster/nodes/{node},
         GET /live/home, GET /live/jobs, GET /live/queue, GET /live/cluster,
         GET /api/v1/jobs, POST /api/v1/jobs, POST /api/v1/jobs/check, POST /api/v1/uploads/{name}, GET /api/v1/queue,
         GET /api/v1/cluster, GET /api/v1/projects, GET /api/v1/usage, GET /api/v1/advice, GET /api/v1/requests,
         POST /api/v1/requests, GET /account/storage, POST /account/storage/delete-image, GET /api/v1/storage,
         POST /api/v1/storage/delete-image, GET /cluster/gpus/{card}, GET /api/v1/cluster/gpus/{card}, GET /files,
         GET /api/v1/places, POST /api/v1/move, POST /api/v1/unpack, POST /api/v1/commands/{command}, GET /api/v1/presets,
         POST /api/v1/kernels/{kernel}, POST /api/v1/chains, GET /api/v1/rates, GET /help, GET /api/v1/portal,
         GET /api/v1/saved-jobs, POST /api/v1/saved-jobs, GET /api/v1/invitations, POST /api/v1/invitations/{invitation},
         POST /api/v1/logout, GET /api/v1/account, POST /api/v1/account, GET /api/v1/account/tokens, GET /api/v1/account/keys",
    ),
    (
        &[Member, Lead, Admin],
        "GET /projects/{project}, GET /projects/{project}/members, GET /projects/{project}/allocations,
         GET /api/v1/projects/{project}, GET /api/v1/projects/{project}/allocations, GET /api/v1/projects/{project}/members,
         GET /api/v1/projects/{project}/invitations, GET /api/v1/saved-jobs/{saved}, GET /files/{*path}, POST /files/{*path},
         PUT /files/{*path}, GET /api/v1/folders/{*path}, POST /api/v1/folders/{*path}, GET /api/v1/items/{*path},
         GET /api/v1/files/{*path}, PUT /api/v1/files/{*path}, DELETE /api/v1/files/{*path}, GET /api/v1/quota/{*path}",
    ),
    (
        &[Lead, Admin],
        "POST /projects/{project}/members, POST /projects/{project}/members/remove, POST /projects/{project}/invitations,
         POST /projects/{project}/invitations/withdraw, GET /projects/{project}/statement,
         GET /api/v1/projects/{project}/statement, PUT /api/v1/projects/{project}/members/{username},
         DELETE /api/v1/projects/{project}/members/{username}, POST /api/v1/projects/{project}/invitations,
         DELETE /api/v1/projects/{project}/invitations/{invitation}",
    ),
    (
        &[Member, Admin],
        "GET /jobs/{job}, GET /jobs/{job}/output, POST /jobs/{job}/{order}, GET /jobs/{job}/files/{*path},
         GET /live/jobs/{job}, GET /live/jobs/{job}/log, GET /api/v1/jobs/{job}, POST /api/v1/jobs/{job}/{order},
         GET /api/v1/jobs/{job}/log, GET /api/v1/jobs/{job}/files, GET /api/v1/jobs/{job}/files/{*path},
         GET /requests/{request}, GET /api/v1/requests/{request}",
    ),
    (&[Member, Admin], "POST /requests/{request}/end, POST /api/v1/requests/{request}/end"),
    (
        &[Member],
        "POST /account/tokens/{token}/revoke, POST /jobs/saved/{saved}/delete, POST /account/keys/{key}/remove,
         POST /account/identities/{identity}/remove, DELETE /api/v1/saved-jobs/{saved}, DELETE /api/v1/account/tokens/{token},
         DELETE /api/v1/account/keys/{key}",
    ),
    (&[Member], "GET /jobs/{job}/notebook, GET /api/v1/jobs/{job}/terminal"),
    (
        &[Admin],
        "GET /admin, POST /admin/decide, GET /admin/exceptions, GET /admin/network.nft, GET /admin/mail,
         POST /admin/mail/retry, POST /admin/mail/{mail}/discard, GET /admin/audit, GET /admin/audit.csv,
         GET /admin/users, GET /admin/users/{username}, POST /admin/users/{username}/reset-link,
         POST /admin/users/{username}/link, POST /admin/users/{username}/status, POST /admin/users/{username}/terms,
         POST /admin/users/{username}/email, POST /admin/users/{username}/totp-off, GET /admin/new-user,
         POST /admin/new-user, GET /admin/projects/new, POST /admin/projects/new, POST /projects/{project}/allocations,
         POST /projects/{project}/allocations/change, POST /projects/{project}/top-up,
         GET /projects/{project}/class-list, POST /projects/{project}/class-list, POST /jobs/{job}/refund,
         POST /api/v1/jobs/{job}/refund, GET /api/v1/inbox, GET /api/v1/audit, GET /api/v1/network.nft,
         GET /admin/machine, POST /admin/machine/internet, POST /admin/machine/outages, GET /api/v1/machine,
         POST /admin/machine/outages/{outage}/end, POST /api/v1/machine/internet, POST /api/v1/machine/outages,
         POST /api/v1/machine/outages/{outage}/end, GET /admin/slurm, POST /admin/slurm/manage, GET /admin/slurm/users,
         POST /admin/slurm/users, GET /api/v1/slurm, POST /api/v1/slurm/manage, POST /api/v1/slurm/links,
         GET /admin/portal, POST /admin/portal/announcement, POST /admin/portal/resume, POST /admin/portal/test-mail,
         GET /api/v1/portal/doctor, POST /api/v1/portal/announcement, POST /api/v1/portal/resume, POST /api/v1/portal/test-mail,
         GET /admin/benchmarks, POST /admin/benchmarks, GET /api/v1/benchmarks, POST /api/v1/benchmarks,
         GET /api/v1/users, POST /api/v1/users, GET /api/v1/users/{username}, POST /api/v1/users/{username}/status,
         POST /api/v1/users/{username}/terms, POST /api/v1/users/{username}/email, POST /api/v1/users/{username}/link,
         POST /api/v1/users/{username}/reset-link, POST /api/v1/projects, POST /api/v1/projects/{project}/allocations,
         POST /api/v1/projects/{project}/allocations/{allocation}, POST /api/v1/projects/{project}/top-up,
         POST /api/v1/projects/{project}/class-list, GET /api/v1/mail, POST /api/v1/mail/retry, DELETE /api/v1/mail/{mail}",
    ),
    (
        &[Admin],
        "POST /requests/{request}/approve, POST /requests/{request}/reject, POST /api/v1/requests/{request}/approve,
         POST /api/v1/requests/{request}/reject",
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
    assert_eq!(
        Vec::from_iter(real.iter().map(|(method, path)| (method.as_str(), path.as_str()))),
        classes().into_keys().collect::<Vec<_>>()
    );
}

/// Whether the request got past the access check, whatever was then wrong with its empty form.
fn was_let_in(role: Role, reply: &reqwest::Response) -> bool {
    let target = reply.headers().get("location").map(|target| target.to_str().unwrap());
    match (reply.status().as_u16(), target) {
        (303, Some(target)) if reply.url().path() != "/logout" => {
            !(target.starts_with("/login") || (target == "/" && role == Unapproved))
        }
        (200 | 201 | 204 | 303 | 410 | 422, _) => true,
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
    let lead = portal.member(&admin, "lead", "starter").await;
    admin.set_role("starter", "lead", "lead").await.ok();
    // One of each for the page to remove, and one for the API.
    for kind in ["ed25519", "ecdsa"] {
        portal.api("member");
        member
            .submit("/account/keys", "/account/keys", &[("key", &crate::security::new_key(portal.folder.path(), kind))])
            .await
            .ok();
        member.submit("/jobs/new", "/jobs/new", &[("save_as", kind), ("share", "true"), ("action", "save")]).await.ok();
    }
    member.submit("/jobs/new", "/jobs/new", &[("save_as", "kept"), ("share", "true"), ("action", "save")]).await.ok();
    portal.sql("INSERT INTO identities VALUES (1, 2, 'ldap', 'member', 'member', 0)").await;
    let request =
        portal.api("member").ask(json!({ "kind": "limit", "gpus": 4, "until": crate::support::day(9) })).await;
    portal.api("member").run("echo private-output").await;
    portal.visitor().register("unapproved", "unapproved@example.org").await.ok();
    assert!(!portal.admin_command(&["token", "unapproved"]).status.success());
    let version = admin.get("/").await.html.split("/static/").nth(1).unwrap()[..16].to_owned();
    let node = portal.api("member").job(1).await["node"].as_str().unwrap().to_owned();
    let parameters = [
        ("DELETE /api/v1/account/tokens/{token}", "DELETE /api/v1/account/tokens/2"),
        ("DELETE /api/v1/account/keys/{key}", "DELETE /api/v1/account/keys/2"),
        ("DELETE /api/v1/saved-jobs/{saved}", "DELETE /api/v1/saved-jobs/2"),
        ("/saved-jobs/{saved}", "/saved-jobs/3"),
        ("/members/{username}", "/members/nobody"),
        ("{job}/files/{*path}", "{job}/files/slurm-1.out"),
        ("{*path}", "projects/starter"),
        ("{command}", "squeue"),
        ("{kernel}", "solve"),
        ("{invitation}", "1"),
        ("{allocation}", "1"),
        ("{job}", "1"),
        ("{order}", "cancel"),
        ("{outage}", "1"),
        ("{card}", "0"),
        ("{node}", &node),
        ("{token}", "1"),
        ("{saved}", "1"),
        ("/advice", "/advice?precision=fp32"),
        ("/requests/{request}", &request),
        ("{kind}", "limit"),
        ("{key}", "1"),
        ("{identity}", "1"),
        ("{mail}", "1"),
        ("{unix_account}", "member"),
        ("{username}", "member"),
        ("{project}", "starter"),
        ("{version}", &version),
        ("{name}", "style.css"),
    ];
    let token = |name| Some(portal.api(name).token);
    let roles: [(Role, Client, Option<String>); 6] = [
        (Visitor, portal.visitor(), None),
        (Unapproved, portal.logged_in("unapproved").await, None),
        (Outsider, outsider, token("outsider")),
        (Member, member, token("member")),
        (Lead, lead, token("lead")),
        (Admin, admin, token("admin")),
    ];
    let mut routes = gpuport::route_list();
    routes.sort_by_key(|route| route.1.ends_with("/logout"));
    for (role, client, token) in &roles {
        let csrf = client.csrf().await;
        for (method, pattern) in &routes {
            let allowed = classes()
                .get(&(method.as_str(), pattern.as_str()))
                .unwrap_or_else(|| panic!("{method} {pattern} is not classed"))
                .contains(role);
            let route = parameters
                .iter()
                .fold(format!("{method} {pattern}"), |route, (name, value)| route.replace(name, value));
            let path = &route[method.len() + 1..];
            let request = || client.request(method.parse::<Method>().unwrap(), path);
            let request = if ["/api/", "/ssh-keys/", "/metrics"].iter().any(|start| path.starts_with(start)) {
                if !classes()[&(&**method, &**pattern)].contains(&Visitor) {
                    assert_eq!(request().json(&json!({})).send().await.unwrap().status(), 401, "a cookie opens {path}");
                }
                let body = if path.ends_with("/login") {
                    json!({ "username": format!("nobody-{role:?}") })
                } else {
                    json!({})
                };
                token.iter().fold(request().json(&body), |request, token| request.bearer_auth(token))
            } else if method != "GET" {
                let forged = request().form(&[("csrf", "")]).send().await.unwrap();
                assert!(!was_let_in(*role, &forged), "{path} takes a form without its token from {role:?}");
                request().header("x-csrf", &csrf).form(&[("csrf", &csrf), ("username", &format!("nobody-{role:?}"))])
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
