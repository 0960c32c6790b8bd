use std::process::Command;

use super::*;

fn read(text: &str) -> Script {
    Script::read(text, &Site::load("lille").unwrap())
}

fn awkward(random: &mut fastrand::Rng, alphabet: &[&str]) -> String {
    (0..random.usize(..10)).filter_map(|_| random.choice(alphabet).copied()).collect()
}

const NASTY: [&str; 30] = [
    "a",
    "1",
    " ",
    "\t",
    "\r",
    "'",
    "\"",
    "\\",
    "$(id)",
    "`",
    "#",
    ";",
    "&",
    "*",
    "%j",
    "=",
    "-",
    "--",
    "–",
    "—",
    "é",
    "\u{a0}",
    "\u{200b}",
    "\u{feff}",
    "\u{2028}",
    "#PBS -N x",
    "--time=5",
    "hetjob",
    ":",
    "“",
];

#[test]
fn any_name_or_path_is_read_back_as_it_was_written() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..2000 {
        let edits =
            ["job-name", "output", "chdir", "comment"].map(|option| Edit::set(option, awkward(&mut random, &NASTY)));
        let request = JobRequest::default().edited(&edits).unwrap();
        let text = write(&request, "true");
        let (written, edited) = (read(&text), read("#!/bin/bash\n\ntrue\n").edited(&edits));
        assert_eq!((&written.request, written.text(), edited.text()), (&request, text.as_str(), text.as_str()));
        assert_eq!((written.mistakes, written.warnings), (vec![], vec![]), "{text:?}");
    }
}

#[test]
fn bash_reads_back_every_quoted_word_and_none_starts_a_line() {
    let mut random = fastrand::Rng::with_seed(4);
    let words: Vec<_> = (0..2000).map(|_| awkward(&mut random, &[&NASTY[..], &["\n"; 4]].concat())).collect();
    let quoted = words.iter().map(|word| quote(word, Reader::Shell)).collect::<Vec<_>>().join(" ");
    assert!(!quoted.contains('\n'));
    let output = Command::new("bash").arg("-c").arg(format!("printf '%s\\0' {quoted}")).output();
    let printed = String::from_utf8(output.unwrap().stdout).unwrap();
    assert_eq!(printed.split_terminator('\0').collect::<Vec<_>>(), words);
}

#[test]
fn a_damaged_script_is_the_same_job_as_the_clean_one() {
    let clean = "#!/bin/bash\n#SBATCH --job-name=a–b\n#SBATCH -c 2 --time=1-00:00\n#SBATCH \
        --gres=gpu:L40S:1\n\nprintf 'a\rb – c'\n";
    let damaged = [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!(" {clean}"),
        clean.replace("#!/bin/bash\n", ""),
        clean.replace("#!/bin/bash\n#SBATCH --job-name=a–b", "#SBATCH --job-name=a–b\n#!/bin/bash"),
        clean.replace("H -", "H\u{a0}-").replace("c 2", "c\u{202f}2"),
        clean.replace("--", "–").replace("-c", "−c").replace("job-name", "job‑name"),
        clean.replace("--", "—-").replace("1-00", "1–00"),
        clean.replace("L40S", "l40s"),
    ];
    for text in damaged {
        let script = read(&text);
        assert_eq!((script.text(), &script.mistakes), (clean, &vec![]), "{text:?}");
        assert!(script.warnings[0].message.starts_with("Repaired"));
    }
    assert_eq!(read("#!/bin/sh\r#SBATCH -t 5\rtrue\r").text(), "#!/bin/sh\n#SBATCH -t 5\ntrue\n");
    assert_eq!(read("#!/bin/sh\n#SBATCH -J a\u{a0}b\n").request.text("job-name"), Some("a\u{a0}b"));
}

#[test]
fn each_mistake_has_its_line_and_a_fix_that_sbatch_takes() {
    let cases = [
        ("--time=2h", "--time=02:00:00"),
        ("--time=1:00:00:00 # long", "--time=1-00:00:00 # long"),
        ("--walltime=01:00:00", "--time=01:00:00"),
        ("-time=30", "--time=30"),
        ("time=30", "--time=30"),
        ("--cpus=4", "--cpus-per-task=4"),
        ("--partiton gpuai", "--partition=gpuai"),
        ("--mem=1.5GiB -c 2", "--mem=1536M -c 2"),
        ("--mem=4 GB", "--mem=4GB"),
        ("--mem=4G (per node) -c 2", "--mem=4G -c 2 # (per node)"),
        ("--job-name = my fit", "--job-name=\"my fit\""),
        ("--job-name=“my fit”", "--job-name=\"my fit\""),
        ("--job-name=it's", "--job-name=it\\'s"),
        ("--comment=\"open", "--comment=\"open\""),
        ("--gres=gpu=2", "--gres=gpu:2"),
        ("--gres=gpu:2:L40S", "--gres=gpu:L40S:2"),
        ("--array=9-1%2", "--array=1-9%2"),
        ("--ntasks=0", "--ntasks=1"),
        ("--dependency=after_ok:7", "--dependency=afterok:7"),
        ("--mail-type=DONE", "--mail-type=END"),
        ("--mail-type=BEGIN, END", "--mail-type=BEGIN,END"),
        ("--exclusive user", "--exclusive=user"),
        ("--requeue=yes", "--requeue"),
        ("--begin=now+2h", "--begin=now+120minutes"),
        ("-c 2 --array=1-$N", "-c 2"),
        ("--time --mem=1G", "--mem=1G"),
    ];
    for (wrong, right) in cases {
        let script = read(&format!("# no shebang\n#SBATCH {wrong}\ntrue\n"));
        let [mistake] = &script.mistakes[..] else { panic!("{wrong}: {:?}", script.mistakes) };
        let mended = script.edited(&mistake.fixes[0].edits);
        assert_eq!(
            (mistake.line, mended.text().lines().nth(2).unwrap()),
            (Some(2), format!("#SBATCH {right}").as_str())
        );
        assert_eq!((mended.mistakes, mended.request), (vec![], script.request), "{wrong}");
    }
}

#[test]
fn what_sbatch_ignores_is_ignored_with_a_warning() {
    let script =
        read("#!/bin/bash\n# SBATCH -c 2\n #SBATCH -N 1\n##SBATCH -n 3\n# sbatch -H job.sh\nset -e\n#SBATCH -t 5\n");
    assert_eq!(script.request, JobRequest::default());
    assert_eq!(script.warnings.iter().map(|warning| warning.line.unwrap()).collect::<Vec<_>>(), [2, 3, 7]);
    let mended = script.edited(&script.warnings[2].fixes[0].edits);
    assert_eq!((mended.request.text("time"), mended.warnings.len()), (Some("5"), 2));
}

#[test]
fn an_edit_touches_nothing_else() {
    let script =
        read("#!/bin/sh\n# why\n#SBATCH -t 1\n#SBATCH -Hc4 -t 5  # short\n#PBS -l mem=1gb,walltime=9\n# how\nrun\n");
    let edited = script.edited(&[
        Edit::set("time", "7"),
        Edit::set("cpus-per-task", 2),
        Edit::set("qos", "x"),
        Edit::remove("hold"),
    ]);
    let expected = "#!/bin/sh\n# why\n#SBATCH --cpus-per-task=2  # short\n#SBATCH --mem=1g\n#SBATCH \
        --time=7\n#SBATCH --qos=x\n# how\nrun\n";
    assert_eq!((edited.text(), edited.body()), (expected, "# how\nrun\n"));
}

#[test]
fn no_text_breaks_the_reader_and_fixes_lead_to_a_script_without_mistakes() {
    let pieces = [
        "\n#SBATCH ",
        "\n#SBATCH -",
        "\n#PBS -l ",
        "\n",
        "--gres=gpu:",
        "--array=",
        "--begin=",
        "-d",
        "--signal",
        "--mem",
        "t",
        "N",
        "9",
        "+",
        "@",
        "%",
    ];
    let (mut random, site) = (fastrand::Rng::with_seed(5), Site::default());
    for _ in 0..4000 {
        let text = format!(
            "#SBATCH {}{}",
            awkward(&mut random, &[&NASTY[..], &pieces, &pieces].concat()),
            awkward(&mut random, &pieces)
        );
        let mut script = Script::read(&text, &site);
        for _ in 0..40 {
            let Some(fix) = script.mistakes.iter().find_map(|mistake| mistake.fixes.first()) else { break };
            script = script.edited(&fix.edits);
        }
        assert!(
            script.mistakes.iter().all(|mistake| mistake.message.contains("heterogeneous")),
            "{text:?} became {script:?}"
        );
    }
}
