//! Reads where jobs are to connect to. What it lets through can stand in a firewall's rules as it is.

use frontend::Form;
use ipnet::IpNet;
use scheduler_bridge::network::{INNER, Opening, Protocol, is_own, range};
use scheduler_bridge::problem::brief;

use crate::accounts::UserId;
use crate::db::Connection;
use crate::error::Result;
use crate::input::{Check, short_name};

const MAX_PORT_RUNS: usize = 20;

fn destination(text: &str) -> std::result::Result<String, String> {
    let text = text.trim().to_lowercase();
    if let Some(range) = range(text.trim_matches(['[', ']'])) {
        let single = range.prefix_len() == range.max_prefix_len();
        return match range.addr() {
            _ if range != range.trunc() => Err(format!(
                "That is neither one address nor a range's start. Give {} or {}.",
                range.addr(),
                range.trunc()
            )),
            address if is_own(address) && (single || !address.is_unspecified()) => {
                Err("That is the job's own machine.".into())
            }
            address if address.to_canonical() != address => Err("Write an IPv4 address in its own form.".into()),
            address => Ok(if single { address.to_string() } else { range.to_string() }),
        };
    }
    let plain = |label: &str| {
        (1..=63).contains(&label.len())
            && label.trim_matches('-') == label
            && label.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-')
    };
    match url::Host::parse(text.trim_end_matches('.')) {
        Ok(url::Host::Domain(name)) if name == "localhost" || name.ends_with(".localhost") => Err("That is the job's own machine.".into()),
        Ok(url::Host::Domain(name)) if name.len() <= 253 && name.split('.').all(plain) && !text.contains('%') => Ok(name),
        _ => Err("Give one address (192.0.2.7), range (192.0.2.0/24) or host name (data.example.org), with no https://, port or *.".into()),
    }
}

fn ports(text: &str) -> std::result::Result<Vec<(u16, u16)>, String> {
    let text = text.replace(['–', '—', '‑', '−', ':'], "-").split('-').map(str::trim).collect::<Vec<_>>().join("-");
    let run = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let run = first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| 0 < *first && first <= last);
        run.ok_or_else(|| {
            format!("“{}” is not a port from 1 to 65535, nor a run of them such as 8000-8100.", brief(part))
        })
    };
    let parts = text.split(|c: char| c.is_whitespace() || ",;".contains(c)).filter(|part| !part.is_empty());
    let mut runs: Vec<(u16, u16)> = parts.map(run).collect::<std::result::Result<_, _>>()?;
    runs.sort_unstable();
    runs.dedup_by(|later, kept| {
        let touches = later.0 <= kept.1.saturating_add(1);
        kept.1 = if touches { kept.1.max(later.1) } else { kept.1 };
        touches
    });
    match runs.len() {
        1..=MAX_PORT_RUNS => Ok(runs),
        _ => Err(format!("Give 1 to {MAX_PORT_RUNS} ports or runs, such as 443, 8000-8100.")),
    }
}

pub fn read(check: &mut Check, form: &Form) -> Opening {
    let destination =
        destination(form.text("destination")).map_err(|why| check.fail("destination", why)).unwrap_or_default();
    let ports = ports(form.text("ports")).map_err(|why| check.fail("ports", why)).unwrap_or_default();
    let protocol =
        check.choice("protocol", form.get("protocol").unwrap_or("tcp"), "tcp or udp").unwrap_or(Protocol::Tcp);
    Opening { destination, ports, protocol }
}

/// The asker, unless they name someone from one of their projects, by user name or by address.
pub async fn contact(db: &mut Connection, check: &mut Check, typed: &str, asker: UserId) -> Result<String> {
    let query = sqlx::query_scalar(
        "SELECT username FROM users WHERE iif(?1 = '', id = ?2, status = 'active' AND (username = ?1 OR email = ?1))
            AND id IN (SELECT ?2 UNION SELECT user_id FROM members WHERE project_id IN (SELECT project_id FROM members WHERE user_id = ?2))",
    );
    let contact: Option<String> = query.bind(short_name(typed)).bind(asker.0).fetch_optional(db).await?;
    if contact.is_none() {
        check.fail("contact", "The contact must be the person who asks, or someone in one of their projects.");
    }
    Ok(contact.unwrap_or_default())
}

/// What should make an admin look twice.
pub fn doubts(opening: &Opening) -> Vec<String> {
    let range = range(&opening.destination);
    let meets = |wanted: IpNet| {
        INNER.into_iter().filter_map(self::range).any(|inner| inner.contains(&wanted) || wanted.contains(&inner))
    };
    let doubts = [
        (range.is_some_and(meets), "Private network"),
        (range.is_some_and(|range| range.prefix_len() < range.max_prefix_len() / 2), "Very wide range"),
        (opening.ports.iter().map(|(first, last)| u32::from(last - first) + 1).sum::<u32>() > 1000, "Over 1,000 ports"),
    ];
    doubts.into_iter().filter(|doubt| doubt.0).map(|doubt| doubt.1.into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_is_put_in_one_form_or_refused() {
        let good = [
            (" Data.Example.ORG. ", "data.example.org"),
            ("192.0.2.7/32", "192.0.2.7"),
            ("[2001:DB8:0::1]", "2001:db8::1"),
            ("0.0.0.0/0", "0.0.0.0/0"),
            ("bücher.example", "xn--bcher-kva.example"),
        ];
        for (typed, stored) in good {
            assert_eq!(destination(typed).as_deref(), Ok(stored));
        }
        for typed in [
            "",
            "192.0.2.7/24",
            "192.0.2",
            "192.0.2.300",
            "0x7f.1",
            "127.0.0.1",
            "::1",
            "0.0.0.0",
            "::ffff:192.0.2.1",
            "localhost",
            "https://example.org",
            "example.org:443",
            "*.example.org",
            "a b",
            "a\";accept",
            "a\nb",
            "-a.org",
        ] {
            assert!(destination(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn ports_cover_exactly_what_was_typed() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..500 {
            let base = random.choice([1, 65_495]).unwrap();
            let typed: Vec<_> = (0..random.u8(1..6)).map(|_| base + random.u16(0..=30)).collect();
            let typed: Vec<_> = typed.into_iter().map(|first| (first, first + random.u16(0..=10))).collect();
            let (dash, comma) = (random.choice(["-", " – ", ":"]).unwrap(), random.choice([",", " ", " ; "]).unwrap());
            let runs = ports(
                &typed.iter().map(|(first, last)| format!("{first}{dash}{last}")).collect::<Vec<_>>().join(comma),
            )
            .unwrap();
            let covered =
                |runs: &[(u16, u16)]| std::collections::BTreeSet::from_iter(runs.iter().flat_map(|run| run.0..=run.1));
            assert_eq!(covered(&runs), covered(&typed));
            assert!(runs.windows(2).all(|pair| pair[0].1 + 1 < pair[1].0));
        }
        for typed in ["", "0", "65536", "90-80", "80-", "http", "80 } accept"] {
            assert!(ports(typed).is_err(), "{typed}");
        }
    }
}
