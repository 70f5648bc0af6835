//! Sizes past which input is refused. `docs/reference/configuration.md` lists them for users.

pub const MAX_PARTICLES: usize = 16_384;
pub const MAX_THREADS: usize = 256;
/// The size of the kernel's set of cores, which `[realtime] core` picks from.
pub const MAX_CORES: usize = 1024;
/// The most entries in `fewer_particles`, each of which takes an engine.
pub const MAX_FEWER_COUNTS: usize = 64;
/// The most calls in which a network with a fixed batch may cover the particles.
pub const MAX_BATCHES: usize = 64;
/// The most directions in which PFM probes its variance on each step.
pub const MAX_PROBES: usize = 256;
/// The most entries in `quantiles` under `[answers]`.
pub const MAX_QUANTILES: usize = 128;
pub const MAX_SOLVER_STEPS: usize = 1_000;
/// The most values in any one tensor: the particles, the context or a network's activation.
pub const MAX_TENSOR_VALUES: usize = 1 << 28;
/// The most values in one observation, or in one step of a particle.
pub const MAX_STEP_VALUES: usize = 1 << 20;
/// The buffers and activations of the `tract` engine.
pub const MAX_ARENA_GB: usize = 8;
pub const MAX_BUNDLE_FILE_BYTES: u64 = 1 << 30;
/// The largest record of a recording: a bundle's file, or a chunk of events.
pub const MAX_RECORD_BYTES: usize = MAX_BUNDLE_FILE_BYTES as usize + (1 << 20);
/// The largest data file, or array in one once it is unpacked.
pub const MAX_DATA_BYTES: u64 = 1 << 31;
/// The largest manifest or config.
pub const MAX_TOML_BYTES: u64 = 1 << 20;
/// The most parts of a dotted key in `--set`. Tables are read and freed by recursion.
pub const MAX_KEY_PARTS: usize = 16;
/// The largest `max_unchanged_ticks`, since a keyframe holds the count as an f32.
pub const MAX_UNCHANGED_TICKS: u32 = 16_000_000;
/// The most samples that may wait for their turn; older ones are skipped.
pub const MAX_PENDING_TICKS: usize = 64;

/// Returns the number of values in a tensor, if it is within the limit.
pub fn tensor_len(shape: &[usize]) -> anyhow::Result<usize> {
    shape
        .iter()
        .try_fold(1usize, |len, &dim| len.checked_mul(dim))
        .filter(|&len| len <= MAX_TENSOR_VALUES)
        .ok_or_else(|| {
            anyhow::anyhow!("a tensor of shape {shape:?} is past the limit of {MAX_TENSOR_VALUES} values")
        })
}
