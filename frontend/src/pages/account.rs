//! A user's own account: profile, time zone and API tokens.

use leptos::prelude::*;

use super::users::profile;
use crate::data::{Account, ApiToken};
use crate::frame::frame;
use crate::ui::form::PostForm;
use crate::ui::table::{Column, table};
use crate::ui::text::when;
use crate::ui::{Card, heading, secret};
use crate::{Form, Page};

pub fn page(account: Account, tokens: Vec<ApiToken>, new_token: Option<String>, form: Form) -> Page {
    let zones = chrono_tz::TZ_VARIANTS.iter().map(|zone| (zone.name(), zone.name().replace('_', " ")));
    let zone = form.field("timezone", "Show times in").default(frame().zone).select(zones);
    let rows = tokens.iter().map(|token| {
        let action = format!("/account/tokens/{}/revoke", token.id);
        let revoke = view! {
            <PostForm action=action>
                <button>"Revoke"</button>
            </PostForm>
        };
        vec![token.label.clone().into_any(), when(token.created_at), revoke.into_any()]
    });
    let list =
        (!tokens.is_empty()).then(|| table(&[Column::Text("Name"), Column::Text("Made"), Column::Actions], rows));
    let change = view! {
        <a class="button" href="/account/password">
            "Change password"
        </a>
    }
    .into_any();
    let body = view! {
        {heading("Account", None, Some(change))}
        {new_token.map(|token| secret("Copy your new token now. It is not shown again.".into(), token))}
        <div class="halves">
            <Card title="Profile">
                {profile(&account)} <PostForm action="/account/timezone" class="inline">
                    {zone}
                    <button>"Save"</button>
                </PostForm>
            </Card>
            <Card title="API tokens">
                <p class="quiet">
                    "A script with a token acts as you. It sends "<code>"Authorization: Bearer TOKEN"</code>" to "
                    <code>"/api/v1"</code>"."
                </p>
                {list}
                <PostForm action="/account/tokens" class="inline">
                    {form.field("label", "Name of a new token").text()}
                    <button>"Make token"</button>
                </PostForm>
            </Card>
        </div>
    };
    Page::new("Account", body)
}
