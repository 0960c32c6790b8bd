//! Where admins see how Slurm stands, let the portal keep it in step, and link its users to their sign-ins.

use leptos::prelude::*;

use super::inbox::admin_heading;
use crate::data::{LinkRow, SlurmState};
use crate::ui::form::{PostForm, hidden, press};
use crate::ui::table::{Column, table};
use crate::ui::text::{counted, moment};
use crate::ui::{Tone, badge, button, card, group, heading, notice, quiet, two_lines};
use crate::{Form, Page};

const USERS: &str = "/admin/slurm/users";
const STEPS_SHOWN: usize = 2000;

fn health(state: &SlurmState) -> AnyView {
    let (tone, word) = match state.findings.first() {
        _ if state.silence.is_some() => (Tone::Bad, "Not answering"),
        _ if state.checked_at.is_none() => (Tone::Neutral, "Not read yet"),
        Some(finding) if finding.grave => (Tone::Bad, "Needs mending"),
        Some(_) => (Tone::Warning, "Works, with warnings"),
        None => (Tone::Good, "Working"),
    };
    let about = state.checked_at.map(|at| quiet(format!("{}. Last checked at {}.", state.cluster, moment(at))));
    let silence = state.silence.as_ref().map(|silence| notice(Tone::Bad, silence.cause.clone()));
    let findings = state
        .findings
        .iter()
        .map(|each| notice(if each.grave { Tone::Bad } else { Tone::Warning }, each.message.clone()));
    card("Cluster", Some(badge(tone, word)), about.into_iter().chain(silence).chain(findings))
}

fn plan(state: &SlurmState, form: &Form) -> AnyView {
    let (tone, word, about) = match (state.managing, state.failed) {
        (true, true) => (Tone::Bad, "Failed", "These changes have not taken effect in Slurm. The portal keeps trying."),
        (true, false) => (Tone::Good, "On", "Members, budgets, suspensions and exceptions bind over SSH too."),
        (false, _) if state.plan.is_empty() => (
            Tone::Neutral,
            "Off",
            "The portal changes nothing in Slurm, and has nothing to change. It takes charge of a project's account once that has an allocation.",
        ),
        (false, _) => (
            Tone::Neutral,
            "Off",
            "The portal changes nothing in Slurm, so its decisions do not bind over SSH. Turned on, it would begin with these changes.",
        ),
    };
    let more = state
        .plan
        .len()
        .checked_sub(STEPS_SHOWN + 1)
        .map(|more| format!("And {} more, which the API lists.", more + 1));
    let steps = state.plan.iter().take(STEPS_SHOWN).cloned().chain(more).map(|step| view! { <li>{step}</li> });
    let steps = (!state.plan.is_empty()).then(|| {
        view! {
            <ul class="files" id="plan">
                {steps.collect_view()}
            </ul>
        }
    });
    let switch = if state.managing { press("Turn off", "") } else { press("Turn on", "primary") };
    let fields =
        [hidden("managing", (!state.managing).to_string()), hidden("plan_version", state.plan_version.clone()), switch];
    let failure = state.failure.clone().map(|failure| notice(Tone::Bad, failure));
    let parts = [
        form.general_problems(),
        quiet(about),
        failure.into_any(),
        steps.into_any(),
        form.posting("/admin/slurm/manage", "buttons", fields),
    ];
    card("Keeping Slurm in step", Some(badge(tone, word)), parts)
}

pub fn page(state: SlurmState, form: Form) -> Page {
    let unlinked = match state.unlinked {
        0 => "Every user of Slurm whom the portal has seen is linked to a sign-in.".into(),
        count => format!(
            "{} of Slurm with no sign-in. Their jobs are counted, and become a person's own once linked.",
            counted(count, "user")
        ),
    };
    let users = card("Users", Some(button(USERS, "Link users…")), [quiet(unlinked)]);
    Page::of("Slurm", [admin_heading(None), health(&state), users, plan(&state, &form)])
}

/// Rows with a problem come first.
fn rows(mut rows: Vec<LinkRow>, done: &'static str) -> AnyView {
    rows.sort_by_key(|row| row.problem.is_none());
    let row = |row: LinkRow| {
        let outcome = match row.problem {
            Some(why) => two_lines(badge(Tone::Bad, "Left out"), view! { <span class="long">{why}</span> }),
            None => two_lines(
                badge(Tone::Good, done),
                format!("With {} and {}", counted(row.jobs, "job"), counted(row.projects, "project")),
            ),
        };
        vec![two_lines(row.unix_account, format!("Line {}", row.line)), two_lines(row.username, row.person), outcome]
    };
    table(&["Unix account", "Sign-in", "Outcome"].map(Column::Text), rows.into_iter().map(row))
}

fn sound(rows: &[LinkRow]) -> i64 {
    rows.iter().filter(|row| row.problem.is_none()).count() as i64
}

fn head() -> AnyView {
    let about = "A linked person runs jobs as that Unix account, reads its files, and takes over its history for good.";
    heading("Link users", Some(about.into()), Some(button("/admin/slurm", "Back to Slurm")))
}

pub fn links(form: Form, preview: Option<Vec<LinkRow>>) -> Page {
    let about = "One a line: a Unix account, and then a user name or an address, as in “jdoe jdoe@example.org”. A line \
        with one word is passed over. Any pair that is filled in is a guess from names that people chose themselves, so check who each one is.";
    let fields = [
        quiet(about),
        form.field("list", "Links").optional().textarea(10, "code"),
        form.field("file", "Or a file").optional().input("file", "off"),
        group("buttons", [press("Preview", if preview.is_none() { "primary" } else { "" })]),
    ];
    let preview = preview.map(|list| {
        let parts = [
            hidden("list", form.value("list")),
            hidden("action", "link"),
            press(format!("Link {}", counted(sound(&list), "user")), "primary"),
        ];
        let link = (sound(&list) > 0).then(|| {
            view! {
                <PostForm action=format!("{USERS}?link") multipart=true>
                    {parts}
                </PostForm>
            }
            .into_any()
        });
        card("Preview", link, [quiet("Nothing has changed yet."), rows(list, "To be linked")])
    });
    let list = view! {
        <PostForm action=USERS class="stack" multipart=true>
            {fields}
        </PostForm>
    };
    Page::of("Link users", [head(), form.general_problems(), preview.into_any(), card("List", None, [list.into_any()])])
}

pub fn linked(list: Vec<LinkRow>) -> Page {
    let summary = notice(Tone::Good, format!("{} linked.", counted(sound(&list), "user")));
    Page::of("Users linked", [head(), summary, card("Links", None, [rows(list, "Linked")])])
}
