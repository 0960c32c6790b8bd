use super::*;

const CPU: Machine = Machine { card: None, repeat: 1 };

#[test]
fn the_cpu_passes_its_checks() {
    crate::self_test::libraries(&CPU).unwrap();
}

#[test]
fn one_wrong_entry_fails_the_check() {
    let [a, b] = &[1, 2].map(|seed| Array::<f32>::random(&[100, 100], seed).unwrap());
    let (mut c, ()) = multiply(None, (a, b), |product| product()).unwrap();
    for (index, damage) in [(0, 0.01), (5050, -0.01), (9999, f32::NAN)] {
        let right = c.values[index];
        c.values[index] += damage;
        assert!(matches!(check::of_random_product(a, b, &c), Err(Error::WrongResult(_))), "{index}");
        c.values[index] = right;
    }
}

#[test]
fn a_singular_matrix_is_told_from_a_badly_scaled_one() {
    for (size, seed) in [3, 4, 17, 60].into_iter().flat_map(|size| (0..10).map(move |seed| (size, seed))) {
        let (mut a, b) = (Array::<f64>::random(&[size; 2], seed).unwrap(), Array::random(&[size], 0).unwrap());
        a.values[..size].iter_mut().for_each(|entry| *entry *= 1e-150);
        a.values.iter_mut().skip(1).step_by(size).for_each(|entry| *entry *= 1e3);
        assert!(solve(&CPU, &a, &b, Method::Lu).is_ok(), "{size} {seed}");
        let mut a = Array::<f64>::random(&[size; 2], seed).unwrap();
        (0..size)
            .for_each(|column| a.values[column] = 0.3 * a.values[size + column] - 0.7 * a.values[2 * size + column]);
        assert!(
            solve(&CPU, &a, &b, Method::Lu).is_err_and(|error| error.to_string().contains("singular")),
            "{size} {seed}"
        );
    }
}
