//! Every call of the API, with the scope that it takes.

use std::sync::LazyLock;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use frontend::data::Scope::{Files, Jobs, Manage, Read};
use frontend::pages::reference;
use serde_json::Value;

use super::openapi::Calls;
use super::{Reply, Visit};
use crate::accounts::{admin_api as users, own_api as own};
use crate::app::App;
use crate::audit::handlers as audit;
use crate::commands;
use crate::exceptions::nftables;
use crate::files::{api as files, job_handlers as job_files, storage};
use crate::interactive::terminal;
use crate::jobs::api as jobs;
use crate::machine::handlers as machine;
use crate::mail::pages as outbox;
use crate::operation::handlers as operation;
use crate::projects::api as projects;
use crate::requests::api as requests;
use crate::slurm::handlers as slurm;
use crate::spreadsheet::Format::{Csv, Json as Rows, Xlsx};
use crate::usage::handlers as usage;
use crate::workloads::{benchmark_handlers as benchmarks, chains};

const OK: StatusCode = StatusCode::OK;
const OF_JOBS: &str = "everyone state name project user gpu_type partition qos from to";
const OF_USAGE: &str = "by range project user gpu_type partition qos from to";

static DOCUMENT: LazyLock<Value> = LazyLock::new(|| calls().document());

async fn document(_: State<App>) -> Json<&'static Value> {
    Json(&DOCUMENT)
}

pub async fn reference(visit: Visit) -> Reply {
    visit.page(|| reference::page(&DOCUMENT))
}

#[rustfmt::skip]
pub fn calls() -> Calls {
    Calls::new()
        .section("Jobs")
        .add("POST /jobs", Jobs, jobs::submit, "Submits a script, the form's fields, or both")
            .reads("header", "Idempotency-Key")
        .add("POST /jobs/check", Read, jobs::check, "Judges a job without submitting it")
        .add("GET /jobs", Read, jobs::list, "Finds jobs, the newest first").reads("query", OF_JOBS).reads("query", "after")
        .add("GET /jobs.csv", Read, jobs::file, "All of those jobs, as CSV").reads("query", OF_JOBS).streams(OK, Csv.media_type())
        .add("GET /jobs.json", Read, jobs::file, "The same as JSON").reads("query", OF_JOBS).streams(OK, Rows.media_type())
        .add("GET /jobs.xlsx", Read, jobs::file, "The same for Excel").reads("query", OF_JOBS).streams(OK, Xlsx.media_type())
        .add("GET /jobs/{job}", Read, jobs::one, "A job, with its script, attempts and readings")
        .add("POST /jobs/{job}/{order}", Jobs, jobs::order, "Cancels, holds, releases or requeues a job")
        .add("GET /jobs/{job}/log", Read, job_files::api_log, "Up to 128 KiB of a job's output")
        .add("GET /jobs/{job}/files", Read, job_files::api_list, "The files that a job wrote")
        .add("GET /jobs/{job}/files/{*path}", Files, job_files::api_download, "One of those").downloads()
        .add("GET /jobs/{job}/terminal", Jobs, terminal::attach, "The WebSocket of gpuport srun")
            .streams(StatusCode::SWITCHING_PROTOCOLS, "*/*")
        .add("POST /commands/{command}", Read, commands::run, "Runs one of Slurm's commands. One that changes a job takes the scope jobs too")
        .add("GET /presets", Read, jobs::presets, "The presets, with their fields")
        .add("GET /advice", Read, jobs::advice, "The GPU types, the best for some work first")
        .add("GET /saved-jobs", Read, jobs::saved_list, "Your saved jobs, and those shared with you")
        .add("POST /saved-jobs", Jobs, jobs::save, "Saves a job, in place of any of that name")
        .add("GET /saved-jobs/{saved}", Read, jobs::saved_one, "A saved job's script")
        .add("DELETE /saved-jobs/{saved}", Jobs, jobs::delete_saved, "Deletes a saved job")
        .section("Built-in workloads")
        .add("POST /kernels/{kernel}", Jobs, chains::api_one, "Runs a workload in a job").reads("header", "Idempotency-Key")
        .add("POST /chains", Jobs, chains::api_chain, "Runs several, which may read each other's results").reads("header", "Idempotency-Key")
        .add("GET /rates", Read, benchmarks::api_rates, "For each GPU type, the latest measured operations or bytes a second")
        .section("Files")
        .add("GET /places", Files, files::places, "The folders that are open to you")
        .add("GET /folders/{*path}", Files, files::browse, "What a folder holds, 200 at a time")
        .add("POST /folders/{*path}", Files, files::make_folder, "Makes a folder, and those above it")
        .add("GET /items/{*path}", Files, files::look, "What is at a path")
        .add("GET /files/{*path}", Files, files::download, "A file, or a folder as a tar archive").downloads()
        .add("PUT /files/{*path}", Files, files::upload, "Stores a file, or a piece of one")
        .add("DELETE /files/{*path}", Files, files::remove, "Deletes a file, or a folder with all that it holds")
        .add("POST /move", Files, files::move_to, "Renames or moves, and replaces nothing").keys("path new_path")
        .add("POST /unpack", Files, files::unpack, "Unpacks a zip or tar archive into a new folder").keys("path")
        .add("GET /quota/{*path}", Files, files::quota, "How full the place of a path is")
        .add("POST /uploads/{name}", Files, job_files::api_upload, "Stores a file for a preset, in a folder of its own")
        .add("GET /storage", Files, storage::api, "Your home's quota, and your container images")
        .add("POST /storage/delete-image", Files, storage::api_delete_image, "Deletes an image").keys("name")
        .section("Queue and cluster")
        .add("GET /queue", Read, jobs::queue, "What runs, and what waits in the order of its turn")
        .add("GET /cluster", Read, jobs::cluster, "GPU types, nodes, cards and outages")
        .add("GET /cluster/nodes/{node}", Read, jobs::node, "A node, with its jobs")
        .add("GET /cluster/gpus/{card}", Read, machine::api_card, "A card's readings over the last 24 hours")
        .add("GET /portal", Read, operation::api_status, "The announcement, and what is paused")
        .section("Projects and usage")
        .add("GET /projects", Read, projects::list, "Your projects or, for an admin, all")
        .add("GET /projects/{project}", Read, projects::one, "A project, with the allocation in force")
        .add("GET /projects/{project}/allocations", Read, projects::allocations, "Its allocations, and what was decided about them")
        .add("GET /projects/{project}/statement", Read, usage::api_statement, "Its month, for leads and managers").reads("query", "month")
        .add("GET /projects/{project}/members", Read, projects::members, "Its members")
        .add("PUT /projects/{project}/members/{username}", Manage, projects::set_member, "Gives someone a role").keys("role")
        .add("DELETE /projects/{project}/members/{username}", Manage, projects::remove_member, "Removes a member, and cancels their jobs in it")
        .add("GET /projects/{project}/invitations", Read, projects::invitations, "Who is invited")
        .add("POST /projects/{project}/invitations", Manage, projects::invite, "Invites people").keys("emails role")
        .add("DELETE /projects/{project}/invitations/{invitation}", Manage, projects::withdraw, "Withdraws an invitation")
        .add("GET /invitations", Read, projects::own_invitations, "Those to you")
        .add("POST /invitations/{invitation}", Manage, projects::answer, "Accepts or declines one").keys("accept")
        .add("GET /usage", Read, usage::api, "Rows with all figures of use").reads("query", OF_USAGE).streams(OK, Rows.media_type())
        .add("GET /usage.csv", Read, usage::api, "The same as CSV").reads("query", OF_USAGE).streams(OK, Csv.media_type())
        .add("GET /usage.xlsx", Read, usage::api, "The same for Excel").reads("query", OF_USAGE).streams(OK, Xlsx.media_type())
        .section("Requests")
        .add("GET /requests", Read, requests::list, "Yours and your projects'")
        .add("POST /requests", Manage, requests::ask, "Asks for something, with the keys of its kind")
            .keys("kind reason project job name title hours from until gpu_types member_cap role time gpus jobs qos \
                destination ports protocol contact")
        .add("GET /requests/{request}", Read, requests::one, "A request")
        .add("POST /requests/{request}/approve", Manage, requests::approve, "Approves it. A change of its keys needs an answer")
            .keys("answer project name title hours from until gpu_types member_cap role time gpus jobs qos destination \
                ports protocol contact")
        .add("POST /requests/{request}/reject", Manage, requests::reject, "Rejects it").keys("answer")
        .add("POST /requests/{request}/end", Manage, requests::end, "Withdraws or revokes it").keys("answer")
        .section("Your account")
        .add("POST /login", None, own::log_in, "Makes a token from a password")
            .keys("username password code label scopes days").needs_no_token()
        .add("POST /logout", None, own::log_out, "Revokes the token that it is called with")
        .add("GET /account", None, own::account, "Who you are, and what this token may do")
        .add("POST /account", Manage, own::change, "Changes your profile, or which mail you get")
            .keys("name affiliation timezone muted job_mail")
        .add("GET /account/tokens", Read, own::tokens, "Your tokens")
        .add("DELETE /account/tokens/{token}", Manage, own::revoke, "Revokes one")
        .add("GET /account/keys", Read, own::ssh_keys, "Your SSH keys")
        .add("DELETE /account/keys/{key}", Manage, own::remove_key, "Removes one")
        .add("GET /openapi.json", None, document, "This description").needs_no_token()
        .section("For admins")
        .add("GET /inbox", Read, requests::inbox, "What waits for a decision, the oldest first")
        .add("GET /users", Read, users::list, "Finds accounts")
        .add("POST /users", Manage, users::create, "Makes an account, with a temporary password")
            .keys("username name email affiliation project role admin")
        .add("GET /users/{username}", Read, users::one, "An account, with its projects")
        .add("POST /users/{username}/status", Manage, users::set_status, "Suspends, reactivates or closes it").keys("status reason")
        .add("POST /users/{username}/terms", Manage, users::set_terms, "Changes its rights, or its last day").keys("admin expires")
        .add("POST /users/{username}/email", Manage, users::change_email, "Changes its address").keys("email")
        .add("POST /users/{username}/link", Manage, users::link, "Links it to a Unix account").keys("unix_account provision")
        .add("POST /users/{username}/reset-link", Manage, users::reset_link, "Makes a link with which to choose a new password")
        .add("POST /projects", Manage, projects::create, "Makes a project, with its first allocation")
            .keys("name title lead hours from until gpu_types member_cap")
        .add("POST /projects/{project}/allocations", Manage, projects::grant, "Grants an allocation")
            .keys("hours from until gpu_types member_cap")
        .add("POST /projects/{project}/allocations/{allocation}", Manage, projects::amend, "Changes the terms that are given")
            .keys("hours from until gpu_types member_cap")
        .add("POST /projects/{project}/top-up", Manage, projects::top_up, "Adds GPU-hours").keys("extra")
        .add("POST /projects/{project}/class-list", Manage, users::class_list, "Enrols the people of a list").keys("list expires apply")
        .add("POST /jobs/{job}/refund", Manage, projects::refund, "Refunds a job, or some hours of it").keys("hours reason")
        .add("GET /audit", Read, audit::api, "The audit log")
        .add("GET /portal/doctor", Read, operation::api_doctor, "What is wrong with the portal, each with its fix")
        .add("POST /portal/announcement", Manage, operation::api_announce, "Sets the banner on every page").keys("announcement")
        .add("POST /portal/resume", Manage, operation::api_resume, "Ends a pause that a restore has made").keys("what")
        .add("POST /portal/test-mail", Manage, operation::api_test_mail, "Sends a mail at once").keys("email")
        .add("GET /mail", Read, outbox::api_list, "The mail that waits")
        .add("POST /mail/retry", Manage, outbox::api_retry, "Tries all of it again")
        .add("DELETE /mail/{mail}", Manage, outbox::api_discard, "Discards one")
        .add("GET /machine", Read, machine::api_state, "Outages, and whether jobs reach the internet")
        .add("POST /machine/internet", Manage, machine::api_internet, "Opens or closes the internet").keys("open")
        .add("POST /machine/outages", Manage, machine::api_add_outage, "Drains hardware or, with times, books maintenance")
            .keys("node gpu from until reason")
        .add("POST /machine/outages/{outage}/end", Manage, machine::api_end_outage, "Lifts an outage")
        .add("GET /benchmarks", Read, benchmarks::api_list, "The benchmarks, the newest first").reads("query", "gpu_type after")
        .add("POST /benchmarks", Jobs, benchmarks::api_start, "Starts one, on one card").keys("gpu_type node project seconds")
        .add("GET /slurm", Read, slurm::api_state, "The doctor's findings, and what would change in Slurm")
        .add("POST /slurm/manage", Manage, slurm::api_manage, "Sets whether the portal keeps Slurm in step").keys("managing plan_version")
        .add("POST /slurm/links", Manage, slurm::api_links, "Links accounts to Slurm's users").keys("list apply")
        .add("GET /network.nft", Read, nftables::api, "The network exceptions in force, for nftables")
}
