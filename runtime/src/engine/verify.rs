//! The checks that an engine passes at load, so that no rewrite or kernel changes an answer silently.

use anyhow::{Context, Result, bail, ensure};
use ndarray::ArrayD;

use super::{
    Engine, EngineKind, Precision,
    plan::{Kernels, Plan},
};
use crate::{
    arrays::Archive,
    bundle::{Bundle, Network, Part, SolverStep},
    graph::{
        BufferId, Place, Rewrites, probe,
        tick::{self, Step, buffer},
    },
    noise::{Noise, Purpose},
};

/// Of the largest expected value, or of 1 if that is larger. Sums in another order differ by about a hundredth of this.
const TOLERANCE: f32 = 1e-3;
/// For products of factors that are rounded to 11 bits.
const ROUNDED_TOLERANCE: f32 = 2e-2;
/// Particles do not interact, so a few, repeated, stand for any number.
const REFERENCE_PARTICLES: usize = 3;
/// Between them they run every stage, and each ends in something that can be read.
const SCRIPTS: [&[Step]; 3] = [
    &[Step::Load, Step::Encode, Step::Prior, Step::Adopt, Step::Shift, Step::Adopt, Step::Save],
    &[Step::Ahead, Step::React, Step::Save],
    &[Step::Encode, Step::Publish],
];
const ROUNDS: usize = 2 * SCRIPTS.len();

/// Runs each network on the inputs that its exporter stored, and compares with the stored outputs.
pub fn check_pairs(bundle: &Bundle, kind: EngineKind) -> Result<()> {
    for part in Part::ALL {
        if let Some(((file, Some(checks)), network)) =
            bundle.manifest.files_of(part).zip(bundle.network(part)?)
        {
            check_network(bundle, kind, &network, checks)
                .with_context(|| format!("{file} fails its checks in {checks} on {kind}"))?;
        }
    }
    Ok(())
}

fn check_network(bundle: &Bundle, kind: EngineKind, network: &Network, checks: &str) -> Result<()> {
    let mut archive = Archive::new(&bundle.files()[checks])?;
    let mut read = |name: &String| -> Result<(String, ArrayD<f32>)> {
        let array = archive.read(name)?;
        ensure!(array.ndim() >= 1 && !array.is_empty(), "`{name}` must have an axis for the pairs in front");
        ensure!(array.iter().all(|value| value.is_finite()), "`{name}` holds a value that is not finite");
        Ok((name.clone(), array))
    };
    let outputs: Vec<_> = network.outputs.iter().map(&mut read).collect::<Result<_>>()?;
    let inputs: Vec<_> =
        network.inputs.iter().map(|input| read(&input.declared.name)).collect::<Result<_>>()?;
    let pairs = outputs[0].1.shape()[0];
    let row_values = network.output_row.as_ref().map(|(row, _)| row.iter().product::<usize>());
    let rows = row_values.map_or(1, |values| (outputs[0].1.len() / pairs).div_ceil(values));
    let shapes: Vec<_> = inputs.iter().map(|(_, array)| &array.shape()[1..]).collect();
    let program = probe(network, &shapes, rows)?;
    let mut engine = kind.build(&program)?;
    for pair in 0..pairs {
        let values_of = |(name, array): &(String, ArrayD<f32>), count: usize| {
            let given = array.outer_iter().nth(pair).filter(|given| given.len() == count);
            let given = given.with_context(|| format!("`{name}` must hold {count} values for each pair"));
            given.map(|given| given.iter().copied().collect::<Vec<_>>())
        };
        for (index, input) in inputs.iter().enumerate() {
            let places = engine.input(BufferId(index));
            places.copy_from_slice(&values_of(input, places.len())?);
        }
        engine.run(0)?;
        for (output, &(_, buffer)) in outputs.iter().zip(&program.stages[0].outputs) {
            let found = engine.output(buffer);
            compare(found, &values_of(output, found.len())?, TOLERANCE)
                .with_context(|| format!("pair {pair}"))?;
        }
    }
    Ok(())
}

/// Drives every stage of `engine`, and of the plain graph on the CPU, with inputs that change each round.
/// It also warms the engine up.
pub fn against_plain(
    bundle: &Bundle,
    engine: &mut dyn Engine,
    particles: usize,
    fixed_particles: bool,
    precision: Precision,
) -> Result<()> {
    let tolerance = if precision == Precision::F32 { TOLERANCE } else { ROUNDED_TOLERANCE };
    require_apart(bundle, engine, particles)?;
    let few = if fixed_particles { particles } else { particles.min(REFERENCE_PARTICLES) };
    let plain = tick::compose(bundle, few, Rewrites::Plain)?;
    let mut reference = Plan::new(&plain, Kernels::Stock)?;
    let mut gave_numbers = [false; SCRIPTS.len()];
    let (latent, prior_steps) = (bundle.manifest.latent_values(), bundle.manifest.prior_steps());
    for round in 0..ROUNDS {
        let script = round % SCRIPTS.len();
        let inputs = plain.buffers.iter().enumerate().filter(|(_, buffer)| buffer.place == Place::Input);
        for input in inputs.map(|(index, _)| BufferId(index)) {
            let values = reference.input(input);
            invent(input, round, prior_steps[prior_steps.len() * round / ROUNDS], values);
            // A draw for each step or direction is a block of rows, one for each particle.
            let blocks = engine.input(input).chunks_mut(particles * latent).zip(values.chunks(few * latent));
            if matches!(input, buffer::SOURCE | buffer::BROWNIAN | buffer::PROBES) {
                blocks
                    .for_each(|(all, few)| all.iter_mut().zip(few.iter().cycle()).for_each(|(a, b)| *a = *b));
            } else {
                engine.input(input).copy_from_slice(values);
            }
        }
        for &step in SCRIPTS[script] {
            reference.run(step as usize)?;
            engine.run(step as usize)?;
            let written = plain.stages[step as usize].outputs.iter().map(|&(_, buffer)| buffer);
            for output in written.filter(|buffer| plain.buffers[buffer.0].place == Place::Output) {
                let (found, expected) = (engine.output(output), reference.output(output));
                gave_numbers[script] |= expected.iter().any(|value| value.is_finite());
                let blocks = if output == buffer::READOUT { 2 } else { 1 };
                let mut pairs =
                    found.chunks(found.len() / blocks).zip(expected.chunks(expected.len() / blocks));
                pairs.try_for_each(|(found, expected)| compare(found, expected, tolerance)).with_context(|| {
                    format!("the engine disagrees with the plain graph on {few} of the {particles} particles; each particle must be \
                    computed on its own, and if it is, an operator differs between engines")
                })?;
            }
        }
    }
    if gave_numbers.contains(&false) {
        log::warn!(
            "the rewritten graph is unchecked, since the networks give no finite value on trial inputs"
        );
    }
    Ok(())
}

/// The first particle must not change with the others. The plain graph would mix them just the same.
fn require_apart(bundle: &Bundle, engine: &mut dyn Engine, particles: usize) -> Result<()> {
    let (manifest, mut answers) = (&bundle.manifest, Vec::new());
    let (latent, step) = (manifest.latent_values(), manifest.prior_steps()[0]);
    let update: &[_] = if manifest.update.is_some() { &[Step::Ahead, Step::React] } else { &[] };
    let script =
        [&[Step::Load, Step::Encode, Step::Prior, Step::Adopt], update, &[Step::Save, Step::Publish]];
    for others_offset in [0.0, 1.0] {
        for input in
            [buffer::SOURCE, buffer::CONTEXT, buffer::IMAGES, buffer::TICK, buffer::TAU, buffer::WEIGHTS]
        {
            invent(input, SCRIPTS.len(), step, engine.input(input));
        }
        engine.input(buffer::SOURCE)[latent..].iter_mut().for_each(|value| *value += others_offset);
        script.iter().copied().flatten().try_for_each(|&step| engine.run(step as usize))?;
        let first = |output| engine.output(output)[..engine.output(output).len() / particles].to_vec();
        answers.push([buffer::SAVED, buffer::RESULT].map(first));
    }
    answers[1]
        .iter()
        .zip(&answers[0])
        .try_for_each(|(found, expected)| compare(found, expected, TOLERANCE))
        .context(
            "a particle changes with the others, but each particle must be computed on its own; \
         call `.eval()` before the export, and check where [axes] puts the batch",
        )
}

/// The step is a real one, since a network may look its time up in a table.
fn invent(input: BufferId, round: usize, step: SolverStep, values: &mut [f32]) {
    Noise::new(0).fill(Purpose::Check, round as u32, input.0 as u32, values);
    for (index, value) in values.iter_mut().enumerate() {
        *value = match input {
            buffer::TICK => (1 + 2 * round) as f32,
            buffer::TAU => step.time,
            buffer::WEIGHTS => step.weights[index],
            buffer::IMAGES => (128.0 + 64.0 * *value).round().clamp(0.0, 255.0),
            // For a network that takes a root or a logarithm of what it observes.
            buffer::CONTEXT if round >= SCRIPTS.len() => value.abs(),
            buffer::PROBES => value.signum(),
            _ => *value,
        };
    }
}

/// `expected` repeats to the length of `found`. Where it is not finite, anything goes.
fn compare(found: &[f32], expected: &[f32], tolerance: f32) -> Result<()> {
    let largest =
        expected.iter().filter(|value| value.is_finite()).fold(1.0f32, |most, value| most.max(value.abs()));
    for (index, (found, expected)) in found.iter().zip(expected.iter().cycle()).enumerate() {
        let close = (found - expected).abs() <= tolerance * largest;
        if expected.is_finite() && !close {
            bail!("value {index} is {found}, not {expected}");
        }
    }
    Ok(())
}
