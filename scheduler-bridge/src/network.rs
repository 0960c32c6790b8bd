//! Where jobs may connect to.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// What is not the internet, though a machine may well reach it: private and link-local ranges.
pub const INNER: [&str; 7] =
    ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "100.64.0.0/10", "fc00::/7", "fe80::/10"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        if self == Self::Tcp { "tcp" } else { "udp" }
    }
}

/// Where jobs may connect to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Opening {
    /// An address, a range with its prefix length, or a host name.
    pub destination: String,
    /// The first and last of each run, in order and apart.
    pub ports: Vec<(u16, u16)>,
    pub protocol: Protocol,
}

impl Opening {
    /// Such as `443, 8000-8100`.
    pub fn port_list(&self) -> String {
        let run =
            |(first, last): &(u16, u16)| if first == last { first.to_string() } else { format!("{first}-{last}") };
        self.ports.iter().map(run).collect::<Vec<_>>().join(", ")
    }
}

/// Nothing for a host name.
pub fn range(destination: &str) -> Option<IpNet> {
    destination.parse().ok().or_else(|| destination.parse::<IpAddr>().ok().map(IpNet::from))
}

/// No other machine has such an address.
pub fn is_own(address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || address.is_unspecified()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permit {
    pub opening: Opening,
    /// Unix seconds.
    pub until: i64,
}

/// All that one job may reach.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub internet: bool,
    pub permits: Vec<Permit>,
    pub index: Option<Index>,
}

/// The site's package index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// As a job reaches it.
    pub url: String,
    pub host: String,
    pub port: u16,
}

impl Index {
    /// In a sandbox, it stands for the machine's loopback.
    pub const LOOPBACK: &str = "198.18.0.2";

    /// A network takes time to set up, so only a job that may install packages gets it.
    pub fn for_job(url: &url::Url, script: &str) -> Option<Self> {
        let signs = ["pip install", "pip3 install", "jupyter lab", crate::terminal::MARK];
        let mut url = signs.iter().any(|sign| script.contains(sign)).then(|| url.clone())?;
        if ["localhost", "127.0.0.1"].contains(&url.host_str()?) {
            url.set_host(Some(Self::LOOPBACK)).ok()?;
        }
        let (host, port) = (url.host_str()?.trim_matches(['[', ']']).into(), url.port_or_known_default()?);
        Some(Self { url: url.into(), host, port })
    }

    pub fn permit(&self) -> Permit {
        let opening =
            Opening { destination: self.host.clone(), ports: vec![(self.port, self.port)], protocol: Protocol::Tcp };
        Permit { opening, until: i64::MAX }
    }
}
