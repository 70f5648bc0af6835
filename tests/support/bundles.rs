//! Hand-made bundles, and ways to run them.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use sbfm_core::{
    spec::config::{Config, EngineKind},
    tick::pipeline::{NEVER_NS, Pipeline},
};
use sbfm_engine::bundle::Bundle;
use sbfm_runtime::{bundle, clock::Monotonic, setup::Setup, shipped};

use super::onnx::{Attribute::Int, N, Net};

pub const HISTORY: i64 = 6;
pub const HORIZON: i64 = 12;

/// One channel, `level`. Extra keys go where the comments are.
pub const MANIFEST: &str = r#"format = 1
[observation]
channels = ["level"]
history = 6
#observation
[particle]
channels = ["level"]
horizon = 12
#particle
[prior]
file = "prior.onnx"
steps = 4
#prior
[update]
file = "update.onnx"
steps = 1
renoise = 0.5
#update
"#;

#[derive(Clone)]
pub struct Files(pub BTreeMap<String, Vec<u8>>);

impl Files {
    pub fn new(prior: Vec<u8>, update: Vec<u8>) -> Self {
        Self(
            [("model.toml", MANIFEST.into()), ("prior.onnx", prior), ("update.onnx", update)]
                .map(|(name, bytes)| (name.into(), bytes))
                .into(),
        )
    }

    pub fn of(network: Vec<u8>) -> Self {
        Self::new(network.clone(), network)
    }

    /// Particles that settle around the newest observation.
    pub fn tracking() -> Self {
        Self::of(linear(1, 1.0, -1.5, 0.0))
    }

    /// As `tracking`, with the weights in a side file.
    pub fn with_side_file(name: &str) -> Self {
        let (mut net, velocity) = linear_net(1, 1.0, -1.5, 0.0);
        let weights = net.side_file(name);
        Self::of(net.finish(&velocity)).with_file(name, weights)
    }

    /// A policy that observes `at0`, `at1`, … and acts on `to0`, `to1`, …. Step i of every plan is the newest
    /// observation plus (i + 1)·`slope`.
    pub fn arm(joints: i64, slope: f32) -> Self {
        let mut net = Net::new(&[N, HORIZON, joints], &[1], &[1, HISTORY, joints]);
        let newest = net.op_ints("Slice", "context", &[&[-1], &[i64::MAX], &[1]]);
        let ramp =
            net.floats(&[HORIZON, 1], &(1..=HORIZON).map(|step| slope * step as f32).collect::<Vec<_>>());
        let plan = net.op("Add", &[&newest, &ramp]);
        let away = net.op("Sub", &["x", &plan]);
        let velocity = net.op("Div", &[&away, "tau"]);
        let [at, to] = ["at", "to"]
            .map(|name| format!("{:?}", (0..joints).map(|it| format!("{name}{it}")).collect::<Vec<_>>()));
        Self::of(net.finish(&velocity))
            .replacing("[\"level\"]", &at)
            .replacing("[\"level\"]", &format!("{to}\nactions = {to}"))
    }

    /// As `tracking`, for the channels `level` and `flow`.
    pub fn tracking_two() -> Self {
        let mut net = Net::new(&[N, HORIZON, 2], &[1], &[1, HISTORY, 2]);
        let newest = net.op_ints("Slice", "context", &[&[-1], &[i64::MAX], &[1]]);
        let pull = net.scaled(&newest, -1.0);
        let velocity = net.op("Add", &["x", &pull]);
        let both = "[\"level\", \"flow\"]";
        Self::of(net.finish(&velocity)).replacing("[\"level\"]", both).replacing("[\"level\"]", both)
    }

    pub fn spill() -> Self {
        Self::shipped("spill")
    }

    pub fn shipped(name: &str) -> Self {
        shipped::provide(sbfm_shipped::FILES);
        Self(bundle::open(Path::new(name), Path::new("")).unwrap().files().clone())
    }

    /// Edits the manifest.
    pub fn replacing(mut self, old: &str, new: &str) -> Self {
        let text = String::from_utf8(self.0["model.toml"].clone()).unwrap();
        assert!(text.contains(old), "the manifest has no {old:?}");
        self.0.insert("model.toml".into(), text.replacen(old, new, 1).into());
        self
    }

    pub fn with_file(mut self, name: &str, bytes: Vec<u8>) -> Self {
        self.0.insert(name.into(), bytes);
        self
    }

    pub fn without_update(self) -> Self {
        self.replacing("[update]\nfile = \"update.onnx\"\nsteps = 1\nrenoise = 0.5\n", "")
    }

    pub fn bundle(&self) -> Bundle {
        Bundle::from_files(&self.0).unwrap()
    }

    /// `settings` are more lines of the config.
    pub fn setup(&self, settings: &str) -> Setup {
        self.try_setup(settings).unwrap()
    }

    /// Loading must fail, and say `phrase`.
    #[track_caller]
    pub fn refuses(&self, settings: &str, phrase: &str) {
        let start =
            |setup: Setup| Pipeline::new(&setup, setup.engine()?.0, Monotonic::shared(), Arc::default());
        let error = format!("{:#}", self.try_setup(settings).and_then(start).err().expect("it loads"));
        assert!(error.contains(phrase), "wanted {phrase:?} in: {error}");
    }

    fn try_setup(&self, settings: &str) -> anyhow::Result<Setup> {
        let period = if settings.contains("period_us") { "" } else { "period_us = 1000\n" };
        Ok(Setup::new(
            Config::parse(&format!("format = 1\nbundle = 'unused'\n{period}{settings}"))?,
            Bundle::from_files(&self.0)?,
        )?)
    }

    pub fn write(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        self.0.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
    }
}

/// The shipped bundle of this name, unless a folder of freshly trained ones is given.
pub fn trained(name: &str) -> String {
    std::env::var("SBFM_TEST_BUNDLES").map_or(name.into(), |folder| format!("{folder}/{name}"))
}

pub fn net(channels: i64) -> Net {
    Net::new(&[N, HORIZON, channels], &[1], &[1, HISTORY, 1])
}

/// v = a·x + b·(newest observation) + c·τ
pub fn linear(channels: i64, a: f32, b: f32, c: f32) -> Vec<u8> {
    let (net, velocity) = linear_net(channels, a, b, c);
    net.finish(&velocity)
}

fn linear_net(channels: i64, a: f32, b: f32, c: f32) -> (Net, String) {
    let mut net = net(channels);
    let newest = net.op_ints("Slice", "context", &[&[-1], &[i64::MAX], &[1]]);
    let terms = [net.scaled("x", a), net.scaled(&newest, b), net.scaled("tau", c)];
    let sum = net.op("Add", &[&terms[0], &terms[1]]);
    let sum = net.op("Add", &[&sum, &terms[2]]);
    (net, sum)
}

/// An MLP as users write it: the context and the time are repeated for each particle and joined to it.
pub fn users_mlp(normalised: bool) -> Vec<u8> {
    let mut net = Net::new(&[N, HORIZON, 1], &[N], &[N, HISTORY, 1]);
    let [x, context] = ["x", "context"].map(|input| net.op("Flatten", &[input]));
    let context = net.linear(&context, HISTORY, 40);
    let context = net.op("Tanh", &[&context]);
    let tau = net.op_ints("Unsqueeze", "tau", &[&[1]]);
    let time = net.linear(&tau, 1, 8);
    let time = net.op("Sin", &[&time]);
    let joined = net.op_with("Concat", &[&x, &context, &time], [Int("axis", -1)]);
    let mut hidden = net.linear(&joined, HORIZON + 48, 33);
    if normalised {
        let gain = net.random(&[33], 1.0);
        hidden = net.op("LayerNormalization", &[&hidden, &gain]);
        hidden = net.op("Softmax", &[&hidden]);
    }
    let gate = net.op("Sigmoid", &[&hidden]);
    let hidden = net.op("Mul", &[&hidden, &gate]);
    let out = net.linear(&hidden, 33, HORIZON);
    let shape = net.op("Shape", &["x"]);
    let out = net.op("Reshape", &[&out, &shape]);
    net.finish(&out)
}

/// Ready for tick 0 of episode 0.
pub fn pipeline(setup: &Setup) -> Pipeline {
    let mut pipeline =
        Pipeline::new(setup, setup.engine().unwrap().0, Monotonic::shared(), Arc::default()).unwrap();
    pipeline.begin(0, true, NEVER_NS).unwrap();
    pipeline
}

/// Positive, and never twice the same.
pub fn sample(tick: u32) -> f32 {
    1.0 + 0.6 * (0.31 * tick as f32).sin()
}

/// Every tick's particles, end to end.
pub fn particles_on(files: &Files, engine: EngineKind, particles: usize, ticks: u32) -> Vec<f32> {
    let mut pipeline = pipeline(&files.setup(&format!("engine = '{engine}'\nparticles = {particles}")));
    let tick = |tick| {
        pipeline.prepare(NEVER_NS).unwrap();
        assert!(pipeline.step(tick, &[sample(tick)]).unwrap().has_particles());
        pipeline.controller().particles().to_vec()
    };
    (0..ticks).flat_map(tick).collect()
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance * expected.abs().max(1.0),
            "value {index} is {found}, not {expected}"
        );
    }
}
