//! Copies one call of a user's network into the graph being built.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use tract_onnx::{data_resolver::FopenDataResolver, pb::NodeProto, prelude::DatumType, tensor::load_tensor};

use super::{ValueId, builder::Builder};
use crate::{
    bundle::{Network, Role},
    limits,
};

type Named<'a> = HashMap<&'a str, ValueId>;

/// What a network may take: x [N, H·D], images [C, all their values], and one row each of the others.
#[derive(Clone, Copy)]
pub(super) struct Arguments {
    pub x: ValueId,
    pub tau: ValueId,
    pub context: ValueId,
    pub tick: ValueId,
    pub images: ValueId,
    pub code: ValueId,
}

impl Builder {
    /// The network's outputs: an encoder's is one row, and the others are [N, H·D].
    pub(super) fn call(&mut self, network: &Network, arguments: Arguments) -> Result<Vec<ValueId>> {
        self.import(network, arguments).with_context(|| format!("in {}", network.file))
    }

    fn import(&mut self, network: &Network, arguments: Arguments) -> Result<Vec<ValueId>> {
        let (opset, others) = (network.opset, self.graph.opset);
        ensure!(
            opset == others,
            "it has opset {opset}, and runs with a network of {others}; export both with one"
        );
        let rows = if network.output_row.is_some() { self.graph[arguments.x].shape[0] } else { 1 };
        let mut named = self.feed(network, arguments, rows)?;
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
        network.outputs.iter().map(|name| self.collect(network, name, &named, rows)).collect()
    }

    fn feed<'a>(&mut self, network: &'a Network, arguments: Arguments, rows: usize) -> Result<Named<'a>> {
        let mut named = Named::new();
        for input in &network.inputs {
            let value = match &input.role {
                Role::X => self.reshape(arguments.x, &[&[rows], &network.x_row[..]].concat())?,
                Role::Tau => arguments.tau,
                Role::Context => {
                    self.reshape(arguments.context, &[&[1], &network.context_row[..]].concat())?
                }
                Role::Tick => arguments.tick,
                Role::Code => arguments.code,
                Role::Image { values, shape } => {
                    let history = self.graph[arguments.images].shape[0];
                    let frames = self.slice(arguments.images, 1, values.clone())?;
                    let frames = self.reshape(frames, &[&[1, history], &shape[..]].concat())?;
                    if input.is_bytes { self.cast_to_bytes(frames)? } else { frames }
                }
            };
            let shape = input.shape(rows, &self.shape(value)[1..])?;
            let fed = if shape.is_empty() { self.reshape(value, &shape) } else { self.expand(value, &shape) };
            named.insert(&*input.name, fed?);
        }
        Ok(named)
    }

    fn collect(&mut self, network: &Network, name: &str, named: &Named, rows: usize) -> Result<ValueId> {
        let output = *named.get(name).with_context(|| format!("no node computes `{name}`"))?;
        let (datum, shape) = (self.graph[output].datum, self.shape(output));
        let found = format!("its output `{name}` is {datum:?} of shape {shape:?}");
        let Some(row) = &network.output_row else {
            let fits = datum == DatumType::F32 && shape.first() == Some(&1) && self.graph[output].count() > 0;
            ensure!(fits, "{found}, but must be F32 with a first axis of 1");
            return Ok(output);
        };
        let wanted = [&[rows], &row[..]].concat();
        ensure!(
            shape == wanted && datum == DatumType::F32,
            "{found}, but must be F32 of the particles' shape, {wanted:?}; \
             correct `horizon` or `channels` in the manifest, or export the network again"
        );
        self.reshape(output, &[rows, row.iter().product()])
    }

    fn import_node(&mut self, node: &NodeProto, label: &str, named: &Named) -> Result<Vec<Option<ValueId>>> {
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
