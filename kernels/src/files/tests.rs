use super::*;

fn market(text: &str) -> Result<Vec<f64>> {
    market::dense(text.as_bytes()).map(|array| array.values)
}

#[test]
fn matrix_market_is_read_as_people_write_it() {
    let same = [
        "%%MatrixMarket matrix array real general\n2\u{a0}2\n1\n-2.5\n-2.5\n0\n",
        "\u{feff}\n%%matrixmarket Matrix ARRAY Real Symmetric\r\n% a note\r\n\r\n 2\t2\r\n1.0D0\r\n-5/2\r\n0",
        "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 1\n2 1 -2\n\n2 1 -.5e0\n\n",
    ];
    same.into_iter().for_each(|text| assert_eq!(market(text).unwrap(), [1.0, -2.5, -2.5, 0.0], "{text}"));
    assert_eq!(market("%%MatrixMarket matrix array integer skew-symmetric\n2 2\n3").unwrap(), [0.0, -3.0, 3.0, 0.0]);
    for (rest, cause) in
        [("symmetric\n2 2 2\n1 2 1\n2 1 1", "other triangle"), ("skew-symmetric\n2 2 1\n1 1 3", "diagonal")]
    {
        let why = market(&format!("%%MatrixMarket matrix coordinate real {rest}")).unwrap_err().to_string();
        assert!(why.contains(cause), "{why}");
    }
    for (body, cause) in [
        ("2 2 2\n1 1 1", "cut short"),
        ("2 2 1\n3 1 1", "line 3 must start"),
        ("2 2 1\n1 1 nan", "NaN"),
        ("2 2 1\n1 1 1,5", "not a number"),
        ("2 2 0\n1 1 1", "past the 0"),
        ("4000000000 4000000000 0", "MiB of memory"),
    ] {
        let why = market(&format!("%%MatrixMarket matrix coordinate real general\n{body}")).unwrap_err().to_string();
        assert!(why.contains(cause), "{body}: {why}");
    }
}

#[test]
fn what_is_written_is_read_again_and_damage_never_panics() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(9));
    for round in 0..300 {
        let (array, path) = (
            Array::<f32>::random(&[random.usize(1..6), random.usize(1..6)], round).unwrap(),
            folder.path().join(["a.npy", "a.mtx"][round as usize % 2]),
        );
        array.write(&path).unwrap();
        assert_eq!(Array::<f32>::read(&path).unwrap(), array);
        assert_eq!(array.transposed().transposed(), array);
        let mut bytes = std::fs::read(&path).unwrap();
        std::fs::write(&path, &bytes[..random.usize(..bytes.len() - 16)]).unwrap();
        assert!(Array::<f32>::read(&path).is_err());
        let place = random.usize(..bytes.len());
        bytes[place] = random.choice(*b"09 \n(,%-\xff").unwrap();
        std::fs::write(&path, bytes).unwrap();
        assert!(
            Array::<f32>::read(&path).ok().is_none_or(|read| read.values.len() == read.shape.iter().product::<usize>())
        );
    }
}
