//! The sampler, as graphs: shift, re-noise, solver steps, and the way back to physical units.

use std::sync::Arc;

use anyhow::Result;
use tract_onnx::prelude::tensor1;

use super::{
    BufferId, Place, Program, Rewrites, Stage, ValueId, builder::Builder, import::Arguments, split::split,
};
use crate::{
    bundle::{Bundle, Channels, Manifest, Network, Transform},
    limits,
};

/// The buffers that every program starts with. Those shaped like the particles are [N, H·D]: ONNX
/// Runtime takes fifty times as long to scale a tensor whose last axis has size 1.
pub mod buffer {
    use super::BufferId;

    /// Fresh Gaussian noise, or any values that are to become the particles.
    pub const SOURCE: BufferId = BufferId(0);
    /// [1, C, O]
    pub const CONTEXT: BufferId = BufferId(1);
    /// [1]: observations so far in this episode.
    pub const TICK: BufferId = BufferId(2);
    /// [1]: the flow time of a single step.
    pub const TAU: BufferId = BufferId(3);
    /// The particles in physical units; a probe's velocity; or the saved particles.
    pub const RESULT: BufferId = BufferId(4);
    pub(super) const PARTICLES: BufferId = BufferId(5);
    pub(super) const NEXT: BufferId = BufferId(6);
}
use buffer::{CONTEXT, NEXT, PARTICLES, RESULT, SOURCE, TAU, TICK};

/// The stages of [`compose`], in order.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The half of a tick that needs no observation. It changes no state.
    Ahead,
    /// The other half: new particles, and the result.
    React,
    /// One solver step of the prior, pending `Adopt`.
    Prior,
    /// The particles one tick later, pending `Adopt`.
    Shift,
    Adopt,
    /// Source to particles.
    Load,
    /// Particles to result, in physical units.
    Publish,
    /// Particles to result, as they are.
    Save,
}

/// Every graph that the controller runs.
pub fn compose(bundle: &Bundle, particles: usize, rewrites: Rewrites) -> Result<Program> {
    let manifest = &bundle.manifest;
    let mut program = with_buffers(manifest, particles)?;
    let prior = bundle.network(&manifest.prior.file)?;
    let update = manifest.update.as_ref().map(|update| bundle.network(&update.file)).transpose()?;
    let tick = tick_stages(&mut program, manifest, update.as_ref().unwrap_or(&prior), rewrites)?;
    program.stages.extend(tick);

    let (mut builder, inputs) = begin(&program, prior.opset, rewrites);
    let [source, x, next] = [SOURCE, PARTICLES, NEXT].map(|buffer| value(&inputs, buffer));
    let step_size = 1.0 / manifest.prior.steps as f32;
    let stepped = builder.euler_step(&prior, arguments(&inputs, x), step_size)?;
    let shifted = builder.shift(x, manifest)?;
    let physical = builder.physical(x, &manifest.particle)?;
    let graph = Arc::new(builder.graph);
    let outputs = [
        (stepped, NEXT),
        (shifted, NEXT),
        (next, PARTICLES),
        (source, PARTICLES),
        (physical, RESULT),
        (x, RESULT),
    ];
    program.stages.extend(outputs.map(|output| Stage::new(&graph, &inputs, &[output])));
    Ok(program)
}

/// One stage that calls a network once, on the source, for its check pairs.
pub fn probe(manifest: &Manifest, network: &Network, particles: usize) -> Result<Program> {
    let mut program = with_buffers(manifest, particles)?;
    let (mut builder, inputs) = begin(&program, network.opset, Rewrites::All);
    let velocity = builder.call(network, arguments(&inputs, value(&inputs, SOURCE)))?;
    program.stages.push(Stage::new(&Arc::new(builder.graph), &inputs, &[(velocity, RESULT)]));
    Ok(program)
}

fn with_buffers(manifest: &Manifest, particles: usize) -> Result<Program> {
    let shape = [particles, limits::tensor_len(&manifest.particle_shape(particles))? / particles];
    let mut program = Program::default();
    program.buffer(&shape, Place::Input);
    program.buffer(&[1, manifest.history(), manifest.observation.count()], Place::Input);
    program.buffer(&[1], Place::Input);
    program.buffer(&[1], Place::Input);
    program.buffer(&shape, Place::Output);
    program.buffer(&shape, Place::Resident);
    program.buffer(&shape, Place::Resident);
    Ok(program)
}

type Inputs = Vec<(ValueId, BufferId)>;

/// A builder with a value for each buffer.
fn begin(program: &Program, opset: i64, rewrites: Rewrites) -> (Builder, Inputs) {
    let mut builder = Builder::new(opset, rewrites);
    let buffers = program.buffers.iter().enumerate();
    let inputs = buffers.map(|(index, buffer)| (builder.input(&buffer.shape), BufferId(index))).collect();
    (builder, inputs)
}

fn value(inputs: &Inputs, buffer: BufferId) -> ValueId {
    inputs[buffer.0].0
}

fn arguments(inputs: &Inputs, x: ValueId) -> Arguments {
    Arguments { x, tau: value(inputs, TAU), context: value(inputs, CONTEXT), tick: value(inputs, TICK) }
}

/// Algorithm 2; or, for a bundle with no update, the prior from fresh noise.
fn tick_stages(
    program: &mut Program,
    manifest: &Manifest,
    network: &Network,
    rewrites: Rewrites,
) -> Result<[Stage; 2]> {
    let (mut builder, mut inputs) = begin(program, network.opset, rewrites);
    let noise = value(&inputs, SOURCE);
    let (source, start, steps) = match &manifest.update {
        Some(update) => {
            let shifted = builder.shift(value(&inputs, PARTICLES), manifest)?;
            let parts =
                [builder.scale(shifted, 1.0 - update.renoise)?, builder.scale(noise, update.renoise)?];
            (builder.op("Add", &parts)?, update.start(), update.steps)
        }
        None => (noise, 1.0, manifest.prior.steps),
    };
    let mut x = source;
    for step in 0..steps {
        let tau = builder.constant(tensor1(&[flow_time(start, step, steps)]));
        x = builder.euler_step(network, Arguments { tau, ..arguments(&inputs, x) }, start / steps as f32)?;
    }
    let outputs = [(x, PARTICLES), (builder.physical(x, &manifest.particle)?, RESULT)];
    let graph = Arc::new(builder.graph);
    if rewrites == Rewrites::All {
        return Ok(split(program, &graph, &inputs, value(&inputs, CONTEXT), &outputs));
    }
    // Even unsplit, the old particles must be read before the new ones are written.
    let ahead = Stage::new(&graph, &inputs, &[(source, NEXT)]);
    inputs.retain(|&(id, _)| id != source);
    inputs.push((source, NEXT));
    Ok([ahead, Stage::new(&graph, &inputs, &outputs)])
}

/// τ at the beginning of a solver step.
pub fn flow_time(start: f32, step: usize, steps: usize) -> f32 {
    start * (steps - step) as f32 / steps as f32
}

impl Builder {
    /// x − Δτ·v(x, τ)
    fn euler_step(&mut self, network: &Network, arguments: Arguments, step_size: f32) -> Result<ValueId> {
        let velocity = self.call(network, arguments)?;
        let moved = self.scale(velocity, step_size)?;
        self.op("Sub", &[arguments.x, moved])
    }

    /// Drops the step that has passed, and repeats the last one.
    fn shift(&mut self, x: ValueId, manifest: &Manifest) -> Result<ValueId> {
        let (len, step) = (self.graph[x].shape[1], manifest.particle.count());
        if len == step {
            return Ok(x);
        }
        let parts = [self.slice(x, 1, step..len)?, self.slice(x, 1, len - step..len)?];
        self.concat(&parts, 1)
    }

    fn physical(&mut self, x: ValueId, channels: &Channels) -> Result<ValueId> {
        let columns = (0..channels.count()).cycle().take(self.graph[x].shape[1]);
        let mut per_channel = |get: fn(&Channels, usize) -> f32| {
            self.constant(tensor1(&columns.clone().map(|channel| get(channels, channel)).collect::<Vec<_>>()))
        };
        let (scale, mean) = (per_channel(Channels::scale), per_channel(Channels::mean));
        let scaled = self.op("Mul", &[x, scale])?;
        let transformed = self.op("Add", &[scaled, mean])?;
        match channels.transform {
            Transform::None => Ok(transformed),
            Transform::Log => self.op("Exp", &[transformed]),
        }
    }
}
