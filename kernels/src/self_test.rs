//! Holds a GPU's results against the CPU's, on random problems of odd sizes. Tests run the same with the host in its place.

use std::time::Duration;

use crate::dense::{self, Element, Method, Precision, check};
use crate::files::Array;
use crate::gpu::Gpu;
use crate::rnn::{Rule, Task};
use crate::sparse::packed::Packed;
use crate::sparse::{self, OnGpu};
use crate::{Error, Machine, Result, exact};

fn holds(what: String, holds: bool) -> Result {
    if holds { Ok(()) } else { Err(Error::WrongResult(what)) }
}

fn agree<T: Copy + Into<f64>>(what: &str, [found, expected]: [Vec<T>; 2], tolerance: f64) -> Result {
    let is_near = |(found, expected): (&T, &T)| {
        ((*found).into() - (*expected).into()).abs() <= tolerance * (1.0 + (*expected).into().abs())
    };
    holds(
        format!("{what} differs from the CPU's"),
        found.len() == expected.len() && found.iter().zip(&expected).all(is_near),
    )
}

pub fn own_kernels(gpu: &dyn Gpu) -> Result {
    for (seed, sizes) in [[1, 1, 1], [5, 3, 2], [33, 2, 33], [300, 1, 3]].into_iter().enumerate() {
        let (task, weights) = Task::random(3, sizes, [2, 7], seed as u64)?;
        agree(
            &format!("the simulation of {sizes:?}"),
            [task.simulate(Some(gpu), &weights)?, task.simulate(None, &weights)?],
            1e-4,
        )?;
        for online in [false, true].into_iter().filter(|_| sizes[0] < 100) {
            let mut both = [weights.clone(), weights.clone()];
            both.iter_mut()
                .zip([Some(gpu), None])
                .try_for_each(|(weights, gpu)| task.learn(gpu, weights, 1..3, Rule { rate: 0.02, online }))?;
            agree(&format!("the training of {sizes:?}"), both, 1e-5)?;
        }
    }
    for (seed, (size, reach)) in [(1, 1), (301, 50), (999, 900), (150_001, 150_000)].into_iter().enumerate() {
        let (matrix, x) =
            (Packed::of([size; 2], sparse::random(size, reach, seed as u64)), Array::<f64>::random(&[size], 1)?.values);
        let space = OnGpu::new(gpu, &matrix)?;
        agree(
            "a sparse product",
            [sparse::multiply(&space, &x, size, 1)?.0, sparse::multiply(&matrix, &x, size, 1)?.0],
            1e-12,
        )?;
        if size < 500 {
            let both = [
                sparse::conjugate_gradients(&space, &x, 1e-10, 500)?.0,
                sparse::conjugate_gradients(&matrix, &x, 1e-10, 500)?.0,
            ];
            agree("a solution by conjugate gradients", both, 1e-8)?;
        }
    }
    for (size, bits) in [(1, 9), (5, 70), (13, 8)] {
        let system = exact::random(size, bits, 1);
        holds(
            "an exact solution differs from the CPU's".into(),
            system.solve(Some(gpu), 1)?[1].texts() == system.solve(None, 2)?[1].texts(),
        )?;
    }
    Ok(())
}

fn solves<T: Element>(machine: &Machine, size: usize) -> Result {
    let (a, b) = (Array::<T>::random(&[size, size], 1)?, Array::<T>::random(&[size, 3], 2)?);
    let (wide, ()) = dense::multiply(machine.card.as_ref(), (&a, &b), |product| product())?;
    check::of_random_product(&a, &b, &wide)?;
    let (mut definite, ()) = dense::multiply(None, (&a, &a.transposed()), |product| product())?;
    definite.values.iter_mut().step_by(size + 1).for_each(|entry| *entry = T::nearest((*entry).into() + 1.0));
    for (a, method) in [(&a, Method::Lu), (&definite, Method::Cholesky)] {
        let residual = check::of_solution(a, &b, &dense::solve(machine, a, &b, method)?.0);
        holds(format!("{method:?} of {size} in {} leaves {residual:.1e}", T::NAME), residual < 20.0 * T::EPSILON)?;
        holds(
            format!("{method:?} takes a matrix of zeros"),
            matches!(dense::solve(machine, &Array::zeros(&a.shape)?, &b, method), Err(Error::Problem(_))),
        )?;
    }
    Ok(())
}

pub fn libraries(machine: &Machine) -> Result {
    [1, 2, 7, 33, 130].into_iter().try_for_each(|size| {
        dense::rate(machine, Precision::F32, size, 1, Duration::ZERO).and(dense::rate(
            machine,
            Precision::F64,
            size,
            1,
            Duration::ZERO,
        ))?;
        solves::<f32>(machine, size).and(solves::<f64>(machine, size))
    })
}

pub fn run(machine: &Machine) -> Result {
    own_kernels(machine.gpu()?.ok_or_else(|| Error::Problem("there is no GPU to test".into()))?)
        .and_then(|()| libraries(machine))?;
    println!("{} agrees with the CPU on every workload", machine.name());
    Ok(())
}
