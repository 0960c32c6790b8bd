//! The host in the place of a GPU. It runs the kernels' own source, compiled by g++.
#![expect(unsafe_code)]

use std::cell::RefCell;
use std::collections::HashMap;
use std::process::Command;

use super::{Gpu, SOURCE, Shape, card};
use crate::Result;

/// Fills new memory, and stands after its end.
const POISON: u64 = 0xfff4_dead_ffc0_dead;
const GUARD: usize = 64;

pub struct Shim {
    library: libloading::Library,
    memory: RefCell<HashMap<u64, Vec<u64>>>,
}

impl Shim {
    pub fn build() -> Self {
        let names = SOURCE.split("__global__ void ").skip(1).filter_map(|rest| rest.split('(').next());
        let entries = String::from_iter(names.map(|name| {
            format!("extern \"C\" int run_{name}(unsigned *shape, double *words, unsigned count) {{ return launch({name}, shape, words, count); }}\n")
        }));
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("all.cpp"), [include_str!("shim.h"), SOURCE, &entries].concat()).unwrap();
        let options = "-O1 -Wall -Werror -Wno-unknown-pragmas -fno-strict-aliasing -shared -fPIC -o all.so all.cpp";
        assert!(Command::new("g++").args(options.split(' ')).current_dir(&folder).status().unwrap().success());
        // SAFETY: the library has just been built from our own source.
        let library = unsafe { libloading::Library::new(folder.path().join("all.so")) }.unwrap();
        Self { library, memory: RefCell::default() }
    }
}

impl Gpu for Shim {
    fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut words = vec![POISON; bytes.div_ceil(8) + GUARD];
        let address = words.as_mut_ptr() as u64;
        self.memory.borrow_mut().insert(address, words);
        Ok(address)
    }

    fn free(&self, address: u64) {
        assert!(
            self.memory.borrow_mut().remove(&address).unwrap().ends_with(&[POISON; GUARD]),
            "a kernel wrote past a buffer"
        );
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result {
        bytemuck::cast_slice_mut(self.memory.borrow_mut().get_mut(&address).unwrap())[..bytes.len()]
            .copy_from_slice(bytes);
        Ok(())
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result {
        bytes.copy_from_slice(&bytemuck::cast_slice(&self.memory.borrow()[&address])[..bytes.len()]);
        Ok(())
    }

    fn launch(
        &self,
        kernel: &'static str,
        Shape { blocks, threads, shared_bytes }: Shape,
        arguments: &mut [u64],
    ) -> Result {
        assert!(
            blocks > 0 && (1..=1024).contains(&threads) && shared_bytes <= 48 << 10,
            "no card would launch this {kernel}"
        );
        let shape = [blocks, threads, shared_bytes].map(|size| size as u32);
        // SAFETY: each entry has this type, and checks the number of arguments.
        let fault = unsafe {
            let entry = self
                .library
                .get::<unsafe extern "C" fn(*const u32, *const u64, u32) -> i32>(format!("run_{kernel}").as_bytes());
            entry.unwrap()(shape.as_ptr(), arguments.as_ptr(), arguments.len() as u32)
        };
        assert_eq!(fault, 0, "{kernel}");
        Ok(())
    }

    fn wait(&self) -> Result {
        Ok(())
    }
}

#[test]
fn nvrtc_compiles_every_kernel_for_each_generation() {
    for architecture in [60, 75, 80, 90] {
        let code = card::compile(architecture).unwrap_or_else(|error| panic!("{error}. scripts/test installs NVRTC"));
        let text = String::from_utf8_lossy(&code);
        let has = |name: &str| text.contains(&format!(".text.{name}"));
        assert!(
            SOURCE.split("__global__ void ").skip(1).all(|rest| has(rest.split('(').next().unwrap())),
            "sm_{architecture}"
        );
    }
}

#[test]
fn the_kernels_source_agrees_with_the_cpu() {
    crate::self_test::own_kernels(&Shim::build()).unwrap();
}
