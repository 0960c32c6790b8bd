//! A project's members, those who are invited, and those who ask to join.

use leptos::prelude::*;

use super::project::project_heading;
use crate::data::{Invitation, Member, Paged, Project, Request, Role};
use crate::frame::{is_admin, username};
use crate::ui::allocation::hours;
use crate::ui::form::{hidden, post_button, press};
use crate::ui::requests::{approve_button, reject_form, request_link};
use crate::ui::table::{Column, pager, table};
use crate::ui::text::{date, when};
use crate::ui::{button, card, empty, folded, group, quiet, secret, two_lines, wish_fields};
use crate::{Form, Page};

pub struct People {
    pub members: Paged<Member>,
    pub invitations: Vec<Invitation>,
    pub applicants: Vec<Request>,
    /// With mail off: addresses that were just invited, each with its link.
    pub links: Vec<(String, String)>,
}

pub(super) fn role_name(role: Role) -> String {
    role.name()[..1].to_uppercase() + &role.name()[1..]
}

fn changing(project: &str, member: &Member, own_role: Role) -> AnyView {
    let (who, own) = (("username", member.username.clone()), member.username == username());
    let label = if own { "Leave, and cancel my jobs" } else { "Remove, and cancel their jobs" };
    let remove = post_button(format!("/projects/{project}/members/remove"), vec![who.clone()], label, "danger");
    let role = (own_role == Role::Lead).then(|| {
        let form = Form::default().part(&format!("of-{}", member.username), vec![("role", member.role.name().into())]);
        form.posting(
            format!("/projects/{project}/members"),
            "inline",
            [hidden(who.0, who.1), wish_fields::role(&form, own_role), press("Save", "")],
        )
    });
    let summary = if role.is_some() {
        "Change…"
    } else if own {
        "Leave…"
    } else {
        "Remove…"
    };
    (own || own_role.governs(member.role))
        .then(|| folded(summary, false, group("stack", role.into_iter().chain([remove]))))
        .into_any()
}

fn members(project: &Project, members: Paged<Member>, own_role: Role) -> AnyView {
    let row = |member: Member| {
        let (change, taken) = (changing(&project.name, &member, own_role), member.taken.map_or("–".into_any(), hours));
        vec![two_lines(member.name, member.username), role_name(member.role).into_any(), taken, change]
    };
    let columns = [Column::Text("Name"), Column::Text("Role"), Column::Number("Used and held"), Column::Actions];
    let list = match members.items.len() {
        0 => empty("No members yet. Invite some, or choose this project when you approve an account.", None),
        _ => table(&columns, members.items.into_iter().map(row)),
    };
    let import = is_admin().then(|| button(format!("/projects/{}/class-list", project.name), "Import a class list…"));
    card("Members", import, [list, pager(members.next).into_any()])
}

fn applicants(requests: &[Request]) -> AnyView {
    let row = |request: &Request| {
        view! {
            <li>
                <div>
                    <h3>{request_link(request)}</h3>
                    <p class="minor">{format!("{} · ", request.user_name)}{when(request.created_at)}</p>
                    <p class="purpose">{request.reason.clone()}</p>
                </div>
                <div class="stack">{approve_button(request)}{reject_form(request, &Form::default(), false)}</div>
            </li>
        }
    };
    card(
        "Asking to join",
        None,
        [view! { <ul class="requests">{requests.iter().map(row).collect_view()}</ul> }.into_any()],
    )
}

fn inviting(project: &str, invitations: Vec<Invitation>, own_role: Role, sent: &Form) -> AnyView {
    let row = |each: Invitation| {
        let action = format!("/projects/{project}/invitations/withdraw");
        let withdraw = own_role
            .governs(each.role)
            .then(|| post_button(action, vec![("invitation", each.id.to_string())], "Withdraw", ""));
        vec![
            two_lines(each.email, format!("{} · until {}", role_name(each.role), date(each.expires_at))),
            withdraw.into_any(),
        ]
    };
    let list = (!invitations.is_empty()).then(|| {
        group("compact", [table(&[Column::Text("Invited"), Column::Actions], invitations.into_iter().map(row))])
    });
    let form = sent.part("invite", Vec::new());
    let fields = [
        form.field("emails", "E-mail addresses").text(),
        wish_fields::role(&form, own_role),
        press("Invite", "primary"),
    ];
    let about =
        quiet("Members run jobs. Managers also look after the members. Leads also name managers, and ask for hours.");
    card(
        "Invite",
        None,
        [about, form.posting(format!("/projects/{project}/invitations"), "inline", fields), list.into_any()],
    )
}

fn adding(project: &str, sent: &Form) -> AnyView {
    let form = sent.part("add", Vec::new());
    let fields = [form.field("username", "User name").text(), wish_fields::role(&form, Role::Lead), press("Add", "")];
    card(
        "Add a user",
        None,
        [
            quiet("As an admin, you need not ask them."),
            form.posting(format!("/projects/{project}/members"), "inline", fields),
        ],
    )
}

pub fn page(project: Project, people: People, form: Form) -> Page {
    let (name, own_role) = (&project.name, if is_admin() { Role::Lead } else { project.role.unwrap_or_default() });
    let links = people.links.into_iter().map(|(email, link)| {
        secret(format!("Mail is off, so pass this link on to {email}. It is not shown again."), link)
    });
    let forms = [
        (own_role != Role::Member).then(|| inviting(name, people.invitations, own_role, &form)),
        is_admin().then(|| adding(name, &form)),
    ];
    let parts = [
        project_heading(&project),
        form.general_problems(),
        links.collect_view().into_any(),
        (!people.applicants.is_empty()).then(|| applicants(&people.applicants)).into_any(),
        (own_role != Role::Member)
            .then(|| group(if is_admin() { "halves" } else { "stack" }, forms.into_iter().flatten()))
            .into_any(),
        members(&project, people.members, own_role),
    ];
    Page::of(format!("Members of {name}"), parts)
}
