use super::*;

#[test]
fn times_are_read_as_sbatch_and_people_write_them() {
    let cases = [
        ("90", 90),
        ("20:00", 20),
        ("0:01", 1),
        ("01:30:01", 91),
        ("2-6", 3240),
        ("1-00:30", 1470),
        ("1-00:00:30", 1441),
        ("1.5 h", 90),
        ("0.1h", 6),
        (" 1d 12H ", 2160),
        ("1h30m", 90),
        ("45 seconds", 1),
    ];
    for (text, minutes) in cases {
        assert_eq!(text.parse(), Ok(Minutes(minutes)), "{text}");
    }
    for text in ["", "-5", "1:2:3:4", "1-:5", "h", "1.5", "1,5h", "2 weeks", "1h30", "1e3", "+5", "１h"] {
        assert!(text.parse::<Minutes>().is_err(), "{text}");
    }
}

#[test]
fn memory_needs_a_unit() {
    for (text, size) in [("512M", 512), ("4 gb", 4096), ("1.5GiB", 1536), ("1T", 1 << 20)] {
        assert_eq!(text.parse(), Ok(MebiBytes(size)), "{text}");
    }
    assert!("16".parse::<MebiBytes>().unwrap_err().contains("16G"));
    for text in ["", "G", "-1G", "1,5G", "4 GX"] {
        assert!(text.parse::<MebiBytes>().is_err(), "{text}");
    }
}

#[test]
fn what_is_written_reads_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let (time, size) = (Minutes(random.i64(0..1_000_000)), MebiBytes(random.i64(0..100_000) << random.u8(0..11)));
        assert_eq!(time.slurm().parse(), Ok(time));
        assert_eq!(time.to_string().parse(), Ok(time));
        assert_eq!(size.to_string().parse(), Ok(size));
    }
}

#[test]
fn no_text_reads_as_a_negative_amount() {
    let mut random = fastrand::Rng::with_seed(2);
    let alphabet: Vec<char> = "0199999.:- hdmsGé∞".chars().collect();
    for _ in 0..50_000 {
        let text: String = (0..random.usize(..30)).filter_map(|_| random.choice(&alphabet)).collect();
        assert!(text.parse().ok().is_none_or(|Minutes(minutes)| minutes >= 0), "{text}");
        assert!(text.parse().ok().is_none_or(|MebiBytes(size)| size >= 0), "{text}");
    }
}

#[test]
fn prices_are_whole_thousandths_and_round_to_nearest() {
    assert_eq!(Price::try_from(0.335), Ok(Price(335)));
    for factor in [0.0001, -1.0, f64::NAN, 1e9] {
        assert!(Price::try_from(factor).is_err(), "{factor}");
    }
    assert_eq!(Price(333).of(GpuSeconds(10)), GpuSeconds(3));
    assert_eq!(Price(350).of(GpuSeconds(10)), GpuSeconds(4));
}

#[test]
fn hours_never_hide_a_small_amount() {
    let cases = [(0, "0.00"), (3, "<0.01"), (-3, "−0.01"), (5400, "1.50"), (-3_600_000_036, "−1,000,000.01")];
    for (seconds, text) in cases {
        assert_eq!(GpuSeconds(seconds).in_hours(), text);
    }
}
