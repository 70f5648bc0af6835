//! The checks that an engine passes at load, so that no rewrite or kernel changes an answer silently.

use anyhow::{Context, Result, bail, ensure};
use ndarray::ArrayD;

use super::{
    Engine, EngineKind,
    plan::{Kernels, Plan},
};
use crate::{
    arrays::Archive,
    bundle::{Bundle, Network, Part, Role},
    graph::{
        BufferId, Place, Rewrites,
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
    let mut read = |name: &str| -> Result<ArrayD<f32>> {
        let array = archive.read(name)?;
        ensure!(array.ndim() >= 2 && !array.is_empty(), "`{name}` must be [pairs, rows, …]");
        Ok(array)
    };
    let outputs: Vec<_> =
        network.outputs.iter().map(|name| Ok((name, read(name)?))).collect::<Result<_>>()?;
    let inputs: Vec<_> =
        network.inputs.iter().map(|input| Ok((input, read(&input.name)?))).collect::<Result<_>>()?;
    let code = inputs.iter().find(|(input, _)| input.role == Role::Code);
    let code = code.map_or(vec![1], |(_, array)| [&[1], &array.shape()[2..]].concat());
    let (pairs, rows) = (outputs[0].1.shape()[0], outputs[0].1.shape()[1]);
    let program = tick::probe(&bundle.manifest, network, rows, &code)?;
    let (mut engine, history) = (kind.build(&program)?, bundle.manifest.history());
    for pair in 0..pairs {
        let values_of = |name: &str, array: &ArrayD<f32>, count: usize| {
            let given = array.outer_iter().nth(pair).filter(|given| given.len() == count);
            let given = given.with_context(|| format!("`{name}` must hold {count} values for each pair"));
            given.map(|given| given.iter().copied().collect::<Vec<_>>())
        };
        for (input, array) in &inputs {
            let mut places: Vec<_> = match &input.role {
                Role::X => engine.input(buffer::SOURCE).iter_mut().collect(),
                Role::Tau => engine.input(buffer::TAU).iter_mut().collect(),
                Role::Context => engine.input(buffer::CONTEXT).iter_mut().collect(),
                Role::Tick => engine.input(buffer::TICK).iter_mut().collect(),
                Role::Code => engine.input(buffer::CODE).iter_mut().collect(),
                Role::Image { values, .. } => {
                    let images = engine.input(buffer::IMAGES);
                    images
                        .chunks_mut(images.len() / history)
                        .flat_map(|tick| &mut tick[values.clone()])
                        .collect()
                }
            };
            let given = values_of(&input.name, array, places.len())?;
            places.iter_mut().zip(given).for_each(|(place, given)| **place = given);
        }
        engine.run(0)?;
        for ((name, array), &(_, buffer)) in outputs.iter().zip(&program.stages[0].outputs) {
            let found = engine.output(buffer);
            compare(found, &values_of(name, array, found.len())?).with_context(|| format!("pair {pair}"))?;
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
) -> Result<()> {
    let few = if fixed_particles { particles } else { particles.min(REFERENCE_PARTICLES) };
    let plain = tick::compose(bundle, few, Rewrites::Plain)?;
    let mut reference = Plan::new(&plain, Kernels::Stock)?;
    let scripts: [&[Step]; 3] = [
        &[Step::Load, Step::Encode, Step::Prior, Step::Adopt, Step::Shift, Step::Adopt, Step::Save],
        &[Step::Ahead, Step::React, Step::Save],
        &[Step::Encode, Step::Publish],
    ];
    let latent = bundle.manifest.latent_values();
    for (round, script) in (0..ROUNDS).flat_map(|_| scripts).enumerate() {
        let inputs = plain.buffers.iter().enumerate().filter(|(_, buffer)| buffer.place == Place::Input);
        for input in inputs.map(|(index, _)| BufferId(index)) {
            let values = reference.input(input);
            invent(input, round as u32, values);
            // A draw for each step or direction is a block of rows, one for each particle.
            let blocks = engine.input(input).chunks_mut(particles * latent).zip(values.chunks(few * latent));
            if matches!(input, buffer::SOURCE | buffer::BROWNIAN | buffer::PROBES) {
                blocks
                    .for_each(|(all, few)| all.iter_mut().zip(few.iter().cycle()).for_each(|(a, b)| *a = *b));
            } else {
                engine.input(input).copy_from_slice(values);
            }
        }
        for &step in script {
            reference.run(step as usize)?;
            engine.run(step as usize)?;
            let written = plain.stages[step as usize].outputs.iter().map(|&(_, buffer)| buffer);
            for output in written.filter(|buffer| plain.buffers[buffer.0].place == Place::Output) {
                let (found, expected) = (engine.output(output), reference.output(output));
                let blocks = if output == buffer::READOUT { 2 } else { 1 };
                let mut pairs =
                    found.chunks(found.len() / blocks).zip(expected.chunks(expected.len() / blocks));
                pairs.try_for_each(|(found, expected)| compare(found, expected)).with_context(|| {
                    format!("the engine disagrees with the plain graph on {few} of the {particles} particles; each particle must be \
                    computed on its own, and if it is, an operator differs between engines")
                })?;
            }
        }
    }
    Ok(())
}

fn invent(input: BufferId, round: u32, values: &mut [f32]) {
    Noise::new(0).fill(Purpose::Check, round, input.0 as u32, values);
    for value in values {
        *value = match input {
            buffer::TICK => (1 + 2 * round) as f32,
            buffer::TAU => 3.0 / (3 + round) as f32,
            buffer::IMAGES => (128.0 + 64.0 * *value).round().clamp(0.0, 255.0),
            buffer::PROBES => value.signum(),
            _ => *value,
        };
    }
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
