//! A user's ways to log in, their second step, and where they are logged in.

use leptos::prelude::*;

use super::account::{account_heading, log_in_again};
use super::keys::removable;
use crate::data::{Account, Identity, Login, Providers};
use crate::ui::form::{hidden, post_button, press, submit};
use crate::ui::text::{counted, moment};
use crate::ui::{Tone, action, badge, button, card, folded, group, quiet, two_lines};
use crate::{Form, Page};

const HERE: &str = "/account/security";

pub struct Security {
    pub account: Account,
    pub codes_left: i64,
    pub logins: Vec<Login>,
    pub identities: Vec<Identity>,
    pub providers: Providers,
    /// They logged in a short while ago.
    pub recent: bool,
}

pub struct TotpOffer {
    pub url: String,
    /// For typing into an app.
    pub key: String,
    /// For the form to carry.
    pub secret: String,
}

fn ways_in(own: &Security) -> AnyView {
    let password = own.account.has_password.then(|| vec!["Password".into_any(), button("/account/password", "Change")]);
    let outside = own.identities.iter().map(|identity| {
        let remove = own
            .recent
            .then(|| post_button(format!("/account/identities/{}/remove", identity.id), Vec::new(), "Remove", ""));
        vec![two_lines(identity.label.clone(), format!("Added {}", moment(identity.created_at))), remove.into_any()]
    });
    let oidc = own.providers.oidc.as_ref().map(|label| {
        group(
            "buttons",
            [view! {
                <a class="button" href=format!("/login/oidc?next={HERE}")>
                    {format!("Add {label}")}
                </a>
            }
            .into_any()],
        )
    });
    let ldap = own.providers.ldap.as_ref().map(|label| {
        let form = Form::default();
        let fields = [
            form.field("username", "User name there").text(),
            form.field("password", "Password there").input("password", "off"),
        ];
        let parts = fields.into_iter().chain([hidden("with", "ldap"), hidden("next", HERE), press("Add", "")]);
        folded(format!("Add {label}…"), false, form.posting("/login", "inline", parts))
    });
    let adding = match [oidc, ldap].into_iter().flatten().collect::<Vec<_>>() {
        ways if own.recent || ways.is_empty() => ways,
        _ => vec![log_in_again("add or remove one", HERE)],
    };
    card(
        "Ways to log in",
        None,
        [removable("Way", password.into_iter().chain(outside).collect())].into_iter().chain(adding),
    )
}

fn second_step(own: &Security) -> AnyView {
    let (state, about, buttons) = match own.account.has_totp {
        true => (
            badge(Tone::Good, "On"),
            format!(
                "Each login also takes a code from your app. You have {} left.",
                counted(own.codes_left, "recovery code")
            ),
            vec![
                post_button("/account/totp/codes", Vec::new(), "Make new recovery codes", ""),
                post_button("/account/totp/off", Vec::new(), "Turn off", "danger"),
            ],
        ),
        false => (
            badge(Tone::Neutral, "Off"),
            "With it, a stolen password is not enough: each login also takes a code from an app on your phone.".into(),
            vec![action("/account/totp", "Set it up")],
        ),
    };
    card(
        "Two-step login",
        Some(state),
        [quiet(about), if own.recent { group("buttons", buttons) } else { log_in_again("change this", HERE) }],
    )
}

fn logins(logins: &[Login]) -> AnyView {
    let row = |login: &Login| {
        let end = match login.current {
            true => badge(Tone::Active, "This one"),
            false => post_button("/account/logins/end", vec![("login", login.key.clone())], "Log out", ""),
        };
        vec![two_lines(login.browser.clone(), format!("{} · since {}", login.client, moment(login.created_at))), end]
    };
    let others = (logins.len() > 2).then(|| post_button("/account/logins/end", Vec::new(), "Log out all others", ""));
    card("Logins", others, [removable("Browser", logins.iter().map(row).collect())])
}

pub fn page(own: Security) -> Page {
    Page::of(
        "Security",
        [account_heading(), group("halves", [group("stack", [ways_in(&own), second_step(&own)]), logins(&own.logins)])],
    )
}

fn qr_code(text: &str) -> Option<AnyView> {
    const MARGIN: usize = 4;
    let code = qrcode::QrCode::new(text).ok()?;
    let (width, colours) = (code.width(), code.to_colors());
    let dark = colours.iter().enumerate().filter(|(_, colour)| **colour == qrcode::Color::Dark);
    let path: String =
        dark.map(|(at, _)| format!("M{} {}h1v1h-1z", MARGIN + at % width, MARGIN + at / width)).collect();
    let size = width + 2 * MARGIN;
    Some(
        view! {
            <svg class="qr" viewBox=format!("0 0 {size} {size}") role="img" aria-label="QR code">
                <path d=path />
            </svg>
        }
        .into_any(),
    )
}

pub fn set_up(offer: TotpOffer, form: Form) -> Page {
    let fields = [
        hidden("secret", offer.secret),
        form.field("code", "The code that the app then shows").input("text", "one-time-code"),
        submit("Turn it on"),
    ];
    let parts = [
        form.general_problems(),
        quiet("Scan this with an authenticator app, or type the key into it."),
        qr_code(&offer.url).into_any(),
        view! { <code class="secret key">{offer.key}</code> }.into_any(),
        form.posting("/account/totp", "stack", fields),
    ];
    Page::panel("Set up two-step login", parts)
}

pub fn recovery_codes(codes: Vec<String>) -> Page {
    let parts = [
        quiet(
            "Two-step login is on. If you lose your phone, each of these logs you in once. Print them or store them safely: they are not shown again.",
        ),
        view! { <pre class="script codes">{codes.join("\n")}</pre> }.into_any(),
        group("buttons", [action(HERE, "I have stored them")]),
    ];
    Page::panel("Your recovery codes", parts)
}
