//! The mail that waits to be sent.

use leptos::prelude::*;

use super::inbox::{admin_heading, mail};
use crate::Page;
use crate::data::{MailHealth, Paged, QueuedMail};
use crate::ui::form::post_button;
use crate::ui::table::{Column, pager, table};
use crate::ui::text::{moment, when};
use crate::ui::{card, empty, two_lines};

pub fn page(mails: Paged<QueuedMail>, health: MailHealth) -> Page {
    let row = |mail: QueuedMail| {
        let tries = format!("{} so far, next at {}", mail.tries, moment(mail.next_try_at));
        vec![
            two_lines(mail.recipient, mail.subject),
            when(mail.created_at),
            two_lines(tries, view! { <span class="long">{mail.last_error}</span> }),
            post_button(format!("/admin/mail/{}/discard", mail.id), Vec::new(), "Discard", "danger"),
        ]
    };
    let retry = (!mails.items.is_empty()).then(|| post_button("/admin/mail/retry", Vec::new(), "Try all now", ""));
    let list = match mails.items.len() {
        0 => empty("No mail waits. What the mail server does not take stays here until it does.", None),
        _ => table(
            &[Column::Text("Mail"), Column::Text("Written"), Column::Text("Tries"), Column::Actions],
            mails.items.into_iter().map(row),
        ),
    };
    Page::of("Mail", [admin_heading(None), mail(health), card("Outbox", retry, [list, pager(mails.next).into_any()])])
}
