//! Tries the sandbox with an empty job. Until that works no job starts, and the fault says how to mend it.

use std::io::{ErrorKind, Read};
use std::time::Duration;

use tokio::sync::watch;

use super::{Embedded, Launch, Orders, Start, State};
use crate::host::{Owner, Spot};
use crate::rules::Needs;
use crate::scheduler::{JobState, Placement, Ticket};
use crate::units::{JobId, MebiBytes, Minutes};

/// No real job and no real account has the id 0.
pub const JOB: JobId = JobId(0);
const DISK_FULL: &str = "No job can start, because the data folder's disk is full. Free some space on it.";
const LOG: &str = "slurm-0.out";
const RETRY: Duration = Duration::from_secs(5);

impl Embedded {
    pub(super) async fn watch_sandbox(&self) {
        if let Some(fault) = self.probe(None).await {
            self.suspend(&mut self.state(), fault);
        }
    }

    /// Starts no job until the sandbox is seen to work again.
    pub(super) fn suspend(&self, state: &mut State, fault: String) {
        tracing::error!("{fault}");
        if state.fault.replace(fault).is_some() {
            return;
        }
        let this = self.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(RETRY).await;
                let fault = this.probe(None).await;
                let mut state = this.state();
                state.fault = fault;
                if state.fault.is_none() {
                    this.start_what_can(&mut state);
                    return tracing::info!("jobs can start again");
                }
            }
        });
    }

    /// With the cards and the network of the launch that it is `like`.
    pub(super) async fn probe(&self, like: Option<&Launch>) -> Option<String> {
        let _alone = self.0.probing.lock().await;
        let owner = Owner { name: "probe".into(), ..Owner::default() };
        let ticket = Ticket {
            job: JOB,
            owner: owner.clone(),
            needs: Needs { cpus: 1, memory: MebiBytes(64), time_limit: Minutes(1), ..Needs::default() }.into(),
            script: "#!/bin/bash".into(),
            ..Ticket::default()
        };
        let (cards, access) =
            like.map(|like| (like.start.placement.cards.clone(), like.access.clone())).unwrap_or_default();
        let placement = Placement { node: "probe".into(), cards, ..Placement::default() };
        let launch = self.launch(Start { ticket, placement, cores: vec![0], at: self.now() }, access);
        let _ = self.0.spool.remove(JOB);
        let outcome = self.follow(&launch, watch::channel(Orders::default()).1, &|| ()).await;
        let _ = self.0.spool.remove(JOB);
        let reason = match outcome {
            Ok(outcome) if outcome.state == JobState::Completed => return None,
            Ok(outcome) => outcome.reason.unwrap_or_default(),
            Err(error) if error.kind() == ErrorKind::StorageFull => return Some(DISK_FULL.into()),
            Err(error) => error.to_string(),
        };
        let mut printed = String::new();
        if let Ok(log) = self.0.host.read(&Spot::in_home(&owner, LOG)).await {
            let _ = log.take(500).read_to_string(&mut printed);
        }
        let cause = if printed.is_empty() { reason } else { printed };
        let fix = if cause.contains("cannot run bwrap") {
            "Install bubblewrap 0.8 or later (apt install bubblewrap)."
        } else if !cause.contains("namespace") && !cause.contains("Unknown option") && !cause.contains("uid map") {
            "It is tried again every few seconds."
        } else {
            "It needs bubblewrap 0.8 or later, and user namespaces. On Ubuntu 24.04 and later, allow them to \
             /usr/bin/bwrap in an AppArmor profile; in a container, run it privileged."
        };
        Some(format!("No job can start, because the sandbox does not work ({}). {fix}", cause.trim()))
    }
}
