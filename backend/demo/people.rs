//! The demo's accounts and projects. Nobody has a real-looking name.

use frontend::data::{Role, Status};

use crate::accounts::store::{self, NewUser, Profile};
use crate::accounts::{UserId, register};
use crate::audit::By;
use crate::clock::{DAY, HOUR};
use crate::db::Connection;
use crate::error::Result;
use crate::mail::Post;
use crate::projects::{ProjectId, manage, members};

/// The accounts that can log in, each with its project's place in `TOPICS`.
pub const NAMED: [(&str, usize, Role); 4] =
    [("admin", 0, Role::Member), ("lead", 0, Role::Lead), ("member", 0, Role::Member), ("outsider", 1, Role::Lead)];

/// A project's name, its title, and what its jobs are called.
const TOPICS: [(&str, &str, [&str; 3]); 6] = [
    ("demo", "Image segmentation", ["train-unet", "finetune", "evaluate"]),
    ("other", "Speech recognition", ["pretrain", "decode", "augment"]),
    ("proteins", "Protein dynamics", ["equilibrate", "production-md", "docking"]),
    ("climate", "Regional climate emulation", ["downscale", "ensemble", "hindcast"]),
    ("language", "Small language models", ["sft", "ablation", "benchmark"]),
    ("course", "Parallel programming course", ["exercise", "stencil", "reduction"]),
];

const REQUESTS: [&str; 2] = [
    "I am starting a thesis on segmenting microscope images, in the project demo. I expect about 200 \
        GPU-hours this term.",
    "Molecular dynamics of a membrane protein, with the proteins group. Runs take one card for about a day.",
];

pub struct Person {
    pub user: UserId,
    pub project: ProjectId,
    pub project_name: String,
    pub job_names: [&'static str; 3],
}

/// Names for the jobs of a project.
pub fn job_names(project: &str) -> [&'static str; 3] {
    TOPICS.iter().find(|topic| project.starts_with(topic.0)).unwrap_or(&TOPICS[0]).2
}

async fn add_user(db: &mut Connection, username: &str, purpose: &str, status: Status, at: i64) -> Result<UserId> {
    let profile = &Profile {
        name: format!("Demo {username}"),
        username: username.into(),
        email: format!("{username}@example.org"),
        affiliation: "Invented institute".into(),
        purpose: purpose.into(),
        timezone: String::new(),
    };
    // No password matches an empty hash.
    store::insert(
        db,
        NewUser { profile, status, admin: username == "admin", password_hash: "", password_temporary: false },
        at,
    )
    .await
}

/// The first person is the admin.
pub async fn invent(db: &mut Connection, users: u32, now: i64) -> Result<Vec<Person>> {
    let long_ago = now - 400 * DAY;
    let mut projects = Vec::new();
    for number in 0..(users as usize / 5).max(2) {
        let ((name, title, _), round) = (TOPICS[number % TOPICS.len()], number / TOPICS.len());
        let name = if round == 0 { name.into() } else { format!("{name}-{}", round + 1) };
        projects.push((manage::insert(db, &name, &format!("{title} (invented)"), long_ago).await?, name));
    }
    let named = NAMED.map(|(username, project, role)| (username.to_owned(), project, role));
    let others = (0..users as usize - NAMED.len()).map(|number| {
        let role = if number + 2 < projects.len() { Role::Lead } else { Role::Member };
        (format!("user{:02}", number + 1), (number + 2) % projects.len(), role)
    });
    let mut people = Vec::new();
    for (username, project, role) in named.into_iter().chain(others) {
        let (user, (project, name)) =
            (add_user(db, &username, "", Status::Active, long_ago).await?, &projects[project]);
        members::join(db, *project, user, role).await?;
        people.push(Person { user, project: *project, project_name: name.clone(), job_names: job_names(name) });
    }
    for (number, purpose) in (1..).zip(REQUESTS) {
        let (name, at) = (format!("applicant{number}"), now - (40 - 17 * number) * HOUR);
        let user = add_user(db, &name, purpose, Status::Unconfirmed, at).await?;
        register::await_decision(db, &Post::default(), user, &By::new(&name, None, at)).await?;
    }
    Ok(people)
}
