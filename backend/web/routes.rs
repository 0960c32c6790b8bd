//! Every address. Routes can be added only through `Table`, which lists them for the test that walks them all.

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::handler::Handler;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{MethodFilter, on};
use tower_http::compression::predicate::{DefaultPredicate, NotForContentType, Predicate};
use tower_http::compression::{CompressionLayer, CompressionLevel};
use tower_sessions::SessionManagerLayer;
use tower_sessions::cookie::SameSite;

use super::{MAX_JOB_BYTES, assets, failure, guards, visit};
use crate::accounts::class_list::pages as class_list;
use crate::accounts::outside::pages as outside;
use crate::accounts::{
    admin_pages as admin, entry_pages as entry, own_pages as own, security_pages as security, sessions,
};
use crate::app::App;
use crate::audit::handlers as audit;
use crate::error::{Error, Result};
use crate::exceptions::nftables;
use crate::files::{handlers as files, storage};
use crate::jobs::{api, form, pages as jobs};
use crate::machine::handlers as machine;
use crate::mail::pages as outbox;
use crate::projects::{handlers as projects, member_pages as members};
use crate::requests::{api as requests_api, inbox, pages as requests};
use crate::slurm::handlers as slurm;
use crate::usage::handlers as usage;

#[derive(Default)]
struct Table {
    router: Router<App>,
    list: Vec<(&'static str, &'static str)>,
}

impl Table {
    fn get<T: 'static>(self, path: &'static str, handler: impl Handler<T, App>) -> Self {
        self.add(("GET", MethodFilter::GET), path, handler)
    }

    fn post<T: 'static>(self, path: &'static str, handler: impl Handler<T, App>) -> Self {
        self.add(("POST", MethodFilter::POST), path, handler)
    }

    fn add<T: 'static>(
        mut self,
        method: (&'static str, MethodFilter),
        path: &'static str,
        handler: impl Handler<T, App>,
    ) -> Self {
        self.list.push((method.0, path));
        Self { router: self.router.route(path, on(method.1, handler)), list: self.list }
    }
}

fn pages() -> Table {
    Table::default()
        .get("/", jobs::home)
        .get("/setup", entry::setup_form)
        .post("/setup", entry::set_up)
        .get("/register", entry::register_form)
        .post("/register", entry::register)
        .get("/register/sent", entry::registered)
        .get("/confirm", entry::confirm_form)
        .post("/confirm", entry::confirm)
        .post("/confirm/again", entry::send_again)
        .get("/confirm/done", entry::confirmed)
        .get("/login", entry::login_form)
        .post("/login", entry::log_in)
        .post("/login/code", entry::second_step)
        .get("/login/oidc", outside::set_out)
        .get("/login/oidc/back", outside::come_back)
        .get("/login/new", outside::stranger)
        .post("/login/new", outside::register)
        .get("/invitation", members::invitation)
        .post("/invitation", members::answer_invitation)
        .post("/logout", entry::log_out)
        .get("/reset", entry::reset_form)
        .post("/reset", entry::ask_reset)
        .get("/reset/sent", entry::reset_asked)
        .get("/reset/new", entry::choose_form)
        .post("/reset/new", entry::choose)
        .post("/password/check", entry::judge_password)
        .get("/account", own::account)
        .post("/account/profile", own::set_profile)
        .post("/account/email", own::change_email)
        .post("/account/email/again", own::confirm_again)
        .post("/account/mail", own::choose_mail)
        .get("/account/security", security::page)
        .get("/account/password", security::password_form)
        .post("/account/password", security::change_password)
        .get("/account/totp", security::totp_form)
        .post("/account/totp", security::turn_on_totp)
        .post("/account/totp/codes", security::renew_codes)
        .post("/account/totp/off", security::turn_off_totp)
        .post("/account/logins/end", security::end_logins)
        .post("/account/identities", outside::attach)
        .post("/account/identities/{identity}/remove", security::detach)
        .get("/account/keys", own::keys)
        .post("/account/keys", own::add_key)
        .post("/account/keys/{key}/remove", own::remove_key)
        .post("/account/tokens", own::create_token)
        .post("/account/tokens/{token}/revoke", own::revoke_token)
        .get("/account/storage", storage::page)
        .post("/account/storage/delete-image", storage::delete_image)
        .get("/jobs", jobs::list)
        .get("/jobs.csv", jobs::file)
        .get("/jobs.json", jobs::file)
        .get("/jobs.xlsx", jobs::file)
        .get("/jobs/new", form::show)
        .post("/jobs/new", form::submit)
        .post("/jobs/check", form::check)
        .get("/jobs/saved", form::saved_list)
        .post("/jobs/saved/{saved}/delete", form::delete_saved)
        .get("/jobs/{job}", jobs::one)
        .get("/jobs/{job}/output", files::download_log)
        .post("/jobs/{job}/{order}", jobs::order)
        .post("/jobs/{job}/refund", projects::refund)
        .get("/jobs/{job}/files/{*path}", files::download)
        .get("/queue", jobs::queue)
        .get("/cluster", jobs::cluster)
        .get("/cluster/timeline", jobs::timeline)
        .get("/cluster/nodes/{node}", jobs::node)
        .get("/cluster/gpus/{card}", machine::card)
        .get("/live/home", jobs::live_home)
        .get("/live/jobs", jobs::live_list)
        .get("/live/jobs/{job}", jobs::live_one)
        .get("/live/jobs/{job}/log", files::live_log)
        .get("/live/queue", jobs::live_queue)
        .get("/live/cluster", jobs::live_cluster)
        .get("/live/cluster/timeline", jobs::live_timeline)
        .get("/live/cluster/nodes/{node}", jobs::live_node)
        .get("/projects", projects::list)
        .get("/projects/{project}", projects::one)
        .get("/projects/{project}/statement", usage::statement)
        .get("/projects/{project}/members", members::page)
        .post("/projects/{project}/members", members::set)
        .post("/projects/{project}/members/remove", members::remove)
        .post("/projects/{project}/invitations", members::invite)
        .post("/projects/{project}/invitations/withdraw", members::withdraw)
        .get("/projects/{project}/class-list", class_list::form)
        .post("/projects/{project}/class-list", class_list::take)
        .get("/projects/{project}/allocations", projects::allocations)
        .post("/projects/{project}/allocations", projects::grant)
        .post("/projects/{project}/allocations/change", projects::amend)
        .post("/projects/{project}/top-up", projects::top_up)
        .get("/requests", requests::list)
        .get("/requests/new/{kind}", requests::form)
        .post("/requests/new/{kind}", requests::ask)
        .get("/requests/{request}", requests::one)
        .post("/requests/{request}/approve", requests::approve)
        .post("/requests/{request}/reject", requests::reject)
        .post("/requests/{request}/end", requests::end)
        .get("/usage", usage::page)
        .get("/usage.csv", usage::file)
        .get("/usage.json", usage::file)
        .get("/usage.xlsx", usage::file)
        .get("/admin", inbox::page)
        .post("/admin/decide", inbox::decide_many)
        .get("/admin/exceptions", inbox::exceptions)
        .get("/admin/network.nft", nftables::download)
        .get("/admin/machine", machine::page)
        .post("/admin/machine/internet", machine::internet)
        .post("/admin/machine/outages", machine::add_outage)
        .post("/admin/machine/outages/{outage}/end", machine::end_outage)
        .get("/admin/slurm", slurm::page)
        .post("/admin/slurm/manage", slurm::manage)
        .get("/admin/slurm/users", slurm::links_form)
        .post("/admin/slurm/users", slurm::links)
        .get("/admin/mail", outbox::page)
        .post("/admin/mail/retry", outbox::retry)
        .post("/admin/mail/{mail}/discard", outbox::discard)
        .get("/admin/audit", audit::page)
        .get("/admin/audit.csv", audit::file)
        .get("/admin/users", admin::list)
        .get("/admin/users/{username}", admin::one)
        .post("/admin/users/{username}/reset-link", admin::reset_link)
        .post("/admin/users/{username}/link", admin::link)
        .post("/admin/users/{username}/status", admin::set_status)
        .post("/admin/users/{username}/terms", admin::set_terms)
        .post("/admin/users/{username}/email", admin::change_email)
        .post("/admin/users/{username}/totp-off", admin::turn_off_totp)
        .get("/admin/new-user", admin::new_form)
        .post("/admin/new-user", admin::create)
        .get("/admin/projects/new", projects::new_form)
        .post("/admin/projects/new", projects::create)
}

/// Whatever takes no cookie.
fn calls() -> Table {
    Table::default()
        .get("/healthz", health)
        .get("/static/{version}/{name}", assets::serve)
        .get("/metrics", crate::metrics::serve)
        .get("/api/v1/jobs", api::list)
        .get("/api/v1/jobs.csv", api::file)
        .get("/api/v1/jobs.json", api::file)
        .get("/api/v1/jobs.xlsx", api::file)
        .post("/api/v1/jobs", api::submit)
        .post("/api/v1/jobs/check", api::check)
        .get("/api/v1/jobs/{job}", api::one)
        .post("/api/v1/jobs/{job}/{order}", api::order)
        .get("/api/v1/jobs/{job}/log", files::api_log)
        .get("/api/v1/jobs/{job}/files", files::api_list)
        .get("/api/v1/jobs/{job}/files/{*path}", files::api_download)
        .post("/api/v1/uploads/{name}", files::api_upload)
        .get("/api/v1/advice", api::advice)
        .get("/api/v1/queue", api::queue)
        .get("/api/v1/cluster", api::cluster)
        .get("/api/v1/cluster/nodes/{node}", api::node)
        .get("/api/v1/cluster/gpus/{card}", machine::api_card)
        .get("/api/v1/machine", machine::api_state)
        .post("/api/v1/machine/internet", machine::api_internet)
        .post("/api/v1/machine/outages", machine::api_add_outage)
        .post("/api/v1/machine/outages/{outage}/end", machine::api_end_outage)
        .get("/api/v1/slurm", slurm::api_state)
        .post("/api/v1/slurm/manage", slurm::api_manage)
        .post("/api/v1/slurm/links", slurm::api_links)
        .get("/api/v1/storage", storage::api)
        .post("/api/v1/storage/delete-image", storage::api_delete_image)
        .get("/api/v1/projects", projects::api_list)
        .get("/api/v1/projects/{project}", projects::api_one)
        .get("/api/v1/usage", usage::api)
        .get("/api/v1/usage.csv", usage::api)
        .get("/api/v1/usage.xlsx", usage::api)
        .post("/api/v1/jobs/{job}/refund", projects::api_refund)
        .get("/api/v1/requests", requests_api::list)
        .post("/api/v1/requests", requests_api::ask)
        .get("/api/v1/requests/{request}", requests_api::one)
        .post("/api/v1/requests/{request}/approve", requests_api::approve)
        .post("/api/v1/requests/{request}/reject", requests_api::reject)
        .post("/api/v1/requests/{request}/end", requests_api::end)
        .get("/api/v1/inbox", requests_api::inbox)
        .get("/api/v1/audit", audit::api)
        .get("/api/v1/network.nft", nftables::api)
        .get("/ssh-keys/{unix_account}", own::authorized_keys)
}

async fn health(State(app): State<App>) -> Result<&'static str> {
    sqlx::query("SELECT 1 FROM settings").execute(&mut *app.db.read().await?).await?;
    Ok("ok\n")
}

/// The method and path pattern of every route.
pub fn route_list() -> Vec<(&'static str, &'static str)> {
    [pages().list, calls().list].concat()
}

pub fn router(app: App) -> Router {
    let sessions = SessionManagerLayer::new(sessions::Store(app.clone()))
        .with_name(visit::cookie_name(&app, "session"))
        .with_same_site(SameSite::Lax)
        .with_secure(app.is_https());
    // This bounds the job form, whose file is streamed. `Posted` bounds every other form.
    let with_upload = ((app.config.max_upload_mb as usize) << 20) + 2 * MAX_JOB_BYTES;
    let pages = pages().router.fallback(async || Error::NotFound("page")).layer(DefaultBodyLimit::max(with_upload));
    let pages = pages.layer(from_fn_with_state(app.clone(), guards::around_pages)).layer(sessions);
    let calls = calls().router.route("/api/{*unknown}", axum::routing::any(async || Error::NotFound("API call")));
    let calls = calls.layer(DefaultBodyLimit::max(MAX_JOB_BYTES)).layer(map_response(failure::as_json));
    let compress = DefaultPredicate::new().and(NotForContentType::const_new("application/octet-stream"));
    let compress = CompressionLayer::new().quality(CompressionLevel::Precise(4)).compress_when(compress);
    pages.merge(calls).layer(map_response(guards::add_headers)).layer(compress).with_state(app)
}
