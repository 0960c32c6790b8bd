//! Who may bring whom into a project, and who may register.

use serde_json::json;

use crate::support::{PASSWORD, Portal, Setup, Smtp, assert_has, assert_lacks, day};

const MEMBERS: &str = "/projects/starter/members";

#[tokio::test]
async fn each_role_governs_only_those_below_it_and_a_project_keeps_a_lead() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let mut people = Vec::new();
    for (name, project) in [("lead", "starter"), ("manager", "starter"), ("member", "starter"), ("outsider", "-")] {
        people.push(portal.member(&admin, name, project).await);
    }
    let [lead, manager, member, outsider] = &people[..] else { unreachable!() };
    admin.set_role("starter", "lead", "lead").await.ok();
    lead.set_role("starter", "manager", "manager").await.ok();
    let remove =
        async |by: &crate::support::Client, name| by.post(&format!("{MEMBERS}/remove"), &[("username", name)]).await;
    for refused in [
        manager.set_role("starter", "manager", "lead").await,
        manager.set_role("starter", "lead", "member").await,
        manager.post("/projects/starter/invitations", &[("emails", "x@example.org"), ("role", "manager")]).await,
        remove(manager, "lead").await,
        remove(member, "manager").await,
    ] {
        assert_eq!(refused.status, 403, "{}", refused.text());
    }
    assert_has(&lead.set_role("starter", "outsider", "member").await.text(), "Invite them");
    remove(lead, "admin").await.ok();
    assert_has(&remove(lead, "lead").await.text(), "A project needs a lead");

    outsider.submit("/requests/new/join", "/join", &[("project", "starter"), ("reason", "My thesis")]).await.ok();
    let (request, api) =
        (portal.api("outsider").get("/requests").await["items"][0]["id"].clone(), portal.api("manager"));
    assert_has(&admin.get("/admin").await.text(), "Nothing waits");
    assert_lacks(&member.get(MEMBERS).await.text(), "My thesis");
    assert_has(&api.refusal(&format!("/requests/{request}/approve"), json!({ "role": "lead" })).await, "Only a lead");
    assert_eq!(manager.submit(MEMBERS, "/approve", &[]).await.ok().path, MEMBERS);
    portal.api("outsider").run("touch /projects/starter/mine").await;

    let opening =
        json!({ "kind": "network", "project": "starter", "destination": "192.0.2.1", "ports": 22, "until": day(9) });
    let (opened, waiting) = (
        api.ask(opening).await,
        api.ask(json!({ "kind": "limit", "project": "starter", "gpus": 2, "until": day(9) })).await,
    );
    portal.api("admin").decide(&opened, "approve", json!({})).await;
    remove(manager, "outsider").await.ok();
    remove(lead, "manager").await.ok();
    assert_has(&api.refusal(&format!("{opened}/end"), json!({})).await, "not yours to revoke");
    assert_eq!(api.get(&waiting).await["state"], "expired");
    assert_eq!(outsider.get("/projects/starter").await.status, 404, "access really ends");
    assert_has(&portal.api("outsider").refusal("/jobs", json!({ "command": "true" })).await, "in no project");
    assert_has(&remove(member, "member").await.text(), "You have left starter");
}

#[tokio::test]
async fn an_invitation_opens_a_closed_registration_and_works_once() {
    let smtp = Smtp::start().await;
    let (portal, admin) =
        Portal::with_admin(Setup::with_mail(&smtp).and("[registration]\ninvitation_only = true")).await;
    let fields = |name| [("name", name), ("username", name), ("affiliation", "Test lab"), ("password", PASSWORD)];
    let uninvited = [&fields("stranger")[..], &[("email", "s@example.org"), ("purpose", "Any")]].concat();
    assert_has(&portal.visitor().post("/register", &uninvited).await.text(), "invitation only");
    let register = async |name| {
        let (client, mail) =
            (portal.visitor(), smtp.mail(&format!("{name}@example.org"), "You are invited to starter").await);
        let form = client.get(&mail.link(&portal.url)).await.attribute("a.primary", "href").unwrap();
        let home = client
            .submit(&form, "/register", &[&fields(name)[..], &[("email", "other@example.org")]].concat())
            .await
            .ok();
        (client, home.text(), mail.link(&portal.url))
    };

    assert_has(
        &admin.submit(MEMBERS, "/invitations", &[("emails", "lead@example.org, oops")]).await.text(),
        "“oops” is not",
    );
    admin
        .submit(
            MEMBERS,
            "/invitations",
            &[("emails", "Lead, Test <lead@example.org>; admin@example.org LEAD@example.org"), ("role", "lead")],
        )
        .await
        .ok();
    let (lead, home, link) = register("lead").await;
    assert_has(&home, "Hello, lead");
    assert_eq!((portal.visitor().get(&link).await.status, smtp.count("lead@example.org", "invited")), (410, 1));
    assert_has(&admin.get("/admin/users/lead").await.text(), "E-mail lead@example.org Affiliation");

    lead.submit(MEMBERS, "/invitations", &[("emails", "student@example.org")]).await.ok();
    let (student, home, _) = register("student").await;
    assert_has(&home, "Waiting for approval");
    assert_has(&admin.get("/admin").await.text(), "Invited by lead, to starter");
    admin.submit("/admin", "/approve", &[]).await.ok();
    assert_eq!(portal.api("student").get("/projects/starter").await["role"], "member");

    lead.submit(MEMBERS, "/invitations", &[("emails", "dropped@example.org"), ("role", "lead")]).await.ok();
    register("dropped").await;
    lead.submit(MEMBERS, "/withdraw", &[]).await.ok();
    let api = portal.api("admin");
    api.decide(&format!("/requests/{}", api.get("/inbox").await["items"][0]["id"]), "approve", json!({})).await;
    assert_eq!(
        portal.api("dropped").get("/projects").await["items"],
        json!([]),
        "a withdrawn invitation gives nothing"
    );

    admin.create_project("other", "1").await.ok();
    for answer in ["withdrawn", "accepted"] {
        admin.submit("/projects/other/members", "/invitations", &[("emails", "Student@example.org")]).await.ok();
        let page = student.get("/projects").await;
        assert_has(&page.text(), "admin invites you to the project other");
        if answer == "withdrawn" {
            admin.submit("/projects/other/members", "/withdraw", &[]).await.ok();
        }
        assert_eq!(
            lead.fill(&lead.get(MEMBERS).await, "/invitations", &[("emails", "student@example.org")], None)
                .await
                .status,
            422
        );
        assert_eq!(
            lead.post("/invitation", &[("invitation", &page.value("/invitation", "invitation"))]).await.status,
            410
        );
        assert_eq!(
            student.fill(&page, "/invitation", &[], None).await.status,
            if answer == "accepted" { 200 } else { 410 }
        );
    }
    student.get("/projects/other").await.ok();
}

#[tokio::test]
async fn registration_can_be_kept_to_mail_domains() {
    let smtp = Smtp::start().await;
    let (portal, _) =
        Portal::with_admin(Setup::with_mail(&smtp).and("[registration]\ndomains = ['Example.org']")).await;
    for address in ["a@badexample.org", "a@example.org.evil.test", "example.org@other.test"] {
        assert_has(
            &portal.visitor().register("a", address).await.all("#email-errors").concat(),
            "Use an address at Example.org",
        );
    }
    let client = portal.visitor();
    client.register("a", "a@Students.EXAMPLE.org").await.ok();
    client.log_in("a", PASSWORD).await.ok();
    assert_eq!(client.submit("/", "/confirm/again", &[("email", "a@other.test")]).await.status, 422);
}
