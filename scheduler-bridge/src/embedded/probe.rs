//! Tries the sandbox with an empty job. Until that works no job starts, and the fault says how to mend it.

use std::io::Read;
use std::time::Duration;

use tokio::sync::watch;

use super::{Embedded, Order};
use crate::host::Owner;
use crate::rules::Needs;
use crate::scheduler::{JobState, Placement, Ticket};
use crate::units::{JobId, MebiBytes, Minutes};

/// No real job and no real account has the id 0.
pub const JOB: JobId = JobId(0);
const LOG: &str = "slurm-0.out";
const RETRY: Duration = Duration::from_secs(10);

impl Embedded {
    /// Tries once now and, if that fails, keeps trying in the background.
    pub(super) async fn watch_sandbox(&self) {
        let Some(fault) = self.probe().await else { return };
        tracing::error!("{fault}");
        self.state().fault = Some(fault);
        let this = self.clone();
        tokio::spawn(async move {
            while this.state().fault.is_some() {
                tokio::time::sleep(RETRY).await;
                let fault = this.probe().await;
                let mut state = this.state();
                state.fault = fault;
                this.start_what_can(&mut state);
            }
            tracing::info!("the sandbox works now");
        });
    }

    async fn probe(&self) -> Option<String> {
        let owner = Owner { id: 0, name: "probe".into(), link: None, projects: Vec::new() };
        let needs = Needs { cpus: 1, memory: MebiBytes(1), time_limit: Minutes(1), ..Needs::default() }.into();
        let ticket = Ticket {
            job: JOB,
            name: "probe".into(),
            account: "probe".into(),
            owner: owner.clone(),
            needs,
            script: "#!/bin/bash".into(),
            folder: ".".into(),
            output: Default::default(),
            caps: Vec::new(),
            task: None,
        };
        let placement =
            Placement { node: "probe".into(), partition: None, gpu_type: None, cards: Vec::new(), simulated: false };
        let _ = self.0.spool.remove(JOB);
        let outcome = self.follow(&self.launch(ticket, placement), watch::channel(Order::None).1).await;
        let _ = self.0.spool.remove(JOB);
        if outcome.state == JobState::Completed {
            return None;
        }
        let mut printed = String::new();
        if let Ok(log) = self.0.host.read(&owner, LOG).await {
            let _ = log.take(500).read_to_string(&mut printed);
        }
        let cause = if printed.is_empty() { outcome.reason.unwrap_or_default() } else { printed };
        let fix = if cause.contains("cannot run bwrap") {
            "Install bubblewrap 0.8 or later (apt install bubblewrap)."
        } else {
            "It needs bubblewrap 0.8 or later, and user namespaces. On Ubuntu 24.04 and later, allow them to \
             /usr/bin/bwrap in an AppArmor profile; in a container, run it privileged."
        };
        Some(format!("No job can start, because the sandbox does not work ({}). {fix}", cause.trim()))
    }
}
