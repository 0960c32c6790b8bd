use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::jobs::{read_queue, read_records};
use super::plan::{Account, Charge, EXISTS, Member, Thing, Wanted};
use super::tres::node_cards;
use super::*;
use crate::command::Ran;
use crate::rules::Raise;
use crate::scheduler::JobState;
use crate::site::Site;
use crate::units::{MebiBytes, Minutes, Price};

const MARK: &str = "|8f3a";

/// A row of sacct's, from its first fourteen fields.
fn record(fields: &str, name: &str) -> String {
    format!("{fields}|gpu1|main|normal|/home/u|sbatch job.sh|").replace('|', MARK) + name + MARK + "\n"
}

#[test]
fn a_gpu_counts_once_however_it_is_listed() {
    for (list, gpus) in [
        ("gres/gpu:a100=1", 1),
        ("gres/gpu:a100=1,gres/gpu=1", 1),
        ("cpu=2,gres/gpu:a2=1,gres/gpu:a800=1,gres/gpu=2,gres/gpumem=4G,gres/gpuutil=90", 2),
        ("billing=4,gres/gpu=2", 2),
        ("cpu=1,gres/shard=3", 0),
        ("", 0),
    ] {
        assert_eq!(Tres::read(list).gpus, gpus, "{list}");
    }
    assert_eq!(Tres::read("gres/gpu:h200_4g.71gb=2").typed, [("h200_4g.71gb".into(), 2)].into());
    assert_eq!(
        ["mem=1500M", "mem=62.50G", "mem=2048"].map(|list| Tres::read(list).memory),
        [1500, 64000, 2048].map(MebiBytes)
    );
}

#[test]
fn a_nodes_cards_are_read_in_each_spelling() {
    for (gres, expected) in [
        ("gpu:4(S:0-1)", vec![("gpu", 4)]),
        ("gpu:(null):4(IDX:0-3)", vec![("gpu", 4)]),
        ("gpu:h100:5(IDX:0-2,4-5)", vec![("h100", 5)]),
        ("gpu:h200:0(IDX:N/A)", vec![("h200", 0)]),
        ("gpu:a2:1(S:0),gpu:a2:1(S:1),shard:a2:8(0/4,1/4),gpu:1g.10gb:7", vec![("1g.10gb", 7), ("a2", 2)]),
        ("(null)", vec![]),
    ] {
        assert_eq!(
            node_cards(gres),
            expected.into_iter().map(|(name, count)| (name.into(), count)).collect(),
            "{gres}"
        );
    }
}

#[test]
fn cards_keep_their_agreed_price_and_an_untracked_type_comes_from_the_node() {
    let node = |name, gpus| format!("[[nodes]]\nnames = '{name}'\ncpus = 1\nmemory = '1G'\ngpus = {{ {gpus} }}\n");
    let site = format!(
        "[gpus.A100]\nprice = 2\n[gpus.t4]\nprice = 0.5\n{}{}",
        node("a", "A100 = 4"),
        node("b", "A100 = 1, t4 = 2")
    );
    let (site, agreed) = (Site::parse(&site).unwrap(), [("t4".into(), Price(400))].into());
    for (list, nodes, expected) in [
        ("gres/gpu=2", "a", "A100 2 2000"),
        ("gres/gpu:a100=1,gres/gpu=3", "b", "A100 1 2000, t4 2 400"),
        ("gres/gpu:new=1", "c", "new 1 1000"),
        ("gres/gpu=1", "c", "gpu 1 1000"),
    ] {
        let cards = Tres::read(list).cards(nodes, &site, &agreed);
        let cards: Vec<_> =
            cards.iter().map(|card| format!("{} {} {}", card.gpu_type, card.count, card.price)).collect();
        assert_eq!(cards.join(", "), expected);
    }
}

#[test]
fn records_tell_runs_from_jobs_that_never_ran() {
    let rows = [
        "14_[3-4%2]|14|c|u|lab|CANCELLED by 1001|100|None|150|0|Partition_Limit||gres/gpu=1|0:0",
        "14_1|15|c|u|lab|REQUEUED|100|110|120|10|UNLIMITED|gres/gpu=1|gres/gpu=1|0:0",
        "14_1|15|c|u|lab|FAILED|120|130|145|10|5|gres/gpu=1|gres/gpu=1|0:9",
        "14_1.batch|15.batch|c||lab|FAILED|130|130|145|10||gres/gpu=1||0:9",
        "16|16|c|u|lab|RUNNING|130|130|Unknown|10|5|gres/gpu=1|gres/gpu=1|0:0",
        "17|17|c|u|lab|VAPORISED|140|141|142|1|5|gres/gpu=1|gres/gpu=1|3:0",
    ];
    let found = read_records(&rows.map(|row| record(row, "name")).concat(), MARK).unwrap();
    let seen: Vec<_> =
        found.iter().map(|row| (row.job.key.task, row.attempt_key(), row.state(), row.exit_code)).collect();
    let expected = [
        (Some(1), Some("c 15 100 110"), JobState::Requeued, 0),
        (Some(3), None, JobState::Cancelled, 0),
        (Some(4), None, JobState::Cancelled, 0),
        (Some(1), Some("c 15 120 130"), JobState::Failed, 137),
        (None, Some("c 17 140 141"), JobState::Failed, 3),
    ];
    assert_eq!(seen, expected.map(|(task, key, state, code)| (task, key.map(String::from), state, code)));
    assert_eq!((found[3].job.odd_state(), found[4].job.odd_state()), (None, Some("VAPORISED")));
    assert_eq!((found[0].job.limit, found[1].job.limit), (Some(Minutes::UNLIMITED), None));
}

#[test]
fn no_name_breaks_or_forges_a_row_and_cut_output_is_never_taken_for_whole() {
    let mut random = fastrand::Rng::with_seed(6);
    let pieces = ["|", "\n", "|\n", "8f3", "�", "é", " ", "7|7|c|u|lab|COMPLETED|1|2|3|1|", "\r"];
    for _ in 0..300 {
        let mut name = || (0..random.usize(0..8)).filter_map(|_| random.choice(pieces)).collect::<String>();
        let names = [name(), name(), name()];
        let row = |(id, name): (usize, &String)| {
            record(&format!("{id}|{id}|c|u|lab|COMPLETED|1|2|3|1|5|cpu=1|cpu=1|0:0"), name)
        };
        let text: String = (1..).zip(&names).map(row).collect();
        let found: Vec<_> = read_records(&text, MARK).unwrap().into_iter().map(|row| row.job.name).collect();
        assert_eq!(found, names.each_ref().map(|name| name.replace(['\n', '\r'], " ")));
        let cut = &text[..text.floor_char_boundary(random.usize(1..text.len()))];
        assert!(
            read_records(cut, MARK).is_err()
                || (1..3).any(|rows| (1..).zip(&names).take(rows).map(row).collect::<String>() == cut)
        );
        assert!(read_queue(&text, MARK).is_err());
    }
}

#[test]
fn an_id_means_submitted_and_only_a_verdict_means_refused() {
    let ran = |code: Option<i32>, output: &str, errors: &str| {
        Receipt::of(&Ran {
            status: code.map(|code| ExitStatus::from_raw(code << 8)),
            output: output.into(),
            errors: errors.into(),
        })
    };
    assert_eq!(
        ran(Some(1), "note\n12;east\n", "sbatch: error: lua: low quota\n"),
        Receipt::Taken(12, "sbatch: error: lua: low quota".into())
    );
    assert_eq!(ran(None, "12\n", ""), Receipt::Taken(12, String::new()));
    let failed = "sbatch: error: Batch job submission failed:";
    assert_eq!(
        ran(Some(1), "", &format!("{failed} Invalid qos specification")),
        Receipt::Refused("Slurm refused it: Invalid qos specification.".into())
    );
    assert!(matches!(
        ran(Some(1), "", &format!("lua: no connection allowed\n{failed} Access denied")),
        Receipt::Refused(_)
    ));
    for doubtful in [
        ran(None, "", ""),
        ran(Some(0), "", ""),
        ran(Some(1), "", &format!("{failed} Socket timed out on send/recv operation")),
    ] {
        assert!(matches!(doubtful, Receipt::Unknown(_)), "{doubtful:?}");
    }
}

#[test]
fn reasons_come_in_plain_words_or_as_they_are() {
    for (reason, words) in [
        ("ReqNodeNotAvail, UnavailableNodes:gpu1", "are down, drained or reserved"),
        ("QOSMaxGRESPerUser", "room under the limit on GPUs of its QoS"),
        ("AssocMaxWallDurationPerJobLimit", "limit on time that its project sets for one job"),
        ("FedJobLock", "Slurm says: FedJobLock"),
    ] {
        assert!(reasons::plain(reason).contains(words), "{}", reasons::plain(reason));
    }
}

/// An account, a user, and limits.
type Row<'a> = (&'a str, &'a str, &'a [(&'a str, i64)]);

fn actual(rows: &[Row]) -> Associations {
    let row = |(account, user, limits): &Row| {
        let limits: BTreeMap<_, _> = limits.iter().map(|(name, value)| ((*name).into(), *value)).collect();
        let association = Association { own: limits.clone(), limits, gpu_minutes_used: 30, ..Default::default() };
        (((*account).into(), (*user).into()), association)
    };
    Associations { all: rows.iter().map(row).collect(), users: [("gone".into(), ("lab".into(), false))].into() }
}

#[test]
fn a_plan_touches_only_what_is_the_portals_and_puts_back_what_it_found() {
    let raise = Raise { time_minutes: Some(Minutes(600)), gpus: Some(2), jobs: Some(50), qos: vec!["high".into()] };
    let members = [("kept".into(), Member { raise, gpu_minutes: None }), ("bad name".into(), Member::default())].into();
    let lab = Account { gpu_minutes: Some(100), barred_types: Vec::new(), members };
    let mut wanted = Wanted { accounts: [("lab".into(), lab)].into(), ..Wanted::default() };
    let charge: Charge =
        [(Thing::new("lab", "gone", EXISTS), Some(1)), (Thing::new("other", "gone", EXISTS), Some(1))].into();
    let own: &[_] = &[("MaxWall", 60), ("MaxTRES=gres/gpu", 4)];
    let before = actual(&[
        ("lab", "", &[]),
        ("lab", "kept", own),
        ("lab", "gone", &[]),
        ("lab", "hand", &[]),
        ("other", "gone", &[]),
    ]);
    let plan = wanted.plan(&charge, &before);
    let expected = [
        "modify account where name=lab cluster=c set GrpTRESMins=gres/gpu=130",
        "modify user where name=gone account=lab cluster=c set GrpSubmitJobs=0",
        "modify user where name=kept account=lab cluster=c set MaxWall=600",
        "modify user where name=kept account=lab cluster=c set QOS+=high",
        "modify user where name=gone cluster=c set DefaultAccount=other",
        "delete user where name=gone account=lab cluster=c",
    ];
    assert_eq!(
        (plan.commands("c", &before), plan.strangers),
        (expected.map(String::from).to_vec(), vec![("lab".into(), "hand".into())])
    );

    let raised: &[_] = &[("MaxWall", 600), ("QOS=high", 1)];
    let after =
        actual(&[("lab", "", &[("GrpTRESMins=gres/gpu", 130)]), ("lab", "kept", raised), ("other", "gone", &[])]);
    let left = wanted.plan(&plan.charge, &after);
    assert_eq!(
        (Vec::from_iter(left.steps.iter().map(plan::Step::in_words)), left.commands("c", &after)),
        (vec!["Add bad name to lab".into()], vec![])
    );
    let lab = wanted.accounts.get_mut("lab").unwrap();
    (lab.gpu_minutes, lab.members) = (Some(-5), [("kept".into(), Member::default())].into());
    let words: Vec<_> = wanted.plan(&plan.charge, &after).steps.iter().map(plan::Step::in_words).collect();
    let expected = [
        "Set the GPU-minutes (GrpTRESMins) of lab from 130 to 0",
        "Set MaxWall of kept in lab from 10 h to 1 h",
        "Take the QoS high from kept in lab",
    ];
    assert_eq!(words, expected);
}
