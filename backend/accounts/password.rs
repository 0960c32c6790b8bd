//! The password policy, and Argon2id. Both are slow, on purpose or by nature, so they are left to the [`Workers`].

use anyhow::{anyhow, ensure};
use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use frontend::data::PasswordRule;
use serde::Deserialize;

use super::hashing::Workers;
use crate::error::Result;
use crate::input::Check;

const MAX_CHARS: usize = 256;
/// The estimate's time grows steeply with length, and it judges this much.
const JUDGED_CHARS: usize = 64;

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    min_length: usize,
    require_digit: bool,
    require_capital: bool,
    min_strength: u8,
}

impl Default for Policy {
    fn default() -> Self {
        Self { min_length: 12, require_digit: true, require_capital: true, min_strength: 3 }
    }
}

impl Policy {
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!((1..=MAX_CHARS).contains(&self.min_length), "min_length must be from 1 to {MAX_CHARS}");
        ensure!(self.min_strength <= 4, "min_strength must be from 0 to 4");
        Ok(())
    }

    /// The rules, for a form in which nothing is typed yet.
    pub fn unmet(&self) -> Vec<PasswordRule> {
        self.judge("", &[])
    }

    fn judge(&self, password: &str, known_words: &[String]) -> Vec<PasswordRule> {
        let rule = |text: &str, met| PasswordRule { text: text.into(), met, advice: None };
        let length = password.chars().count();
        let mut rules = vec![match length > MAX_CHARS {
            true => rule(&format!("At most {MAX_CHARS} characters"), false),
            false => rule(&format!("At least {} characters", self.min_length), length >= self.min_length),
        }];
        rules.extend(self.require_digit.then(|| rule("A digit", password.contains(char::is_numeric))));
        rules.extend(self.require_capital.then(|| rule("A capital letter", password.contains(char::is_uppercase))));
        if self.min_strength > 0 {
            let known: Vec<_> = known_words.iter().map(String::as_str).collect();
            let estimate = zxcvbn::zxcvbn(&password.chars().take(JUDGED_CHARS).collect::<String>(), &known);
            let met = u8::from(estimate.score()) >= self.min_strength;
            let warning = estimate.feedback().and_then(|feedback| feedback.warning());
            let advice = warning.map_or("Add a few unrelated words.".into(), |warning| warning.to_string());
            rules.push(PasswordRule { advice: (!met && length > 0).then_some(advice), ..rule("Hard to guess", met) });
        }
        rules
    }
}

/// The given texts, their words, and the product's name.
pub fn known_words<'a>(texts: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let words = texts.into_iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric()).chain([text.as_str()]));
    words.chain(["gpuport"]).filter(|word| !word.is_empty()).take(50).map(str::to_lowercase).collect()
}

pub struct Passwords {
    policy: Policy,
    workers: Workers,
}

impl Passwords {
    pub fn start(policy: Policy) -> Self {
        Self { policy, workers: Workers::start() }
    }

    pub async fn judge(&self, password: &str, known_words: Vec<String>) -> Result<Vec<PasswordRule>> {
        let (policy, password) = (self.policy, password.to_owned());
        self.workers.run(move || policy.judge(&password, &known_words)).await
    }

    /// Hashes a password that someone chose, if it meets the policy and `check` has found nothing else wrong.
    pub async fn accept(&self, mut check: Check, password: &str, known_words: Vec<String>) -> Result<String> {
        let unmet: Vec<_> = self.judge(password, known_words).await?.into_iter().filter(|rule| !rule.met).collect();
        if !unmet.is_empty() {
            let rules: Vec<_> = unmet.iter().map(|rule| rule.text.to_lowercase()).collect();
            let advice = unmet.iter().find_map(|rule| rule.advice.as_deref()).unwrap_or_default();
            check.fail("password", format!("This password misses: {}. {advice}", rules.join("; ")).trim_end());
        }
        check.finish()?;
        self.hash(password).await
    }

    /// Argon2id with 19 MiB, two passes and one lane, which is the library's default and OWASP's advice.
    pub async fn hash(&self, password: &str) -> Result<String> {
        let password = password.to_owned();
        let hash = self.workers.run(move || Argon2::default().hash_password(password.as_bytes())).await?;
        Ok(hash.map_err(|cause| anyhow!("cannot hash a password: {cause}"))?.to_string())
    }

    /// Takes as long when there is no account to check against.
    pub async fn verify(&self, password: &str, hash: Option<&str>) -> Result<bool> {
        let Some(hash) = hash.and_then(|hash| PasswordHash::new(hash).ok()) else {
            return self.hash(password).await.map(|_| false);
        };
        let password = password.to_owned();
        self.workers.run(move || Argon2::default().verify_password(password.as_bytes(), &hash).is_ok()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unmet(policy: Policy, password: &str) -> Vec<String> {
        let rules = policy.judge(password, &known_words([&"quellwerk.brandtholm".to_string()]));
        rules.into_iter().filter(|rule| !rule.met).map(|rule| rule.text).collect()
    }

    #[test]
    fn each_default_rule_can_fail_alone() {
        let cases = [
            ("Vq7#xk2!mZp", "At least 12 characters"),
            ("Velvet-otter-compass", "A digit"),
            ("velvet-otter-compass-7", "A capital letter"),
            ("Password123456", "Hard to guess"),
            ("Quellwerk.brandtholm1", "Hard to guess"),
        ];
        for (password, rule) in cases {
            assert_eq!(unmet(Policy::default(), password), [rule], "{password}");
        }
        assert!(unmet(Policy::default(), "Élan-öter-kompaß-7").is_empty());
    }

    #[test]
    fn a_site_can_drop_rules() {
        let lax = Policy { min_length: 4, require_digit: false, require_capital: false, min_strength: 0 };
        assert!(unmet(lax, "aaaa").is_empty());
        assert_eq!(unmet(lax, &"a".repeat(257)), ["At most 256 characters"]);
    }
}
