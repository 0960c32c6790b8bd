//! The audit log.

use serde_json::json;

use crate::support::{PASSWORD, Portal, Setup, assert_has, assert_lacks, day};

#[tokio::test]
async fn decisions_and_security_events_are_found_with_their_before_and_after() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    portal.member(&admin, "member", "starter").await;
    let (api, member) = (portal.api("admin"), portal.api("member"));
    let request = member.ask(json!({ "kind": "limit", "gpus": 8, "until": day(5) })).await;
    api.decide(&request, "approve", json!({ "gpus": 4, "answer": "100% of_half" })).await;
    admin.submit("/projects/starter/members", "/invitations", &[("emails", "=1+1@example.org")]).await.ok();
    admin.submit("/admin/users/member", "/status", &[("reason", "A test")]).await.ok();
    for name in ["member", "Typed-my-password-here-1"] {
        portal.visitor().log_in(name, "Wrong-password-1").await;
    }

    let find = async |query: &str| api.get(&format!("/audit?{query}")).await["items"].as_array().unwrap().clone();
    let [approval] = &find("search=APPROVED+100%25+of_h").await[..] else { panic!("not one entry") };
    assert_eq!((&approval["actor"], &approval["client"]), (&json!("admin"), &json!("127.0.0.1")));
    assert_eq!(
        [&approval["before"], &approval["after"]].map(|side| json!([side["state"], side["gpus"]])),
        [json!(["waiting", "8"]), json!(["approved", "4"])]
    );
    assert_eq!(find("search=100_+of%25").await.len(), 0, "no character is a wildcard");
    let events: Vec<_> = find("search=member&area=account").await.iter().map(|entry| entry["event"].clone()).collect();
    assert_eq!(events, ["account.suspended", "account.registered"]);
    assert_eq!(find(&format!("until={}", day(-2))).await.len(), 0);
    assert_eq!(find(&format!("from={}&search=login.failed", day(-1))).await.len(), 2);
    assert_has(&admin.get("/admin/audit?search=suspended").await.text(), "status: active → suspended");
    assert_has(&admin.get("/admin/audit?from=yesterday").await.all("#from-errors").concat(), "year-month-day");

    portal.sql("WITH n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4500) INSERT INTO audit (at, actor, event, subject) SELECT i, 'x', 'old.one', i FROM n").await;
    let file = admin.get("/admin/audit.csv").await.ok().html;
    let rows: Vec<_> = csv::Reader::from_reader(file.as_bytes()).into_records().map(Result::unwrap).collect();
    let ids: Vec<usize> = rows.iter().map(|row| row[0].parse().unwrap()).collect();
    assert!(ids.len() > 4510 && ids.iter().copied().eq((1..=ids.len()).rev()), "every entry, once");
    assert!(rows.iter().flatten().all(|cell| !cell.starts_with('=')) && file.contains("'=1+1@example.org"));
    [PASSWORD, "Typed-my", &api.token, "token="].into_iter().for_each(|secret| assert_lacks(&file, secret));
}
