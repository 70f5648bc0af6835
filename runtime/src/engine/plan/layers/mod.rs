//! The layers of large networks, each as one kernel.

use anyhow::Result;

use super::{
    lower::{Lowering, Terms},
    view::View,
};
use crate::graph::Node;

/// It keeps nothing between runs. Any scratch space is among its outputs.
pub trait LayerKernel {
    fn run(&self, inputs: &[View], outputs: &[View], memory: &mut [f32]);
}

impl Lowering<'_> {
    /// The value of a node that ends a layer.
    pub fn layer(&mut self, _node: &Node) -> Result<Option<Terms>> {
        Ok(None)
    }
}
