//! HTTPS as `gpuport admin setup` arranges it: directly, and behind nginx.

use std::fs;
use std::os::unix::process::CommandExt;

use rustix::process::Signal;

use crate::support::{PASSWORD, Portal, Process, Setup, Shell, Smtp, assert_has, free_port, until};

const CERTIFY: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost \
    -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE -keyout key.pem -out trusted.pem 2>&-";

/// Returns the port that it then listens on.
async fn set_up(portal: &mut Portal, options: &str) -> u16 {
    portal.stop(Signal::TERM);
    portal.admin_says(&Vec::from_iter(["setup"].into_iter().chain(options.split(' '))));
    portal.setup.config = fs::read_to_string(portal.data().join("gpuport.toml")).unwrap();
    portal.resume().await;
    portal.url.rsplit(':').next().unwrap().parse().unwrap()
}

/// Through the command line, which trusts that one certificate.
fn does_a_days_work(shell: &Shell, port: u16) {
    let day = format!(
        "export SSL_CERT_FILE=trusted.pem; echo {PASSWORD} | gpuport login https://localhost:{port} --user admin >&2
         head -c 9M /dev/urandom > big; gpuport cp big :; srun cat big | cmp - big; gpuport logs -f $(sbatch --parsable --wrap 'echo done')"
    );
    assert_eq!(shell.says(&day), "done");
}

#[tokio::test]
async fn directly_with_a_generated_or_a_given_certificate() {
    let ((mut portal, _), shell, smtp) =
        (Portal::with_admin(Setup::default()).await, Shell::new(), Smtp::start().await);
    portal.admin_refuses(&["setup", "--base-url", "http://gpu.example.org"], "unencrypted");
    portal.admin_refuses(
        &["setup", "--smtp-url", &format!("smtp://127.0.0.1:{}", free_port()), "--test-mail", "x@example.org"],
        "nothing is saved",
    );
    assert_eq!(fs::read_to_string(portal.data().join("gpuport.toml")).unwrap(), "");
    let port = set_up(
        &mut portal,
        &format!("--base-url localhost --smtp-url smtp://127.0.0.1:{} --test-mail x@example.org", smtp.port),
    )
    .await;
    assert_has(&smtp.mail("x@example.org", "A test").await.plain, "https://localhost");
    fs::copy(portal.data().join("https-localhost.crt"), shell.home.join("trusted.pem")).unwrap();
    does_a_days_work(&shell, port);
    let headers = |port: u16| {
        format!("curl -sSf --noproxy '*' --cacert trusted.pem -D - -o /dev/null https://localhost:{port}/login")
    };
    assert_has(&shell.says(&headers(port)), "strict-transport-security");
    assert_ne!(shell.run(&format!("curl -s --noproxy '*' http://localhost:{port}/login")).0, 0);
    shell.says(&headers(set_up(&mut portal, "--from gpu@example.org").await));

    shell.says(CERTIFY);
    let port = set_up(
        &mut portal,
        &format!("--base-url localhost --certificate {0}/trusted.pem --key {0}/key.pem", shell.home.display()),
    )
    .await;
    shell.says(&headers(port));
    let port = set_up(&mut portal, "--base-url localhost:8443").await;
    shell.says(&format!("{}; {CERTIFY}", headers(port)));
    shell.is_refused(&headers(port), "certificate");
    portal.admin_says(&["reload"]);
    shell.says("openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 -out key.pem");
    portal.admin_refuses(&["reload"], "do not go together");
    shell.says(&headers(port));
}

#[tokio::test]
async fn behind_nginx_only_its_own_word_on_the_client_counts() {
    let ((mut portal, _), shell, outer) = (Portal::with_admin(Setup::default()).await, Shell::new(), free_port());
    let inner = set_up(&mut portal, &format!("--base-url https://localhost:{outer} --behind-proxy")).await;
    let site = include_str!("../packaging/nginx.conf")
        .replace("127.0.0.1:8080", &format!("127.0.0.1:{inner}"))
        .replace("listen 443", &format!("listen 127.0.0.1:{outer}"))
        .replace("/etc/letsencrypt/live/gpu.example.org/fullchain", "trusted")
        .replace("/etc/letsencrypt/live/gpu.example.org/privkey", "key");
    let folders =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat();
    fs::write(
        shell.home.join("nginx.conf"),
        format!("daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders} {site} }}"),
    )
    .unwrap();
    let _nginx = Process(
        shell
            .command(&format!("{CERTIFY}; exec /usr/sbin/nginx -e stderr -p . -c nginx.conf"))
            .process_group(0)
            .spawn()
            .unwrap(),
    );
    until("nginx listens", async || std::net::TcpStream::connect(("127.0.0.1", outer)).ok()).await;
    does_a_days_work(&shell, outer);

    let curl =
        "curl -s --noproxy '*' --cacert trusted.pem -o /dev/null -H 'X-Forwarded-For: 192.0.2.1' -w '%{redirect_url}'";
    shell.says(&format!("{curl} --interface 127.0.0.7 -d '' https://localhost:{outer}/proxied; {curl} --interface 127.0.0.8 -d '' {}/direct", portal.url));
    for (client, path) in [("127.0.0.7", "/proxied"), ("127.0.0.8", "/direct")] {
        assert_has(
            portal.output().lines().find(|line| line.contains(path)).unwrap(),
            &format!("\"client\":\"{client}\""),
        );
    }
    assert_eq!(
        shell.says(&format!("{curl} -H 'X-Forwarded-Proto: http' {}/login", portal.url)),
        format!("https://localhost:{outer}/login")
    );
}
