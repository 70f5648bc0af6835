//! A user's ONNX file, and how its inputs and output meet the sampler.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use tract_onnx::pb::{
    GraphProto, ModelProto, TensorProto, ValueInfoProto, tensor_proto::DataType,
    tensor_shape_proto::dimension, type_proto,
};

use super::{Manifest, TensorNames};

/// From here on, the operators that the tick graph adds have the form that it writes.
const OLDEST_OPSET: i64 = 11;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    X,
    Tau,
    Context,
    Tick,
}

pub struct Input {
    pub role: Role,
    pub name: String,
    /// As the file declares them: `None` for a symbolic axis, or for all when it gives no shape.
    dims: Option<Vec<Option<usize>>>,
}

pub struct Network {
    pub file: String,
    pub graph: GraphProto,
    pub opset: i64,
    pub inputs: Vec<Input>,
    pub output: String,
    /// The steps in its `x`.
    pub horizon: usize,
}

impl Network {
    pub(super) fn parse(file: &str, files: &BTreeMap<String, Vec<u8>>, manifest: &Manifest) -> Result<Self> {
        let names = &manifest.tensors;
        let model = decode(&files[file])?;
        let mut graph = model.graph.context("this ONNX file holds no graph; export it again")?;
        for weight in &mut graph.initializer {
            inline(weight, file, files).with_context(|| format!("weight `{}`", weight.name))?;
        }
        let standard = model.opset_import.iter().find(|set| matches!(&*set.domain, "" | "ai.onnx"));
        let opset = standard.map_or(0, |set| set.version);
        ensure!(opset >= OLDEST_OPSET, "it has opset {opset}; export it with opset {OLDEST_OPSET} or later");

        let is_weight =
            |input: &&ValueInfoProto| graph.initializer.iter().any(|weight| weight.name == input.name);
        let inputs = graph.input.iter().filter(|input| !is_weight(input));
        let inputs = inputs.map(|input| Input::parse(input, names)).collect::<Result<_>>()?;
        let outputs: Vec<_> = graph.output.iter().map(|output| &*output.name).collect();
        ensure!(
            outputs.contains(&&*names.velocity),
            "it has no output `{}`, only {outputs:?}; give the name as `velocity` under [tensors]",
            names.velocity
        );
        Ok(Self {
            file: file.to_owned(),
            graph,
            opset,
            inputs,
            output: names.velocity.clone(),
            horizon: manifest.horizon(),
        })
    }

    /// The number of particles, if the file was exported for just one.
    pub fn fixed_particles(&self) -> Option<usize> {
        *self.inputs.iter().find(|input| input.role == Role::X)?.dims.as_ref()?.first()?
    }
}

impl Input {
    fn parse(input: &ValueInfoProto, names: &TensorNames) -> Result<Self> {
        let name = input.name.clone();
        let roles = [
            (&names.x, Role::X),
            (&names.tau, Role::Tau),
            (&names.context, Role::Context),
            (&names.tick, Role::Tick),
        ];
        let Some(&(_, role)) = roles.iter().find(|(known, _)| **known == name) else {
            let known = roles.map(|(known, _)| known);
            bail!(
                "its input `{name}` is none of {known:?}; say which it is under [tensors], as in x = \"{name}\""
            );
        };
        let Some(type_proto::Value::TensorType(tensor)) =
            input.r#type.as_ref().and_then(|t| t.value.as_ref())
        else {
            bail!("its input `{name}` is not a tensor");
        };
        ensure!(
            tensor.elem_type == DataType::Float as i32,
            "its input `{name}` is not float32; export it so"
        );
        let size = |dim: &Option<dimension::Value>| match dim {
            Some(dimension::Value::DimValue(size)) => usize::try_from(*size).ok(),
            _ => None,
        };
        let dims = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(|dim| size(&dim.value)).collect());
        Ok(Self { role, name, dims })
    }

    /// The shape to feed it in: a row for each particle, or one for all. `row` is the shape of a row.
    pub fn shape(&self, particles: usize, row: &[usize]) -> Result<Vec<usize>> {
        let Some(dims) = &self.dims else { return Ok([&[particles], row].concat()) };
        if dims.is_empty() && row.is_empty() {
            return Ok(Vec::new());
        }
        // One number a row may come with any count of unit axes.
        let row = if row.is_empty() { &vec![1; dims.len() - 1] } else { row };
        let shown: Vec<_> =
            dims.iter().map(|dim| dim.map_or("N".to_owned(), |size| size.to_string())).collect();
        let wanted: String = row.iter().map(|size| format!(", {size}")).collect();
        let fits = dims.len() == row.len() + 1
            && dims[1..].iter().zip(row).all(|(dim, size)| dim.is_none_or(|dim| dim == *size));
        ensure!(
            fits,
            "its input `{}` has shape [{}], but the manifest makes it [N{wanted}]; \
             correct `history`, `horizon` or `channels` there, or export the network again",
            self.name,
            shown.join(", ")
        );
        match dims[0] {
            Some(1) if self.role != Role::X => Ok([&[1], row].concat()),
            Some(fixed) if fixed != particles => bail!(
                "its input `{}` is fixed at {fixed} particles, not {particles}; \
                 use --particles {fixed}, or export it with a symbolic first axis",
                self.name
            ),
            _ => Ok([&[particles], row].concat()),
        }
    }
}

fn decode(bytes: &[u8]) -> Result<ModelProto> {
    ModelProto::decode(bytes).context("this is not a whole ONNX file; export or copy it again")
}

/// The files beside the network that hold its weights, as PyTorch's exporter writes them by default.
pub(super) fn side_files(file: &str, bytes: &[u8]) -> Result<BTreeSet<String>> {
    let weights = decode(bytes)?.graph.unwrap_or_default().initializer;
    Ok(weights.iter().filter_map(|weight| side_file(weight, file)).collect())
}

fn side_entry<'a>(weight: &'a TensorProto, key: &str) -> Option<&'a str> {
    weight.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
}

fn side_file(weight: &TensorProto, network_file: &str) -> Option<String> {
    Some(
        Path::new(network_file)
            .with_file_name(side_entry(weight, "location")?)
            .to_string_lossy()
            .into_owned(),
    )
}

fn inline(weight: &mut TensorProto, network_file: &str, files: &BTreeMap<String, Vec<u8>>) -> Result<()> {
    let Some(name) = side_file(weight, network_file) else { return Ok(()) };
    let number = |key| side_entry(weight, key).map(str::parse::<usize>).transpose();
    let (offset, length) = (number("offset")?.unwrap_or(0), number("length")?);
    let bytes = files
        .get(&name)
        .and_then(|side| side.get(offset..))
        .and_then(|rest| rest.get(..length.unwrap_or(rest.len())));
    weight.raw_data = bytes.with_context(|| format!("{name} is cut short; copy it again"))?.to_vec();
    (weight.external_data, weight.data_location) = (Vec::new(), None);
    Ok(())
}
