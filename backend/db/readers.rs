//! A few reading connections. sqlx's own pool pings each one that comes back, which costs as much as a small query.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Connection;
use crate::error::Result;

type Idle = Arc<Mutex<Vec<Connection>>>;

pub struct Readers {
    /// The latest comes first again, since its caches are warm.
    idle: Idle,
    free: Arc<Semaphore>,
}

pub struct Reader {
    /// Taken only when it is dropped.
    connection: Option<Connection>,
    idle: Idle,
    _place: OwnedSemaphorePermit,
}

impl Readers {
    pub fn new(connections: Vec<Connection>) -> Self {
        Self { free: Arc::new(Semaphore::new(connections.len())), idle: Arc::new(Mutex::new(connections)) }
    }

    pub async fn lease(&self) -> Result<Reader> {
        let _place = self.free.clone().acquire_owned().await.map_err(anyhow::Error::from)?;
        let connection = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        Ok(Reader { connection, idle: self.idle.clone(), _place })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(self.connection.take());
    }
}

impl Deref for Reader {
    type Target = Connection;
    fn deref(&self) -> &Connection {
        self.connection.as_ref().unwrap_or_else(|| unreachable!("there is a connection for each place"))
    }
}

impl DerefMut for Reader {
    fn deref_mut(&mut self) -> &mut Connection {
        self.connection.as_mut().unwrap_or_else(|| unreachable!("there is a connection for each place"))
    }
}
