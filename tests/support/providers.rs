//! Real servers to log in through, on loopback: OpenLDAP, and the certified OpenID Connect provider for Node.

use std::fs;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Process, free_port, until};

pub const DIRECTORY_PASSWORD: &str = "directory-secret";

async fn listening(command: &mut Command, port: u16) -> Process {
    let server = Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    until("the provider listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await;
    server
}

pub struct Oidc {
    pub port: u16,
    server: Option<Process>,
}

impl Oidc {
    /// Has a port, on which nothing listens yet.
    pub fn down() -> Self {
        Self { port: free_port(), server: None }
    }

    pub fn config(&self) -> String {
        format!(
            "[oidc]\nlabel = 'Test University'\nissuer = 'http://localhost:{}'\nclient_id = 'gpuport'\nclient_secret = 'test-secret'\n",
            self.port
        )
    }

    pub async fn come_up(&mut self, portal: &str) {
        let modules = concat!(env!("CARGO_TARGET_TMPDIR"), "/../oidc/node_modules");
        assert!(fs::exists(modules).unwrap(), "scripts/test installs the provider");
        let mut command = Command::new("node");
        command.args([
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/provider.mjs"),
            modules,
            &self.port.to_string(),
        ]);
        self.server = Some(listening(command.arg(format!("{portal}/login/oidc/back")), self.port).await);
    }
}

pub struct Ldap {
    port: u16,
    _server: Process,
    _folder: TempDir,
}

impl Ldap {
    /// Each person is a user name and an address. As in Active Directory, an empty password binds anonymously.
    pub async fn start(people: &[(&str, &str)]) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let schemas = ["core", "cosine", "inetorgperson"]
            .map(|name| format!("include /etc/ldap/schema/{name}.schema\n"))
            .concat();
        let settings = format!(
            "{schemas}modulepath /usr/lib/ldap\nmoduleload back_mdb\nallow bind_anon_dn\ndatabase mdb\nsuffix dc=test\n\
             directory {}\naccess to * by users read by * auth\n",
            folder.path().display()
        );
        let person = |(uid, mail): &(&str, &str)| {
            format!(
                "\ndn: uid={uid},dc=test\nobjectClass: inetOrgPerson\ncn: Test {uid}\nsn: Test\nmail: {mail}\nuserPassword: {DIRECTORY_PASSWORD}\n"
            )
        };
        let entries: String = [("reader", "reader@example.org")].iter().chain(people).map(person).collect();
        fs::write(folder.path().join("slapd.conf"), settings).unwrap();
        fs::write(folder.path().join("people.ldif"), format!("dn: dc=test\nobjectClass: domain\n{entries}")).unwrap();
        let slap = |program: &str| {
            let mut command = Command::new(format!("/usr/sbin/{program}"));
            command.current_dir(folder.path()).args(["-f", "slapd.conf"]);
            command
        };
        assert!(slap("slapadd").args(["-l", "people.ldif"]).status().unwrap().success());
        let server = listening(slap("slapd").args(["-d", "0", "-h", &format!("ldap://127.0.0.1:{port}")]), port).await;
        Self { port, _server: server, _folder: folder }
    }

    pub fn config(&self) -> String {
        format!(
            "[ldap]\nlabel = 'Test directory'\nurl = 'ldap://127.0.0.1:{}'\nbase = 'dc=test'\nbind_dn = 'uid=reader,dc=test'\n\
             bind_password = '{DIRECTORY_PASSWORD}'\n",
            self.port
        )
    }
}
