//! Importing a class.

use crate::support::{PASSWORD, Portal, Setup, Smtp, assert_has, day, until};

const PAGE: &str = "/projects/starter/class-list";
const LIST: &str = "Parallel programming, spring;;;;\r\n\r\nLast name;First name;E-Mail;Login;Role\r\n\
    Öne;Test;one@example.org;;Student\r\n\
    Two;Test;two@example.org;T.Two;MANAGER\r\n;;;;\r\n\
    Known;Test;KNOWN@example.org;ignored;\r\n\
    Twin;Test;One@example.org;;\r\n\
    Namesake;Test;admin@elsewhere.test;;\r\n\
    Thief;Test;thief@example.org;admin;\r\n\
    Slip;Test;slip.example.org;;\r\n\
    Boss;Test;boss@example.org;;owner\r\n\
    Admin;Test;admin@example.org;;\r\n";

#[tokio::test]
async fn a_preview_shows_each_rows_fate_and_importing_twice_changes_nothing() {
    let smtp = Smtp::start().await;
    let (portal, admin) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    portal.member(&admin, "known", "-").await;
    let (form, last_day) = (admin.get(PAGE).await, day(90));
    let upload = async |bytes| {
        admin.fill(&form, "/class-list", &[("expires", &last_day)], Some(("file", "class.csv", bytes))).await
    };
    let preview = upload(format!("\u{feff}{LIST}").into_bytes()).await.ok();
    let expected = [
        "8 one2 Member Error This address is on line 4 too.",
        "10 admin Member Error The user name admin belongs to someone with another address.",
        "11 slip.example.org Member Error Address: This is not an e-mail address.",
        "12 boss Member Error Role: “owner” is not a role.",
        "Test Öne one@example.org 4 one Member New account",
        "5 t.two Manager New account",
        "7 known Member Joins",
        "9 admin2 Member New account",
        "13 admin Member Member already",
    ];
    assert_eq!(preview.all("tbody tr").len(), expected.len());
    preview.all("tbody tr").iter().zip(expected).for_each(|(row, part)| assert_has(row, part));
    let utf16 = format!("\u{feff}{}", LIST.replace(';', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(upload(utf16).await.all("tbody tr"), preview.all("tbody tr"));
    assert_has(&upload(b"name,email\n\xd6ne,a@example.org".into()).await.text(), "save it as “CSV UTF-8”");
    assert_eq!(admin.get("/admin/users/one").await.status, 404);

    assert_has(
        &admin.fill(&preview, "?import", &[], None).await.text(),
        "3 new accounts, 1 existing account added, 1 in the",
    );
    assert_has(
        &admin.fill(&preview, "?import", &[], None).await.text(),
        "0 new accounts, 0 existing accounts added, 5 in the",
    );
    let (student, link) =
        (portal.visitor(), smtp.mail("two@example.org", "An account was made").await.link(&portal.url));
    assert_eq!(student.log_in("t.two", "").await.status, 422);
    student.submit(&link, "/reset/new", &[("password", PASSWORD)]).await.ok();
    assert_eq!(portal.api("t.two").get("/projects/starter").await["role"], "manager");
    let last_days = [admin.get("/admin/users/t.two").await, admin.get("/admin/users/known").await]
        .map(|page| page.value("/terms", "expires"));
    assert_eq!(last_days, [last_day.clone(), String::new()]);
    smtp.mail("two@example.org", "API token was made").await;

    portal.visitor().submit("/reset", "/reset", &[("email", "one@example.org")]).await.ok();
    until("a new link comes", async || (smtp.count("one@example.org", "An account was made") == 2).then_some(())).await;
    portal.sql("UPDATE users SET expires_at = 1 WHERE username = 't.two'").await;
    until("it expires", async || (student.get("/jobs").await.path == "/login").then_some(())).await;
    assert_has(&admin.fill(&preview, "?import", &[], None).await.text(), "It will last until the class's last day");
    student.log_in("t.two", PASSWORD).await.ok();
}
