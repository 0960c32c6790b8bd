//! One project: its allocation, its use and its members.

use leptos::prelude::*;

use super::projects::{ROLES, a_year_after, role_name};
use super::usage::{ranges, report};
use crate::data::{Allocation, Member, Paged, Project, Role, Usage};
use crate::frame::{frame, is_admin};
use crate::ui::allocation::{balance, hours};
use crate::ui::form::{PostForm, hidden};
use crate::ui::table::{Column, pager, query_with, table};
use crate::ui::text::{date, last_day};
use crate::ui::{Card, action, empty, heading, two_lines};
use crate::{Form, Page};

pub struct Overview {
    pub project: Project,
    /// Newest first.
    pub allocations: Vec<Allocation>,
    pub members: Paged<Member>,
    pub usage: Usage,
}

fn members(project: &str, members: Paged<Member>, form: &Form) -> AnyView {
    let row = |member: Member| {
        let mut cells = vec![two_lines(member.name, member.username.clone()), role_name(member.role).into_any()];
        let action = format!("/projects/{project}/members/remove");
        cells.extend(is_admin().then(|| {
            view! {
                <details>
                    <summary>"Remove…"</summary>
                    <PostForm action=action>
                        {hidden("username", member.username)}
                        <button class="danger">"Remove, and cancel their jobs"</button>
                    </PostForm>
                </details>
            }
            .into_any()
        }));
        cells
    };
    let columns = [Column::Text("Name"), Column::Text("Role"), Column::Actions];
    let list = match members.items.len() {
        0 => {
            empty("No members yet. Add someone who has an account, or choose this project when you approve one.", None)
        }
        _ => table(&columns[..2 + usize::from(is_admin())], members.items.into_iter().map(row)),
    };
    let fields =
        [form.field("username", "Add a user, or change a role").text(), form.field("role", "Role").select(ROLES)];
    let action = format!("/projects/{project}/members");
    let add = is_admin().then(|| {
        view! {
            <PostForm action=action class="inline">
                {fields}
                <button>"Add"</button>
            </PostForm>
        }
    });
    view! {
        <Card title="Members">
            <div class="compact">{list}</div>
            {pager(members.next)}
            {add}
        </Card>
    }
    .into_any()
}

fn allocations(project: &Project, allocations: &[Allocation], form: &Form) -> AnyView {
    let rows = allocations.iter().map(|each| {
        vec![
            format!("{} to {}", date(each.starts_at), last_day(each.ends_at)).into_any(),
            hours(each.granted),
            hours(each.used),
        ]
    });
    let list = table(&[Column::Text("Period"), Column::Number("Granted"), Column::Number("Used")], rows);
    let (name, now) = (&project.name, frame().now);
    let top_up = project.allocation.as_ref().map(|current| {
        let seen = hidden("granted", current.granted.0.to_string());
        let (action, field) =
            (format!("/projects/{name}/top-up"), form.field("extra", "Add GPU-hours to the current one").text());
        view! {
            <PostForm action=action class="inline">
                {seen}
                {field}
                <button>"Add hours"</button>
            </PostForm>
        }
    });
    let start = allocations.first().map_or(now, |last| last.ends_at.max(now));
    let fields = [
        form.field("hours", if start > now { "Renew with GPU-hours" } else { "Grant GPU-hours" }).text(),
        form.field("until", "Valid until")
            .default(a_year_after(start - chrono::Duration::seconds(1)))
            .input("date", "off"),
    ];
    let action = format!("/projects/{name}/allocations");
    let forms = is_admin().then(|| {
        view! {
            {top_up}
            <PostForm action=action class="inline">
                {fields}
                <button>"Grant"</button>
            </PostForm>
        }
    });
    view! {
        <Card title="Allocations">
            <div class="compact">{list}</div>
            {forms}
        </Card>
    }
    .into_any()
}

pub fn page(Overview { project, allocations: all, members: people, usage }: Overview, form: Form) -> Page {
    let name = project.name.clone();
    let submit = project.role.map(|_| action(format!("/jobs/new?project={name}"), "New job"));
    let whose = if is_admin() || project.role == Some(Role::Lead) { "Use by member" } else { "Your use" };
    let file = format!("/usage.csv{}&by=user", query_with("project", Some(&name)));
    let (balance, members, allocations) =
        (balance(&project), members(&name, people, &form), allocations(&project, &all, &form));
    let body = view! {
        {heading(name.clone(), Some(project.title), submit)}
        {form.general_problems()}
        <Card title="GPU-hours">{balance}</Card>
        <Card title=whose aside=Some(ranges())>
            {report(&usage, file)}
        </Card>
        <div class="halves">{members}{allocations}</div>
    };
    Page::new(name, body)
}
