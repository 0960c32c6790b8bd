//! No input may make a parser panic, overflow, hang or fill the memory. `PARSER` says which one is fed.
#![no_main]
#![expect(clippy::unwrap_used, clippy::panic)]

use std::sync::LazyLock;

use kernels::Call;
use scheduler_bridge::draft::{Draft, Values};
use scheduler_bridge::request::Array;
use scheduler_bridge::rules::{Court, Standing};
use scheduler_bridge::script::Script;
use scheduler_bridge::site::{Site, hostlist};
use scheduler_bridge::slurm::Tres;
use scheduler_bridge::slurm::export::{Export, Zone};
use scheduler_bridge::units::{MebiBytes, Minutes};

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").unwrap());
static SITE: LazyLock<Site> = LazyLock::new(|| Site::parse(&Site::text("lille").unwrap()).unwrap());

fn script(text: &str) {
    let script = Script::read(text, &SITE);
    for problem in Court::of(&SITE, &Standing::default(), 0).judge(&script).problems {
        problem.fixes.iter().for_each(|fix| drop(script.edited(&fix.edits)));
    }
    Draft::new(&SITE, text, &Values::from([("gpus".into(), "2".into())]), &Values::new(), None);
}

fn values(text: &str) {
    let _ = (text.parse::<Minutes>(), text.parse::<MebiBytes>(), text.parse::<Array>().map(|array| array.count()));
    let _ = (hostlist::expand(text, 1000), Tres::read(text), Site::parse(text));
}

/// As a dense, a sparse and an exact matrix.
fn matrix(bytes: &[u8]) {
    std::fs::write("matrix", bytes).unwrap();
    for kernel in ["solve", "spmv", "exact-solve"] {
        let _ = Call::parse([kernel, "matrix", "matrix"].map(String::from)).unwrap().kernel.work();
    }
    let _ = kernels::pack("matrix".as_ref(), "/absent/packed".as_ref());
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "script" => script(&text),
        "values" => values(&text),
        "matrix" => matrix(bytes),
        "sacct" => {
            let zone = Zone { zone: chrono_tz::Europe::Paris, pass: None };
            Export::open(std::io::Cursor::new(bytes.to_vec()), zone)
                .into_iter()
                .flatten()
                .take_while(Result::is_ok)
                .for_each(drop);
        }
        "log" => {
            let mut screen = frontend::Screen::default();
            screen.feed(&text);
            let html = screen.take_settled() + &screen.html();
            assert!(html.split('<').skip(1).all(|tag| tag.trim_start_matches('/').starts_with("span")), "{html}");
        }
        other => panic!("there is no parser {other}"),
    }
});
