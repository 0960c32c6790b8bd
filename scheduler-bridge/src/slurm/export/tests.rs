use chrono::DateTime;
use chrono_tz::Europe::Paris;

use super::*;

fn read(text: impl Into<Vec<u8>>, pass: Option<Pass>) -> Result<Vec<Ended>, String> {
    let mut all = Vec::new();
    for row in Export::open(io::Cursor::new(text.into()), Zone { zone: Paris, pass })? {
        match row.unwrap() {
            Row::Jobs(records) => all.extend(records.into_iter().map(|record| record.row)),
            Row::Bad { line, cause } => return Err(format!("line {line}: {cause}")),
            _ => {}
        }
    }
    Ok(all)
}

#[test]
fn a_file_reads_the_same_in_any_order_and_spelling() {
    let mut random = fastrand::Rng::with_seed(7);
    let header =
        ["JobID", "User", "Account", "State", "Start", "End", "ElapsedRaw", "AllocTRES", "JobName", "Priority"];
    for _ in 0..300 {
        let (mut order, separator) =
            (Vec::from_iter(0..header.len()), *random.choice(&["|", "|", ";", ",", "\t"]).unwrap());
        random.shuffle(&mut order);
        let (end, spelling) = (
            random.choice(["\n", "\r\n", "\r"]).unwrap(),
            random.choice(["%FT%T", "%F %T", "%s", "%FT%T%:z"]).unwrap(),
        );
        let line = |cells: &[String]| {
            let quoted = |at: &usize| {
                if separator == "|" { cells[*at].clone() } else { format!("\"{}\"", cells[*at].replace('"', "\"\"")) }
            };
            Vec::from_iter(order.iter().map(quoted)).join(separator) + end
        };
        let mut text = format!("\u{feff}Jobs of autumn{end}{end}") + &line(&header.map(str::to_lowercase));
        let mut expected = Vec::new();
        for id in 1..20 {
            // Around the night when the clocks go back.
            let (start, seconds, gpus) =
                (1_792_886_400 + random.i64(-9000..9000), random.i64(0..9000), random.i64(1..9));
            let [from, until] = [start, start + seconds]
                .map(|at| DateTime::from_timestamp(at, 0).unwrap().with_timezone(&Paris).format(spelling));
            let name = random.choice(["a|b", "\"q\" 1", "=x;y,z", "обучение", "|"]).unwrap();
            let cells = format!("{id}~u~lab~Cancelled by 7~{from}~{until}~{seconds}~cpu=1,gres/gpu={gpus}~{name}~5");
            text += &line(&Vec::from_iter(cells.split('~').map(String::from)));
            text += &line(&Vec::from_iter(cells.replacen("~u~", ".batch~~", 1).split('~').map(String::from)));
            text += if random.bool() { end } else { "" };
            expected.push((id, seconds, gpus, name.to_owned(), start));
        }
        let bytes = if random.bool() {
            text.clone().into()
        } else {
            Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))
        };
        let rows = read(bytes, None).unwrap();
        assert_eq!(rows.len(), expected.len());
        for (Ended { job, elapsed_seconds, ended_at, .. }, (id, seconds, gpus, name, start)) in
            rows.into_iter().zip(expected)
        {
            assert_eq!((job.key.id, elapsed_seconds, job.tres.gpus, job.name), (id, seconds, gpus, name), "{text}");
            // A run that lies wholly in the repeated hour may be taken for an hour earlier.
            assert!(
                [start, start - 3600].contains(&job.started_at.unwrap())
                    && ended_at == job.started_at.unwrap() + seconds,
                "{text}"
            );
        }
    }
}

#[test]
fn a_bad_row_is_named_by_its_line_and_its_cause() {
    let header = "JobID|User|Account|State|Start|End|AllocTRES\n";
    let good = "1|u|lab|COMPLETED|2026-10-25T01:00:00|2026-10-25T04:00:00|gres/gpu=1\n";
    assert_eq!(read(format!("{header}{good}"), None).unwrap()[0].elapsed_seconds, 4 * 3600);
    let faults = [
        ("1|", "x|", "JobID is “x”"),
        ("|u|", "||", "User is “”"),
        ("COMPLETED", "DONE", "no state"),
        ("2026-10-25T01:00:00", "01/02/2026 01:00", "no time like"),
        ("2026-10-25T01:00:00", "2026-03-29T02:30:00", "Europe/Paris skips"),
        ("2026-10-25T01", "2026-10-26T01", "End is before Start"),
        ("2026-10-25T01", "2026-10-25T02", "comes twice"),
        ("2026-10-25T04:00:00", "Unknown", "though the job has ended"),
        ("gpu=1", "gpu=two", "no list of resources"),
        ("gpu=1", "gpu=-1", "no list of resources"),
        ("|gres/gpu=1", "", "this line 6"),
        ("gpu=1", "gpu=1|more", "this line 8"),
        (good, "JobID|Account|User|State|Start|End|AllocTRES", "header differs"),
    ];
    for (sound, wrong, cause) in faults {
        let error = read(format!("{header}{good}\n{}", good.replacen(sound, wrong, 1)).replace('\n', "\r\n"), None)
            .unwrap_err();
        assert!(error.starts_with("line 4: ") && error.contains(cause), "{error}");
    }
    let open = format!("{header}{}", good.replace("T01", "T02"));
    let lengths = [Pass::First, Pass::Second].map(|pass| read(open.clone(), Some(pass)).unwrap()[0].elapsed_seconds);
    assert_eq!(lengths, [3 * 3600, 2 * 3600]);
    assert!(read(good, None).unwrap_err().contains("no line names the columns"));
    assert!(read("JobID|User|End\n", None).unwrap_err().contains("lacks Account, State, Start and AllocTRES"));
}
