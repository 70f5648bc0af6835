//! The checks that an engine passes at load, so that no rewrite or kernel changes an answer silently.

use anyhow::{Context, Result, bail, ensure};
use ndarray::{ArrayD, Axis};

use super::{Engine, EngineKind};
use crate::{
    arrays::Archive,
    bundle::{Bundle, Role},
    graph::{
        Rewrites,
        tick::{self, Step, buffer},
    },
    noise::{Noise, Purpose},
};

/// Of the largest expected value. Sums in another order differ by about a hundredth of this.
const TOLERANCE: f32 = 1e-3;
/// Particles do not interact, so a few, repeated, stand for any number.
const REFERENCE_PARTICLES: usize = 3;
const ROUNDS: u32 = 2;

/// Runs each network on the inputs that its exporter stored, and compares with the stored outputs.
pub fn check_pairs(bundle: &Bundle, kind: EngineKind) -> Result<()> {
    let manifest = &bundle.manifest;
    let update = manifest.update.iter().map(|update| (&update.file, &update.checks));
    for (file, checks) in update.chain([(&manifest.prior.file, &manifest.prior.checks)]) {
        if let Some(checks) = checks {
            check_network(bundle, kind, file, checks)
                .with_context(|| format!("{file} fails its checks in {checks} on {kind}"))?;
        }
    }
    Ok(())
}

fn check_network(bundle: &Bundle, kind: EngineKind, file: &str, checks: &str) -> Result<()> {
    let network = bundle.network(file)?;
    let mut archive = Archive::new(&bundle.files()[checks])?;
    let mut read = |name: &str| -> Result<ArrayD<f32>> {
        let array = archive.read(name)?;
        ensure!(array.ndim() >= 2 && !array.is_empty(), "`{name}` must be [pairs, rows, …]");
        Ok(array)
    };
    let expected = read(&network.output)?;
    let inputs: Vec<_> =
        network.inputs.iter().map(|input| Ok((input, read(&input.name)?))).collect::<Result<_>>()?;
    let mut engine = kind.build(&tick::probe(&bundle.manifest, &network, expected.shape()[1])?)?;
    for (pair, expected) in expected.outer_iter().enumerate() {
        for (input, array) in &inputs {
            let values = engine.input(match input.role {
                Role::X => buffer::SOURCE,
                Role::Tau => buffer::TAU,
                Role::Context => buffer::CONTEXT,
                Role::Tick => buffer::TICK,
            });
            let given = (pair < array.len_of(Axis(0))).then(|| array.index_axis(Axis(0), pair));
            let given = given.filter(|given| given.len() == values.len());
            let given = given.with_context(|| {
                format!("`{}` must hold {} values for each pair", input.name, values.len())
            })?;
            values.iter_mut().zip(given).for_each(|(value, given)| *value = *given);
        }
        engine.run(0)?;
        let found = engine.output(buffer::RESULT);
        ensure!(
            found.len() == expected.len(),
            "`{}` must hold {} values for each pair",
            network.output,
            found.len()
        );
        compare(found, &expected.iter().copied().collect::<Vec<_>>())
            .with_context(|| format!("pair {pair}"))?;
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
) -> Result<()> {
    let few = if fixed_particles { particles } else { particles.min(REFERENCE_PARTICLES) };
    let mut reference = EngineKind::Tract.build(&tick::compose(bundle, few, Rewrites::Plain)?)?;
    let noise = Noise::new(0);
    let scripts: [&[Step]; 3] = [
        &[Step::Load, Step::Prior, Step::Adopt, Step::Shift, Step::Adopt, Step::Save],
        &[Step::Ahead, Step::React, Step::Save],
        &[Step::Publish],
    ];
    for round in 0..ROUNDS {
        for (index, script) in scripts.into_iter().enumerate() {
            for input in [buffer::SOURCE, buffer::CONTEXT, buffer::TICK, buffer::TAU] {
                let values = reference.input(input);
                match input {
                    buffer::TICK => values.fill((1 + 7 * round) as f32),
                    buffer::TAU => values.fill(1.0 / (1 + round) as f32),
                    _ => noise.fill(Purpose::Check, round, (4 * index + input.0) as u32, values),
                }
                engine
                    .input(input)
                    .iter_mut()
                    .zip(values.iter().cycle())
                    .for_each(|(value, given)| *value = *given);
            }
            for &step in script {
                reference.run(step as usize)?;
                engine.run(step as usize)?;
                if matches!(step, Step::React | Step::Publish | Step::Save) {
                    compare(engine.output(buffer::RESULT), reference.output(buffer::RESULT)).with_context(|| {
                        format!("the engine disagrees with the plain graph on {few} of the {particles} particles; each particle must be \
                        computed on its own, and if it is, an operator differs between engines")
                    })?;
                }
            }
        }
    }
    Ok(())
}

/// `expected` repeats to the length of `found`. Where it is not finite, anything goes.
fn compare(found: &[f32], expected: &[f32]) -> Result<()> {
    let largest =
        expected.iter().filter(|value| value.is_finite()).fold(1.0f32, |most, value| most.max(value.abs()));
    for (index, (found, expected)) in found.iter().zip(expected.iter().cycle()).enumerate() {
        let close = (found - expected).abs() <= TOLERANCE * largest;
        if expected.is_finite() && !close {
            bail!("value {index} is {found}, not {expected}");
        }
    }
    Ok(())
}
