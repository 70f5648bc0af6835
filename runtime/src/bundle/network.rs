//! A user's ONNX file, and how its inputs and output meet the sampler.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use tract_onnx::pb::{
    GraphProto, ModelProto, TensorProto, ValueInfoProto, tensor_proto::DataType,
    tensor_shape_proto::dimension, type_proto,
};

use super::{Manifest, Part};

/// From here on, the operators that the tick graph adds have the form that it writes.
const OLDEST_OPSET: i64 = 11;

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    X,
    Tau,
    Context,
    Tick,
    Code,
    /// With its place among the values of a tick's images.
    Image {
        values: Range<usize>,
        shape: Vec<usize>,
    },
}

/// The inputs that a part may have, by name.
fn roles(part: Part, manifest: &Manifest) -> Vec<(&String, Role)> {
    let names = &manifest.tensors;
    let mut roles = match part {
        Part::Encoder => Vec::new(),
        Part::Prior | Part::Update => vec![(&names.x, Role::X), (&names.tau, Role::Tau)],
        Part::Decoder => vec![(&names.x, Role::X)],
    };
    roles.extend([(&names.context, Role::Context), (&names.tick, Role::Tick)]);
    roles.extend((manifest.encoder.is_some() && part != Part::Encoder).then_some((&names.code, Role::Code)));
    let mut end = 0;
    for image in &manifest.observation.images {
        let values = end..end + image.values();
        end = values.end;
        roles.push((&image.name, Role::Image { values, shape: image.shape.clone() }));
    }
    roles
}

pub struct Input {
    pub role: Role,
    pub name: String,
    pub is_bytes: bool,
    /// As the file declares them: `None` for a symbolic axis, or for all when it gives no shape.
    dims: Option<Vec<Option<usize>>>,
}

pub struct Network {
    pub file: String,
    pub graph: GraphProto,
    pub opset: i64,
    pub inputs: Vec<Input>,
    pub outputs: Vec<String>,
    /// The axes after the first: of each output, unless it is an encoder; of `x`; and of `context`.
    pub output_row: Option<Vec<usize>>,
    pub x_row: Vec<usize>,
    pub context_row: Vec<usize>,
}

impl Network {
    pub(super) fn parse(
        part: Part,
        file: &str,
        files: &BTreeMap<String, Vec<u8>>,
        manifest: &Manifest,
    ) -> Result<Self> {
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
        let roles = roles(part, manifest);
        let inputs = inputs.map(|input| Input::parse(input, &roles)).collect::<Result<_>>()?;
        let (mut wanted, output_row) = match part {
            Part::Encoder => (vec![("code", &names.code)], None),
            Part::Prior | Part::Update => (vec![("velocity", &names.velocity)], Some(manifest.latent_axes())),
            Part::Decoder => (
                vec![("decoded", &names.decoded)],
                Some([vec![manifest.horizon()], manifest.particle.axes()].concat()),
            ),
        };
        wanted.extend(
            (part == Part::Prior && manifest.posterior.is_some())
                .then_some(("log_variance", &names.log_variance)),
        );
        let outputs: Vec<_> = graph.output.iter().map(|output| &output.name).collect();
        for (key, name) in &wanted {
            ensure!(
                outputs.contains(name),
                "it has no output `{name}`, only {outputs:?}; give the name as `{key}` under [tensors]"
            );
        }
        Ok(Self {
            file: file.to_owned(),
            graph,
            opset,
            inputs,
            outputs: wanted.into_iter().map(|(_, name)| name.clone()).collect(),
            output_row,
            x_row: manifest.latent_axes(),
            context_row: [vec![manifest.history()], manifest.observation.axes()].concat(),
        })
    }

    /// The number of particles, if the file was exported for just one.
    pub fn fixed_particles(&self) -> Option<usize> {
        *self.inputs.iter().find(|input| input.role == Role::X)?.dims.as_ref()?.first()?
    }
}

impl Input {
    fn parse(input: &ValueInfoProto, roles: &[(&String, Role)]) -> Result<Self> {
        let name = input.name.clone();
        let Some((_, role)) = roles.iter().find(|(known, _)| **known == name).cloned() else {
            let known: Vec<_> = roles.iter().map(|(known, _)| known).collect();
            bail!(
                "its input `{name}` is none of {known:?}; say which it is under [tensors], as in x = \"{name}\""
            );
        };
        let Some(type_proto::Value::TensorType(tensor)) =
            input.r#type.as_ref().and_then(|t| t.value.as_ref())
        else {
            bail!("its input `{name}` is not a tensor");
        };
        let is_bytes = tensor.elem_type == DataType::Uint8 as i32 && matches!(role, Role::Image { .. });
        ensure!(
            is_bytes || tensor.elem_type == DataType::Float as i32,
            "its input `{name}` is not float32; export it so"
        );
        let size = |dim: &Option<dimension::Value>| match dim {
            Some(dimension::Value::DimValue(size)) => usize::try_from(*size).ok(),
            _ => None,
        };
        let dims = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(|dim| size(&dim.value)).collect());
        Ok(Self { role, name, is_bytes, dims })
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
