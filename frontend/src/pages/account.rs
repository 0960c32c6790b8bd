//! A user's own profile, address and choice of mail.

use leptos::prelude::*;

use crate::data::{Account, MailChoices, Topic};
use crate::frame::{frame, is_admin};
use crate::ui::form::{post_button, press, submit};
use crate::ui::text::last_day;
use crate::ui::{Tone, badge, card, group, heading, link, quiet, tabs, text_facts};
use crate::{Form, Page};

/// What a job that gives no `--mail-type` is mailed about.
pub const JOB_MAIL: [(&str, &str); 4] =
    [("", "Never"), ("FAIL", "When it fails"), ("END", "When it ends"), ("BEGIN,END", "When it starts and ends")];

pub fn topics(admin: bool) -> impl Iterator<Item = (Topic, &'static str)> {
    let all = [
        (Topic::Jobs, "Jobs, as --mail-type asks"),
        (Topic::Decisions, "Decisions on my requests and projects"),
        (Topic::Allocations, "An allocation that I manage is 80% or fully used"),
        (Topic::Statements, "The monthly statement of a project that I lead"),
        (Topic::Expiry, "Something of mine is about to expire"),
        (Topic::Requests, "Each request that I am to decide"),
        (Topic::Digest, "The admins' daily digest"),
    ];
    all.into_iter().filter(move |(topic, _)| admin || *topic != Topic::Digest)
}

pub struct Own {
    pub account: Account,
    pub choices: MailChoices,
    pub mail_on: bool,
    /// They logged in a short while ago.
    pub recent: bool,
}

pub(super) fn account_heading() -> AnyView {
    let sections = [("", "Profile"), ("/security", "Security"), ("/keys", "Keys and tokens"), ("/storage", "Storage")];
    vec![
        heading("Account", None, None),
        tabs("Account pages", &sections.map(|(path, label)| (format!("/account{path}"), label))),
    ]
    .into_any()
}

/// Stands in place of what only a recent login may do.
pub(super) fn log_in_again(to: &str, path: &str) -> AnyView {
    view! { <p class="quiet">{format!("To {to}, ")}{link(format!("/login?next={path}"), "log in again")}"."</p> }
        .into_any()
}

pub(super) fn home(account: &Account) -> String {
    account
        .unix_account
        .as_ref()
        .map_or("Managed by the portal".into(), |name| format!("That of the Unix account {name}"))
}

fn profile(account: &Account, sent: &Form) -> AnyView {
    let initial = vec![
        ("name", account.name.clone()),
        ("affiliation", account.affiliation.clone()),
        ("timezone", frame().zone.to_string()),
    ];
    let (form, zones) = (
        sent.part("profile", initial),
        chrono_tz::TZ_VARIANTS.iter().map(|zone| (zone.name(), zone.name().replace('_', " "))),
    );
    let mut facts = vec![("User name", account.username.clone()), ("Home", home(account))];
    facts.extend(account.expires_at.map(|end| ("Last day", last_day(end))));
    let fields = [
        form.field("name", "Full name").input("text", "name"),
        form.field("affiliation", "Affiliation").optional().input("text", "organization"),
        form.field("timezone", "Show times in").select(zones),
        submit("Save"),
    ];
    card("Profile", None, [text_facts(facts), form.posting("/account/profile", "stack", fields)])
}

fn address(Own { account, choices, mail_on, recent }: &Own, sent: &Form) -> AnyView {
    let (form, unconfirmed) = (sent.part("address", Vec::new()), *mail_on && !account.email_confirmed);
    let pending = choices
        .pending_email
        .as_ref()
        .map(|email| quiet(format!("A link was sent to {email}. Follow it to confirm that address.")));
    let change = match recent {
        true => form.posting(
            "/account/email",
            "inline",
            [form.field("email", "New address").input("email", "email"), press("Change", "")],
        ),
        false => log_in_again("change it", "/account"),
    };
    let parts = [
        view! { <p>{account.email.clone()}</p> }.into_any(),
        pending.into_any(),
        unconfirmed
            .then(|| post_button("/account/email/again", Vec::new(), "Send a link to confirm it", ""))
            .into_any(),
        change,
    ];
    card("E-mail address", unconfirmed.then(|| badge(Tone::Warning, "Not confirmed")), parts)
}

fn mail(choices: &MailChoices, mail_on: bool) -> AnyView {
    let form = Form::of([("job_mail", choices.job_mail.clone())]);
    let boxes = topics(is_admin()).map(|(topic, label)| {
        let name = serde_json::to_value(topic).unwrap_or_default();
        form.field(name.as_str().unwrap_or_default(), label).default(!choices.muted.contains(&topic)).checkbox()
    });
    let fields = [
        group("checks tall", boxes),
        form.field("job_mail", "For a job without --mail-type, mail me").select(JOB_MAIL),
        submit("Save"),
    ];
    let about = if mail_on {
        "Changes to your account's security are always mailed."
    } else {
        "This portal sends no mail at present."
    };
    card("Mail", None, [quiet(about), form.posting("/account/mail", "stack", fields)])
}

pub fn page(own: Own, form: Form) -> Page {
    let right = group("stack", [address(&own, &form), mail(&own.choices, own.mail_on)]);
    Page::of(
        "Account",
        [account_heading(), form.general_problems(), group("halves", [profile(&own.account, &form), right])],
    )
}
