//! Copies one call of a user's network into the graph being built.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use tract_onnx::{data_resolver::FopenDataResolver, pb::NodeProto, tensor::load_tensor};

use super::{ValueId, builder::Builder};
use crate::{
    bundle::{Network, Role},
    limits,
};

/// A network's inputs: x [N, H·D], and one row each of the others.
#[derive(Clone, Copy)]
pub(super) struct Arguments {
    pub x: ValueId,
    pub tau: ValueId,
    pub context: ValueId,
    pub tick: ValueId,
}

impl Builder {
    /// The velocity, [N, H·D].
    pub(super) fn call(&mut self, network: &Network, arguments: Arguments) -> Result<ValueId> {
        self.import(network, arguments).with_context(|| format!("in {}", network.file))
    }

    fn import(&mut self, network: &Network, arguments: Arguments) -> Result<ValueId> {
        let flat_shape = self.shape(arguments.x);
        let particle_shape = [flat_shape[0], network.horizon, flat_shape[1] / network.horizon];
        let mut named = HashMap::new();
        for input in &network.inputs {
            let value = match input.role {
                Role::X => self.reshape(arguments.x, &particle_shape)?,
                Role::Tau => arguments.tau,
                Role::Context => arguments.context,
                Role::Tick => arguments.tick,
            };
            let shape = input.shape(particle_shape[0], &self.shape(value)[1..])?;
            let fed = if shape.is_empty() { self.reshape(value, &shape) } else { self.expand(value, &shape) };
            named.insert(&*input.name, fed?);
        }
        for weight in &network.graph.initializer {
            limits::tensor_len(&weight.dims.iter().map(|&size| size as usize).collect::<Vec<_>>())?;
            let tensor = load_tensor(&FopenDataResolver, weight, None);
            named.insert(
                &weight.name,
                self.constant(tensor.with_context(|| format!("weight `{}`", weight.name))?),
            );
        }
        for node in &network.graph.node {
            let label =
                if node.name.is_empty() { node.output.first().unwrap_or(&node.name) } else { &node.name };
            let outputs = self
                .import_node(node, label, &named)
                .with_context(|| format!("node `{label}` ({})", node.op_type))?;
            named.extend(node.output.iter().zip(outputs).filter_map(|(name, id)| Some((&**name, id?))));
        }
        let velocity =
            *named.get(&*network.output).with_context(|| format!("no node computes `{}`", network.output))?;
        let value = &self.graph[velocity];
        ensure!(
            value.shape == particle_shape && value.datum == self.graph[arguments.x].datum,
            "its output `{}` is {:?} of shape {:?}, but must be F32 of the particles' shape, {particle_shape:?}; \
             correct `horizon` or `channels` in the manifest, or export the network again",
            network.output,
            value.datum,
            value.shape
        );
        self.reshape(velocity, &flat_shape)
    }

    fn import_node(
        &mut self,
        node: &NodeProto,
        label: &str,
        named: &HashMap<&str, ValueId>,
    ) -> Result<Vec<Option<ValueId>>> {
        if node.attribute.iter().any(|attribute| attribute.g.is_some()) {
            bail!("control flow is not supported; export the network with fixed shapes and unrolled loops");
        }
        if node.op_type.starts_with("Random") || matches!(&*node.op_type, "Bernoulli" | "Multinomial") {
            bail!(
                "a network must not draw random numbers, or no run could be replayed; export it in eval mode"
            );
        }
        ensure!(
            matches!(&*node.domain, "" | "ai.onnx"),
            "operators of `{}` are not supported; export the network with standard operators",
            node.domain
        );
        let lookup = |name: &String| match &**name {
            "" => Ok(None),
            name => named
                .get(name)
                .copied()
                .map(Some)
                .with_context(|| format!("nothing before it computes `{name}`")),
        };
        let inputs = node.input.iter().map(lookup).collect::<Result<_>>()?;
        let wanted: Vec<_> = node.output.iter().map(|name| !name.is_empty()).collect();
        let (op_type, attribute) = (node.op_type.clone(), node.attribute.clone());
        self.add(
            NodeProto { name: label.to_owned(), op_type, attribute, ..Default::default() },
            inputs,
            &wanted,
        )
    }
}
