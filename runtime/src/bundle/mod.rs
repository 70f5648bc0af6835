//! A bundle: a manifest and the files that it names, held in memory.

mod axes;
mod channels;
mod diffusion;
mod draft;
mod flow;
mod image;
mod input;
mod kind;
mod manifest;
mod network;
mod onnx_file;
mod posterior;
mod solver;
mod trained;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use sha2::{Digest, Sha256};

pub(crate) use self::onnx_file::load_weights;
pub use self::{
    axes::{Axes, Layout},
    channels::{Channels, Padding, Transform},
    diffusion::Diffusion,
    draft::draft_manifest,
    flow::{Flow, Prediction},
    image::Image,
    input::{Input, Role},
    kind::{Kind, QUATERNION_VALUES},
    manifest::{Manifest, Part, Prior, TensorNames, Update},
    network::Network,
    onnx_file::{Declared, OnnxFile},
    posterior::{Posterior, Sampler},
    solver::SolverStep,
    trained::Trained,
};
use crate::{files, limits, shipped};

pub const MANIFEST_FILE: &str = "model.toml";

#[derive(Clone)]
pub struct Bundle {
    pub manifest: Manifest,
    files: Arc<BTreeMap<String, Vec<u8>>>,
}

impl Bundle {
    /// Opens a shipped bundle by its bare name, or else the folder `base/name`.
    pub fn open(name: &Path, base: &Path) -> Result<Self> {
        if let Some(name) = name.to_str().filter(|name| shipped::bundle_names().contains(name)) {
            if base.join(name).join(MANIFEST_FILE).exists() {
                log::warn!(
                    "using the built-in bundle `{name}`; write `./{name}` for the folder of that name"
                );
            }
            return Self::gather(|file| {
                Ok(shipped::bundle_file(name, file).context("not built in")?.to_vec())
            });
        }
        let folder = base.join(name);
        ensure!(
            folder.is_dir(),
            "the bundle {} is neither a folder nor one of the shipped bundles ({})",
            folder.display(),
            shipped::bundle_names().join(", ")
        );
        Self::gather(|file| {
            let limit =
                if file == MANIFEST_FILE { limits::MAX_TOML_BYTES } else { limits::MAX_BUNDLE_FILE_BYTES };
            files::read_at_most(&folder.join(file), limit)
        })
        .with_context(|| format!("in the bundle {}", folder.display()))
    }

    /// The files in `folder`, under a manifest that is not among them.
    pub fn with_manifest(manifest: &str, folder: &Path) -> Result<Self> {
        Self::gather(|file| match file {
            MANIFEST_FILE => Ok(manifest.into()),
            _ => files::read_at_most(&folder.join(file), limits::MAX_BUNDLE_FILE_BYTES),
        })
    }

    pub fn from_files(files: &BTreeMap<String, Vec<u8>>) -> Result<Self> {
        Self::gather(|file| files.get(file).cloned().ok_or_else(|| anyhow!("the bundle has no {file}")))
    }

    fn gather(read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Self> {
        let text = read(MANIFEST_FILE)?;
        let manifest = Manifest::parse(&files::decode_text(&text)).context(MANIFEST_FILE)?;
        let mut bundle = Self { manifest, files: BTreeMap::from([(MANIFEST_FILE.to_owned(), text)]).into() };
        let manifest = bundle.manifest.clone();
        manifest.sha256.keys().try_for_each(|name| bundle.add(name, &read))?;
        for (file, checks) in Part::ALL.into_iter().filter_map(|part| manifest.files_of(part)) {
            [file].into_iter().chain(checks).try_for_each(|name| bundle.add(name, &read))?;
            let onnx = OnnxFile::decode(file, &bundle.files[file]).with_context(|| format!("in {file}"))?;
            for name in onnx.side_files() {
                bundle.add(&name, &read).with_context(|| format!("{file} has its weights in {name}"))?;
            }
        }
        for (name, expected) in &bundle.manifest.sha256 {
            let found = hex::encode(Sha256::digest(&bundle.files[name]));
            ensure!(
                found.eq_ignore_ascii_case(expected),
                "{name} does not match its checksum (it has SHA-256 {found}); copy or export the bundle again"
            );
        }
        Ok(bundle)
    }

    fn add(&mut self, name: &str, read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<()> {
        // Recordings carry every file of the bundle, so none may come from outside it.
        ensure!(files::stays_inside(name), "{name} is outside the bundle; copy it into the folder");
        if !self.files.contains_key(name) {
            Arc::make_mut(&mut self.files).insert(name.to_owned(), read(name)?);
        }
        Ok(())
    }

    pub fn files(&self) -> &BTreeMap<String, Vec<u8>> {
        &self.files
    }

    /// The manifest's keys as TOML that any parser reads, however the file was saved.
    pub fn plain_manifest(&self) -> Result<String> {
        Ok(files::parse_toml::<toml::Table>(&files::decode_text(&self.files[MANIFEST_FILE]))?.to_string())
    }

    /// SHA-256 of the `sha256sum` listing of the files, in order of name.
    pub fn hash(&self) -> [u8; 32] {
        let mut hash = Sha256::new();
        for (name, bytes) in self.files() {
            hash.update(format!("{}  {name}\n", hex::encode(Sha256::digest(bytes))));
        }
        hash.finalize().into()
    }

    pub fn network(&self, part: Part) -> Result<Option<Network>> {
        self.manifest.files_of(part).map(|(file, _)| self.parse(part, file)).transpose()
    }

    /// The number of particles, if a network was exported for just one.
    pub fn fixed_particles(&self) -> Result<Option<usize>> {
        Part::ALL.into_iter().try_fold(None, |fixed, part| {
            Ok(fixed.or(self.network(part)?.and_then(|network| network.fixed_particles())))
        })
    }

    pub fn prior(&self) -> Result<Network> {
        self.parse(Part::Prior, &self.manifest.prior.file)
    }

    fn parse(&self, part: Part, file: &str) -> Result<Network> {
        Network::parse(part, file, &self.files, &self.manifest).with_context(|| format!("in {file}"))
    }
}
