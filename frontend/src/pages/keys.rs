//! A user's API tokens and SSH keys.

use leptos::prelude::*;

use super::account::{account_heading, log_in_again};
use crate::data::{ApiToken, Scope, SshKey};
use crate::frame::{frame, is_admin};
use crate::ui::form::{post_button, submit};
use crate::ui::table::{Column, table};
use crate::ui::text::moment;
use crate::ui::{card, group, link, quiet, secret, two_lines};
use crate::{Form, Page};

pub struct Keys {
    pub tokens: Vec<ApiToken>,
    pub ssh_keys: Vec<SshKey>,
    pub unix_account: Option<String>,
    pub recent: bool,
    pub new_token: Option<String>,
}

/// Things that each have a button, or nothing if there are none.
pub(super) fn removable(heading: &'static str, rows: Vec<Vec<AnyView>>) -> AnyView {
    (!rows.is_empty())
        .then(|| group("compact headless", [table(&[Column::Text(heading), Column::Actions], rows)]))
        .into_any()
}

fn tokens(tokens: Vec<ApiToken>, form: &Form) -> AnyView {
    let row = |token: ApiToken| {
        let revoke = post_button(format!("/account/tokens/{}/revoke", token.id), Vec::new(), "Revoke", "");
        let scopes = Vec::from_iter(token.scopes.iter().map(|scope| scope.name())).join(", ");
        let end = if token.expires_at > frame().now { "until" } else { "expired" };
        vec![two_lines(token.label, format!("{scopes}; {end} {}", moment(token.expires_at))), revoke]
    };
    let about = view! {
        <p class="quiet">
            "A token acts as you: in "<code>"gpuport login"</code>", and in a script that calls "
            {link("/api", "the API")}"."
        </p>
    };
    let mut form = form.clone();
    if form.get("scopes").is_none() {
        form.set("scopes", Scope::USUAL);
    }
    let scopes = Scope::ALL.into_iter().filter(|scope| *scope != Scope::Admin || is_admin());
    let fields = [
        form.field("label", "Name of a new token").text(),
        form.field("scopes", "It may")
            .several(scopes.map(|scope| (scope.name().into(), format!("{}: {}", scope.name(), scope.meaning())))),
        form.field("days", "It lasts").default(90).select([
            ("1", "A day"),
            ("30", "30 days"),
            ("90", "90 days"),
            ("366", "A year"),
        ]),
        submit("Make token"),
    ];
    let make = form.posting("/account/tokens", "stack", fields);
    card("API tokens", None, [about.into_any(), removable("Token", tokens.into_iter().map(row).collect()), make])
}

fn ssh_keys(keys: Vec<SshKey>, unix_account: Option<String>, recent: bool, form: &Form) -> AnyView {
    let row = |key: SshKey| {
        let remove = post_button(format!("/account/keys/{}/remove", key.id), Vec::new(), "Remove", "");
        vec![two_lines(key.label, view! { <span class="long">{key.fingerprint}</span> }), remove]
    };
    let about = match unix_account {
        Some(name) => format!("Where the site has set this up, these keys log in as the Unix account {name}."),
        None => "These keys take effect once an admin has linked you to a Unix account.".into(),
    };
    let field = form
        .field("key", "Public key")
        .hint("The content of a file such as ~/.ssh/id_ed25519.pub.")
        .textarea(3, "code");
    let add = if recent {
        form.posting("/account/keys", "stack", [field, submit("Add key")])
    } else {
        log_in_again("add one", "/account/keys")
    };
    card("SSH keys", None, [quiet(about), removable("Key", keys.into_iter().map(row).collect()), add])
}

pub fn page(own: Keys, form: Form) -> Page {
    let new = own.new_token.map(|token| secret("Copy your new token now. It is not shown again.".into(), token));
    let cards = [tokens(own.tokens, &form), ssh_keys(own.ssh_keys, own.unix_account, own.recent, &form)];
    Page::of("Keys and tokens", [account_heading(), new.into_any(), group("halves", cards)])
}
