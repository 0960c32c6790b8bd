use super::*;

/// In f64, with the standard library's functions.
fn error(task: &Task, weights: &[f64]) -> f64 {
    let (mut values, mut sum) = (Vec::new(), 0.0);
    for (step, inputs) in task.inputs.values.chunks(task.width).enumerate() {
        let last = if step % task.steps == 0 { vec![0.0; task.neurons] } else { values };
        let sources = Vec::from_iter(last.into_iter().chain(inputs.iter().map(|input| f64::from(*input))).chain([1.0]));
        let neuron = |(own, code): (&[f64], &u8)| {
            let z: f64 = own.iter().zip(&sources).map(|(weight, source)| weight * source).sum();
            [z, 1.0 / (1.0 + (-z).exp()), z.tanh(), z.max(0.0), (-z * z).exp(), z / (1.0 + z.abs())][usize::from(*code)]
        };
        values = weights.chunks(task.sources()).zip(&task.activations).map(neuron).collect();
        let targets = &task.targets[step * task.outputs..][..task.outputs];
        sum += targets.iter().zip(&values).map(|(wanted, found)| (f64::from(*wanted) - found).powi(2)).sum::<f64>();
    }
    sum / task.targets.len() as f64
}

#[test]
fn the_error_and_its_gradient_agree_with_finite_differences() {
    for (seed, sizes) in [[1, 1, 1], [7, 2, 3], [19, 1, 2]].into_iter().enumerate() {
        let (task, weights) = Task::random(1, sizes, [2, 9], seed as u64).unwrap();
        let wide = Vec::from_iter(weights.iter().map(|weight| f64::from(*weight)));
        assert!(
            (f64::from(task.errors(&task.simulate(None, &weights).unwrap())[0]) - error(&task, &wide)).abs() < 1e-5
        );
        let mut trained = weights.clone();
        task.learn(None, &mut trained, 0..1, Rule { rate: 1.0, online: false }).unwrap();
        for place in 0..weights.len() {
            let [up, down] = [1e-6, -1e-6].map(|step| {
                let mut moved = wide.clone();
                moved[place] += step;
                error(&task, &moved)
            });
            let (found, expected) = (f64::from(weights[place] - trained[place]), (up - down) / 2e-6);
            assert!(
                (found - expected).abs() < 2e-5 * (1.0 + expected.abs()),
                "{sizes:?}, weight {place}: {found} for {expected}"
            );
        }
    }
}

#[test]
fn both_ways_learn_to_repeat_the_last_input() {
    for rule in [Rule { rate: 0.3, online: false }, Rule { rate: 0.05, online: true }] {
        let (mut task, mut weights) = Task::random(1, [4, 1, 1], [1, 40], 3).unwrap();
        (task.activations, task.targets) = (vec![0, 2, 2, 2], [&[0.0], &task.inputs.values[..39]].concat());
        (0..300).for_each(|_| task.learn(None, &mut weights, 0..1, rule).unwrap());
        assert!(task.errors(&task.simulate(None, &weights).unwrap())[0] < 0.005, "{rule:?}");
    }
}

#[test]
fn a_network_that_overflows_spoils_no_other() {
    let (mut task, mut weights) = Task::random(3, [5, 1, 1], [1, 200], 1).unwrap();
    let before = task.errors(&task.simulate(None, &weights).unwrap());
    task.activations[5..10].fill(0);
    weights[35..70].fill(50.0);
    assert_eq!(task.errors(&task.simulate(None, &weights).unwrap()), [before[0], f32::INFINITY, before[2]]);
}
