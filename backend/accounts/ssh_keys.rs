//! Users' SSH public keys, which sshd's `AuthorizedKeysCommand` fetches for their linked Unix accounts.

use frontend::data::SshKey;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use ssh_key::public::KeyData;
use ssh_key::{HashAlg, PublicKey};

use super::tokens::Service;
use super::{Actor, Recent, SecurityEvent};
use crate::app::App;
use crate::db::{Columns, Db};
use crate::error::{Error, Result};

const MAX_PER_USER: i64 = 20;
const MIN_RSA_BITS: u32 = 2048;

pub fn is_private(text: &str) -> bool {
    text.contains("PRIVATE KEY") || text.contains("PuTTY-User-Key")
}

fn read(text: &str) -> std::result::Result<PublicKey, &'static str> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if is_private(text) {
        return Err("That is a private key, which you must keep to yourself. Paste the file that ends in .pub.");
    } else if text.starts_with("----") {
        return Err("That key is not in OpenSSH's format. Convert it with “ssh-keygen -i -f FILE”.");
    } else if text.contains('\n') {
        return Err("Paste one key, on one line.");
    }
    let key = PublicKey::from_openssh(&text.split_whitespace().collect::<Vec<_>>().join(" ")).map_err(
        |_| "That is not a public key. It starts with its type, such as ssh-ed25519, with no options before it.",
    )?;
    match key.key_data() {
        KeyData::Rsa(rsa) if rsa.key_size() < MIN_RSA_BITS => {
            Err("An RSA key needs at least 2,048 bits. Make a new key with “ssh-keygen -t ed25519”.")
        }
        KeyData::Dsa(_) | KeyData::Other(_) => {
            Err("That type of key is not taken. Make one with “ssh-keygen -t ed25519”.")
        }
        _ => Ok(key),
    }
}

pub async fn add(app: &App, Recent(actor): Recent<'_>, text: &str, now: i64) -> Result {
    let refuse = |message: &str| Error::invalid("key", message);
    let mut key = read(text).map_err(refuse)?;
    let label: String = key.comment().as_str_lossy().chars().filter(|c| !c.is_control()).take(100).collect();
    let label = if label.is_empty() { key.algorithm().to_string() } else { label };
    key.set_comment("");
    let (line, fingerprint) =
        (key.to_openssh().map_err(anyhow::Error::from)?, key.fingerprint(HashAlg::Sha256).to_string());
    let mut tx = app.db.write().await?;
    let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM ssh_keys WHERE user_id = ?").bind(actor.id.0);
    if count.fetch_one(&mut *tx).await? >= MAX_PER_USER {
        return Err(refuse(&format!("An account can have {MAX_PER_USER} keys. Remove one first.")));
    }
    let insert = sqlx::query(
        "INSERT OR IGNORE INTO ssh_keys (user_id, fingerprint, public_key, label, created_at) VALUES (?, ?, ?, ?, ?)",
    );
    if insert
        .bind(actor.id.0)
        .bind(&fingerprint)
        .bind(line)
        .bind(label)
        .bind(now)
        .execute(&mut *tx)
        .await?
        .rows_affected()
        == 0
    {
        return Err(refuse("You have added that key already."));
    }
    let event = SecurityEvent { event: "ssh_key.added", what: "An SSH key was added", detail: &fingerprint };
    event.record(&mut tx, &app.post, &actor.at(now), actor.id).await?;
    tx.commit().await
}

pub async fn remove(app: &App, actor: &Actor, id: i64, now: i64) -> Result {
    let mut tx = app.db.write().await?;
    let delete = sqlx::query_scalar("DELETE FROM ssh_keys WHERE id = ? AND user_id = ? RETURNING fingerprint");
    let fingerprint: String =
        delete.bind(id).bind(actor.id.0).fetch_optional(&mut *tx).await?.ok_or(Error::NotFound("key"))?;
    let event = SecurityEvent { event: "ssh_key.removed", what: "An SSH key was removed", detail: &fingerprint };
    event.record(&mut tx, &app.post, &actor.at(now), actor.id).await?;
    tx.commit().await
}

pub async fn list(db: &Db, actor: &Actor) -> Result<Vec<SshKey>> {
    let key = |row: SqliteRow| {
        let (id, label, fingerprint) = (row.try_get("id")?, row.try_get("label")?, row.try_get("fingerprint")?);
        Ok(SshKey { id, label, fingerprint, created_at: row.time("created_at")? })
    };
    let query = sqlx::query("SELECT * FROM ssh_keys WHERE user_id = ? ORDER BY id").bind(actor.id.0);
    Ok(query.try_map(key).fetch_all(&mut *db.read().await?).await?)
}

/// Lines of `authorized_keys`: none unless an active account is linked to that Unix account.
pub async fn authorized(db: &Db, token: &str, unix_account: &str) -> Result<String> {
    let mut db = db.read().await?;
    Service::SSH.check(&mut db, token).await?;
    let query = sqlx::query_scalar::<_, String>(
        "SELECT public_key || char(10) FROM users u JOIN ssh_keys k ON k.user_id = u.id
         WHERE unix_account = ? AND status = 'active' ORDER BY k.id",
    );
    Ok(query.bind(unix_account).fetch_all(&mut *db).await?.concat())
}
