//! Where admins see the portal's health, make an announcement, and end the pauses of a restore.

use leptos::prelude::*;

use super::inbox::admin_heading;
use crate::data::{Checkup, Health};
use crate::frame::frame;
use crate::ui::form::{post_button, submit};
use crate::ui::table::{Column, table};
use crate::ui::{Tone, badge, button, card, group, quiet};
use crate::{Form, Page};

fn pauses() -> AnyView {
    let status = &frame().status;
    let pause = |what: &str, title, about, (check, look): (&'static str, &'static str), label| {
        let resume = post_button("/admin/portal/resume", vec![("what", what.into())], label, "primary");
        card(title, None, [quiet(about), group("buttons", [resume, button(check, look)])])
    };
    let jobs = ("Jobs that waited at the backup may have run since. Cancel those first.", ("/queue", "See the queue"));
    let mail = (
        "Mail that waited at the backup may have been sent since. Discard that first.",
        ("/admin/mail", "See the mail"),
    );
    let cards = [
        status.jobs_paused.then(|| pause("jobs", "Jobs are paused", jobs.0, jobs.1, "Resume jobs")),
        status.mail_paused.then(|| pause("mail", "Mail is paused", mail.0, mail.1, "Resume mail")),
    ];
    (status.jobs_paused || status.mail_paused).then(|| group("halves", cards.into_iter().flatten())).into_any()
}

fn health(checkups: Vec<Checkup>) -> AnyView {
    let row = |Checkup { part, health, message }| {
        let state = match health {
            Health::Fine => badge(Tone::Good, "Fine"),
            Health::Warning => badge(Tone::Warning, "Warning"),
            Health::Problem => badge(Tone::Bad, "Problem"),
        };
        vec![part.into_any(), state, message.into_any()]
    };
    card("Health", None, [table(&["Part", "State", "Finding"].map(Column::Text), checkups.into_iter().map(row))])
}

pub fn page(checkups: Vec<Checkup>, form: Form) -> Page {
    let (banner, test) = (
        form.part("banner", vec![("announcement", frame().status.announcement.clone())]),
        form.part("test", Vec::new()),
    );
    let text = banner
        .field("announcement", "Text")
        .optional()
        .hint("It stands on every page, the login too. Left empty, there is none.");
    let forms = [
        card(
            "Announcement",
            None,
            [banner.posting("/admin/portal/announcement", "stack", [text.textarea(3, ""), submit("Save")])],
        ),
        card(
            "Test the mail",
            None,
            [test.posting(
                "/admin/portal/test-mail",
                "stack",
                [test.field("email", "To").input("email", "email"), submit("Send")],
            )],
        ),
    ];
    Page::of(
        "Portal",
        [
            admin_heading(None),
            pauses(),
            form.problems_and_those_of(&["what"]),
            health(checkups),
            group("halves", forms),
        ],
    )
}
