//! What sbatch would take, and the portal cannot pass on.

use super::{Examination, Finding};
use crate::request::JobRequest;

/// With these, sbatch would queue nothing, queue it elsewhere, or not return.
const BARRED: [&str; 10] =
    ["cluster", "clusters", "gid", "help", "test-only", "uid", "usage", "version", "wait", "wrap"];

/// Job mail comes from the portal, on either scheduler.
pub fn mail_user() -> Finding {
    let cause = "Job mail goes to your account's confirmed address, whatever --mail-user says.";
    Finding::new("mail-user", "mail-user", cause).or_remove()
}

pub fn check(request: &JobRequest, exam: &mut Examination) {
    for option in BARRED.into_iter().filter(|option| request.has(option)) {
        let cause = format!("A script that goes through the portal cannot have --{option}.");
        exam.findings.push(Finding::new(option, option, cause).or_remove());
    }
    exam.warnings.extend(request.has("mail-user").then(mail_user));
}
