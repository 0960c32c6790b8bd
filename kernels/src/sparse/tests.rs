use std::collections::BTreeSet;

use super::*;

#[test]
fn a_packed_matrix_multiplies_as_its_entries_do_also_from_its_file() {
    let (folder, mut widths, mut has_tail) = (tempfile::tempdir().unwrap(), BTreeSet::new(), false);
    for (seed, (size, reach)) in
        [(1, 1), (31, 9), (33, 33), (999, 50), (999, 900), (150_001, 150_000)].into_iter().enumerate()
    {
        let (entries, x, path) = (
            random(size, reach, seed as u64),
            Array::<f64>::random(&[size + 3], 1).unwrap().values,
            folder.path().join("a"),
        );
        let mut expected = vec![0.0; size + 40];
        entries.iter().for_each(|(row, column, value)| expected[*row as usize] += value * x[*column as usize]);
        files::write(&path, |file| Packed::of([size + 40, size + 3], entries).write(file)).unwrap();
        let mut matrix = read::matrix(&path).unwrap();
        let found = multiply(&matrix, &x, matrix.rows, 1).unwrap().0;
        assert!(found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-12), "{size}");
        widths.extend(matrix.slices.windows(2).filter(|pair| pair[0][0] < pair[1][0]).map(|pair| pair[0][3]));
        has_tail |= !matrix.tail.is_empty();
        matrix.bases[0] += size as i32 + 3;
        files::write(&path, |file| matrix.write(file)).unwrap();
        assert!(read::matrix(&path).is_err_and(|error| error.to_string().contains("damaged")));
    }
    assert!(has_tail && widths == BTreeSet::from([0, 1, 2, 4]), "{widths:?}");
}
