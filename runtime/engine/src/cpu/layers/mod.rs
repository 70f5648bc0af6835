//! The layers of large networks, each as one kernel.
//!
//! Convolutions, and what follows them, keep each position's channels together in memory. Their values are
//! views in ONNX's order of axes, so any other operator can read them.

mod activation;
mod attention;
mod batched;
mod channels;
mod channelwise;
mod convolution;
mod copy;
mod epilogue;
mod panel;
mod product;
mod resample;
mod rows;
mod vectors;
mod volume;

use anyhow::Result;

use self::{
    activation::Activation,
    channels::{stored_shape, with_channels_first},
    convolution::Convolution,
    copy::Matrix,
    epilogue::Epilogue,
    product::Product,
    vectors::{LANES, Lanes, lanes_mut, load, map, store_start},
    volume::{AXES, on_all_axes, places},
};
use sbfm_core::math::function::{erf, exp, sigmoid};

pub(super) use self::{
    attention::Mask,
    convolution::{Geometry, Method},
};
use super::{Arena, Call, Kernel, Lowering, View, apart, operands::Readable, prepared};
use crate::graph::{Attention, BiasedAttention, Node, Op, Pattern, Scope, ValueId};

/// It keeps nothing between runs. Any scratch space is among its outputs.
pub trait LayerKernel: Send + Sync {
    fn run(&self, inputs: &[View], outputs: &[View], memory: &mut [f32]);
}

/// Several nodes that run as one kernel.
pub enum Group {
    Attention(Attention),
    BiasedAttention(BiasedAttention),
    Convolution(Convolution),
    Epilogue(Epilogue),
}

impl Pattern for Group {
    fn ending_in(scope: Scope, node: &Node) -> Option<Self> {
        (Attention::ending_in(scope, node).map(Self::Attention))
            .or_else(|| BiasedAttention::ending_in(scope, node).map(Self::BiasedAttention))
            .or_else(|| Convolution::ending_in(scope, node).map(Self::Convolution))
            .or_else(|| Epilogue::ending_in(scope, node).map(Self::Epilogue))
    }

    fn operands(&self) -> Vec<ValueId> {
        match self {
            Self::Attention(group) => group.operands(),
            Self::BiasedAttention(group) => group.operands(),
            Self::Convolution(group) => group.operands(),
            Self::Epilogue(group) => group.operands(),
        }
    }
}

impl Lowering<'_> {
    pub fn group(&mut self, group: &Group) -> Result<View> {
        match group {
            Group::Attention(group) => self.attention(group, None, false),
            Group::BiasedAttention(group) => {
                self.attention(&group.attention, Some(group.bias), group.guarded)
            }
            Group::Convolution(group) => self.convolution(group),
            Group::Epilogue(group) => self.epilogue(group),
        }
    }

    /// The value of a node that is a layer by itself.
    pub fn layer(&mut self, node: &Node) -> Result<Option<View>> {
        let rank = self.graph[node.output()?].shape.len();
        match node.op {
            Op::LayerNorm { axis, epsilon } => self.layer_norm(node, axis, epsilon),
            Op::Softmax { axis } if axis + 1 == rank => self.softmax(node.input(0)?).map(Some),
            Op::Concat { axis: 1 } if rank > 2 => self.joined_channels(node),
            Op::MatMul => self.batched_product(node),
            Op::Pool { .. } | Op::GlobalAveragePool | Op::GlobalMaxPool | Op::Resize => self.resample(node),
            _ => Ok(None),
        }
    }

    /// Adds a call, and gives its dense result. `scratch` is the length of each further output.
    fn run_layer(
        &mut self,
        kernel: impl LayerKernel + 'static,
        inputs: Vec<View>,
        shape: &[usize],
        scratch: &[usize],
    ) -> View {
        let shapes = [shape].into_iter().chain(scratch.chunks(1));
        let outputs: Vec<_> = shapes.map(|shape| self.slots.temporary(shape)).collect();
        let result = outputs[0].clone();
        self.push_call(Call { kernel: Kernel::Layer(Box::new(kernel)), inputs, outputs });
        result
    }
}
