//! The seccomp program that keeps a job on its CPUs.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};

/// Offsets in the kernel's `seccomp_data`.
const CALL: u32 = 0;
const ARCHITECTURE: u32 = 4;
const IS_64_BIT: u32 = 0x8000_0000;
const IS_X32: u32 = 0x4000_0000;
/// On both i386 and 32-bit ARM.
const SET_AFFINITY_32: u32 = 241;

/// Setting the affinity seems to work and does nothing, because OpenMP and MPI give up if it fails.
/// io_uring seems not to exist, because its threads can be put on any CPU.
pub fn program() -> Vec<u8> {
    let (load, equals) = (BPF_LD | BPF_W | BPF_ABS, BPF_JMP | BPF_JEQ);
    // Each is an operation, how many to skip if a test holds and if it does not, and an operand.
    let instructions: [(u32, u8, u8, u32); 11] = [
        (load, 0, 0, ARCHITECTURE),
        (BPF_JMP | BPF_JSET, 0, 3, IS_64_BIT),
        (load, 0, 0, CALL),
        (BPF_ALU | BPF_AND, 0, 0, !IS_X32),
        (equals, 5, 2, libc::SYS_sched_setaffinity as u32),
        (load, 0, 0, CALL),
        (equals, 3, 0, SET_AFFINITY_32),
        (equals, 1, 0, libc::SYS_io_uring_setup as u32),
        (BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW),
        (BPF_RET, 0, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        (BPF_RET, 0, 0, libc::SECCOMP_RET_ERRNO),
    ];
    let bytes = |(code, yes, no, operand): (u32, u8, u8, u32)| {
        (code as u16).to_ne_bytes().into_iter().chain([yes, no]).chain(operand.to_ne_bytes())
    };
    instructions.into_iter().flat_map(bytes).collect()
}
