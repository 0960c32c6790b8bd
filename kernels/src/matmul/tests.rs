use super::*;
use crate::Device;

fn options(device: Device, size: u32, precision: Precision) -> Options {
    let resources = Resources { device, threads: None };
    Options { size, precision, seconds: 0, seed: size.into(), out: None, resources }
}

fn passes_its_check(device: Device) {
    for precision in [Precision::F32, Precision::F64] {
        for size in [1, 2, 7, 33, 130] {
            let report = report(&options(device, size, precision)).unwrap();
            assert!(report.error <= report.tolerance && report.gflops > 0.0, "{report:?}");
        }
    }
}

#[test]
fn the_cpu_passes_its_check() {
    passes_its_check(Device::Cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn the_gpu_passes_its_check() {
    passes_its_check(Device::Cuda);
}

#[test]
fn a_known_product_comes_out_by_columns() {
    let mut matrices = Matrices { size: 2, a: vec![1.0, 3.0, 2.0, 4.0], b: vec![5.0, 7.0, 6.0, 8.0], c: vec![0.0; 4] };
    cpu::multiply(&options(Device::Cpu, 2, Precision::F64), &mut matrices).unwrap();
    assert_eq!(matrices.c, [19.0, 43.0, 22.0, 50.0]);
}

#[test]
fn one_wrong_entry_fails_the_check() {
    let options = options(Device::Cpu, 100, Precision::F32);
    let mut matrices = Matrices::<f32>::random(&options).unwrap();
    cpu::multiply(&options, &mut matrices).unwrap();
    for (index, damage) in [(0, 0.01), (5050, -0.01), (9999, f32::NAN)] {
        let right = matrices.c[index];
        matrices.c[index] += damage;
        assert!(matches!(check::verify(&matrices), Err(Error::WrongResult { .. })), "{index}");
        matrices.c[index] = right;
    }
}
