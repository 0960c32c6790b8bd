//! Random tokens, and the hashes under which they are stored.

use anyhow::anyhow;
use sha2::{Digest, Sha256};

use crate::error::Result;

/// `bytes` random bytes, in hexadecimal.
pub fn random(bytes: usize) -> Result<String> {
    let mut secret = vec![0; bytes];
    getrandom::fill(&mut secret).map_err(|error| anyhow!("no randomness: {error}"))?;
    Ok(hex::encode(secret))
}

/// Tokens are too long to guess, so a fast hash is enough.
pub fn hash(token: &str) -> Vec<u8> {
    Sha256::digest(token).to_vec()
}
