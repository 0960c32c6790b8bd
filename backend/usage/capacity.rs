//! What the site's present cards could have given. The server stores how many it has found, for commands to agree with it.

use chrono_tz::Tz;
use frontend::data::Period;
use scheduler_bridge::site::Site;
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::db::{Connection, settings};
use crate::error::Result;

const SETTING: &str = "cards";

/// Each with a GPU type, the partitions of its nodes, and a number of cards.
#[derive(Serialize, Deserialize)]
pub struct Capacity(Vec<(String, Vec<String>, i64)>);

impl Capacity {
    pub fn of(site: &Site) -> Self {
        let cards = site.nodes.iter().flat_map(|group| {
            let nodes = group.names.all.len() as i64;
            group
                .gpus
                .iter()
                .map(move |(name, count)| (name.clone(), group.partitions.clone(), nodes * i64::from(*count)))
        });
        Self(cards.collect())
    }

    pub async fn store(&self, db: &mut Connection) -> Result {
        settings::set(db, SETTING, &serde_json::to_string(self)?).await
    }

    /// That of the site file, if no server has started yet.
    pub async fn stored(db: &mut Connection, site: &Site) -> Result<Self> {
        Ok(settings::get(db, SETTING).await?.map_or_else(|| Ok(Self::of(site)), |text| serde_json::from_str(&text))?)
    }

    /// Those of a type and a partition, where these are given.
    pub fn cards(&self, [gpu_type, partition]: [Option<&str>; 2]) -> i64 {
        let is = |wanted: Option<&str>, name: &String| wanted.is_none_or(|wanted| wanted.eq_ignore_ascii_case(name));
        let within = |names: &[String]| partition.is_none() || names.iter().any(|name| is(partition, name));
        self.0.iter().filter(|(name, partitions, _)| is(gpu_type, name) && within(partitions)).map(|each| each.2).sum()
    }
}

/// Of a period, as far as it has passed.
pub fn seconds(period: Period, zone: Tz, now: i64) -> i64 {
    (clock::end_of(period.to, zone).min(now) - clock::start_of(period.from, zone)).max(0)
}
