//! Every address. Routes can be added only through `Table` and `Calls`, which list them for the test that walks them all.

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::handler::Handler;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{MethodFilter, on};
use tower_http::compression::predicate::{DefaultPredicate, NotForContentType, Predicate};
use tower_http::compression::{CompressionLayer, CompressionLevel};
use tower_sessions::SessionManagerLayer;
use tower_sessions::cookie::SameSite;

use super::{MAX_JOB_BYTES, assets, calls, failure, guards, visit};
use crate::accounts::class_list::pages as class_list;
use crate::accounts::outside::pages as outside;
use crate::accounts::{
    admin_pages as admin, entry_pages as entry, own_pages as own, security_pages as security, sessions,
};
use crate::app::App;
use crate::audit::handlers as audit;
use crate::error::{Error, Result};
use crate::exceptions::nftables;
use crate::files::{job_handlers as files, pages as browser, storage};
use crate::interactive::notebook;
use crate::jobs::{form, pages as jobs};
use crate::machine::handlers as machine;
use crate::mail::pages as outbox;
use crate::operation::handlers as operation;
use crate::projects::{handlers as projects, member_pages as members};
use crate::requests::{inbox, pages as requests};
use crate::slurm::handlers as slurm;
use crate::usage::handlers as usage;
use crate::workloads::benchmark_handlers as benchmarks;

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
        .get("/files", browser::home)
        .get("/files/{*path}", browser::one)
        .post("/files/{*path}", browser::act)
        .add(("PUT", MethodFilter::PUT), "/files/{*path}", browser::put)
        .get("/api", calls::reference)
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
        .get("/jobs/{job}/notebook", notebook::open)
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
        .get("/admin/benchmarks", benchmarks::page)
        .post("/admin/benchmarks", benchmarks::start)
        .get("/admin/slurm", slurm::page)
        .post("/admin/slurm/manage", slurm::manage)
        .get("/admin/slurm/users", slurm::links_form)
        .post("/admin/slurm/users", slurm::links)
        .get("/help", operation::help)
        .get("/admin/portal", operation::page)
        .post("/admin/portal/announcement", operation::announce)
        .post("/admin/portal/resume", operation::resume)
        .post("/admin/portal/test-mail", operation::send_test)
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

/// Whatever takes no cookie, besides the API.
fn plain() -> Table {
    Table::default()
        .get("/healthz", health)
        .get("/static/{version}/{name}", assets::serve)
        .get("/metrics", crate::metrics::serve)
        .get("/ssh-keys/{unix_account}", own::authorized_keys)
}

async fn health(State(app): State<App>) -> Result<&'static str> {
    sqlx::query("SELECT 1 FROM settings").execute(&mut *app.db.read().await?).await?;
    Ok("ok\n")
}

/// The method and path pattern of every route.
pub fn route_list() -> Vec<(String, String)> {
    let listed = [pages().list, plain().list].concat().into_iter().map(|(method, path)| (method.into(), path.into()));
    listed.chain(calls::calls().list()).collect()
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
    let calls = plain()
        .router
        .merge(calls::calls().router())
        .route("/api/{*unknown}", axum::routing::any(async || Error::NotFound("API call")));
    let calls = calls.layer(DefaultBodyLimit::max(MAX_JOB_BYTES)).layer(map_response(failure::as_json));
    let compress = DefaultPredicate::new().and(NotForContentType::const_new("application/octet-stream"));
    let compress = CompressionLayer::new().quality(CompressionLevel::Precise(4)).compress_when(compress);
    let portal = pages.merge(calls).layer(map_response(guards::add_headers)).layer(compress).with_state(app.clone());
    // A notebook's host has none of the portal's routes.
    Router::new().fallback_service(portal).layer(from_fn_with_state(app, notebook::by_host))
}
