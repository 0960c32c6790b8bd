//! Lends the writing connection to one operation at a time, each inside a savepoint. Operations that queue up share
//! one transaction, and so one sync. None is told that it succeeded before that transaction is on disk.

use std::ops::{Deref, DerefMut};

use anyhow::anyhow;
use sqlx::Executor;
use tokio::sync::{mpsc, oneshot, watch};

use super::Connection;
use crate::error::Result;

/// So that the first of a group never waits long for the last.
const MAX_GROUP: usize = 128;

type Request = oneshot::Sender<Result<Tx>>;
type Verdict = oneshot::Sender<Result>;
/// The connection comes back with a place for the verdict, or with none if its work is to be undone.
type Return = oneshot::Sender<(Connection, Option<Verdict>)>;

pub struct Writer {
    requests: mpsc::UnboundedSender<Request>,
    commits: watch::Receiver<()>,
}

/// The connection, on loan. Dropping it undoes what was done with it.
pub struct Tx {
    /// Taken only when the loan ends.
    loan: Option<(Connection, Return)>,
}

impl Writer {
    pub fn start(connection: Connection) -> Self {
        let ((requests, queue), (committed, commits)) = (mpsc::unbounded_channel(), watch::channel(()));
        tokio::spawn(serve(connection, queue, committed));
        Self { requests, commits }
    }

    pub async fn lease(&self) -> Result<Tx> {
        let (request, lease) = oneshot::channel();
        let _ = self.requests.send(request);
        lease.await.map_err(|_| anyhow!("the database writer has stopped"))?
    }

    pub fn commits(&self) -> watch::Receiver<()> {
        self.commits.clone()
    }
}

async fn serve(
    mut db: Connection,
    mut queue: mpsc::UnboundedReceiver<Request>,
    committed: watch::Sender<()>,
) -> Option<()> {
    loop {
        // Begun while nobody waits. It takes no lock yet, and the data folder's own lock keeps other writers away.
        let mut health = db.execute("BEGIN DEFERRED; SAVEPOINT operation").await;
        let (mut next, mut verdicts, mut served) = (Some(queue.recv().await?), Vec::new(), 0);
        while let Some(request) = next.take() {
            if let Err(cause) = &health {
                let _ = request.send(Err(anyhow!("cannot write to the database: {cause}").into()));
                break;
            }
            let (back, returned) = oneshot::channel();
            let _ = request.send(Ok(Tx { loan: Some((db, back)) }));
            let verdict;
            (db, verdict) = returned.await.ok()?;
            served += 1;
            next = (served < MAX_GROUP).then(|| queue.try_recv().ok()).flatten();
            // If SQLite gave up the whole transaction, as it may on a full disk, these fail.
            health = match (&verdict, &next) {
                (Some(_), None) => health,
                (Some(_), Some(_)) => db.execute("RELEASE operation; SAVEPOINT operation").await,
                (None, _) => db.execute("ROLLBACK TO operation").await,
            };
            verdicts.extend(verdict);
        }
        if health.is_ok() {
            health = db.execute("COMMIT").await;
        }
        if health.is_err() {
            let _ = db.execute("ROLLBACK").await;
        }
        let changed = health.is_ok() && !verdicts.is_empty();
        for verdict in verdicts {
            let _ = verdict.send(health.as_ref().map(drop).map_err(|cause| anyhow!("cannot commit: {cause}").into()));
        }
        if changed {
            // Those who wait for an answer go first.
            tokio::task::yield_now().await;
            committed.send_replace(());
        }
    }
}

impl Tx {
    /// Returns once the changes are on disk.
    pub async fn commit(mut self) -> Result {
        let (verdict, outcome) = oneshot::channel();
        self.give_back(Some(verdict));
        outcome.await.map_err(|_| anyhow!("the database writer has stopped"))?
    }

    fn give_back(&mut self, verdict: Option<Verdict>) {
        if let Some((db, back)) = self.loan.take() {
            let _ = back.send((db, verdict));
        }
    }
}

impl Drop for Tx {
    fn drop(&mut self) {
        self.give_back(None);
    }
}

impl Deref for Tx {
    type Target = Connection;
    fn deref(&self) -> &Connection {
        self.loan.as_ref().map_or_else(|| unreachable!("the loan ends only with the value"), |loan| &loan.0)
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Connection {
        self.loan.as_mut().map_or_else(|| unreachable!("the loan ends only with the value"), |loan| &mut loan.0)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use crate::db::{Db, settings};

    #[tokio::test]
    async fn within_a_group_only_what_is_committed_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let db = &Db::open(folder.path()).await.unwrap();
        join_all((0..300).map(|number| async move {
            let mut tx = db.write().await.unwrap();
            settings::set(&mut tx, &number.to_string(), "set").await.unwrap();
            if number % 3 != 0 {
                tx.commit().await.unwrap();
            }
        }))
        .await;
        for number in 0..300 {
            let stored = settings::get(&mut db.read().await.unwrap(), &number.to_string()).await.unwrap();
            assert_eq!(stored.is_some(), number % 3 != 0, "{number}");
        }
    }

    #[tokio::test]
    async fn a_group_that_sqlite_abandons_is_reported_as_failed_and_the_next_one_works() {
        let folder = tempfile::tempdir().unwrap();
        let db = &Db::open(folder.path()).await.unwrap();
        let honest = async {
            let mut tx = db.write().await.unwrap();
            settings::set(&mut tx, "lost", "set").await.unwrap();
            tx.commit().await
        };
        let fatal = async { sqlx::query("ROLLBACK").execute(&mut *db.write().await.unwrap()).await.unwrap() };
        assert!(tokio::join!(honest, fatal).0.is_err());
        let mut tx = db.write().await.unwrap();
        assert_eq!(settings::get(&mut tx, "lost").await.unwrap(), None);
        tx.commit().await.unwrap();
    }
}
