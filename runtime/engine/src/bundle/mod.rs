//! A bundle: a manifest and the files that it names, held in memory.

mod axis_order;
mod draft;
mod functions;
mod halves;
mod input;
mod network;
mod onnx_file;
mod order;

use std::{
    collections::BTreeMap,
    path::{Component, Path},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use sbfm_core::spec::{
    manifest::{Manifest, Part},
    text,
};
use sha2::{Digest, Sha256};

pub(crate) use self::onnx_file::{load_weights, widened};
pub use self::{
    axis_order::AxisOrder,
    draft::draft_manifest,
    input::{Input, Role},
    network::Network,
    onnx_file::{Declared, OnnxFile},
};

pub const MANIFEST_FILE: &str = "model.toml";

/// The bytes of each file, by its name.
type Files = BTreeMap<String, Vec<u8>>;

/// A model as the runtime takes it: a manifest, and the networks and other files that it names.
#[derive(Clone)]
pub struct Bundle {
    /// What `model.toml` says.
    pub manifest: Manifest,
    files: Arc<Files>,
}

impl Bundle {
    #[doc(hidden)]
    pub fn from_files(files: &Files) -> Result<Self> {
        Self::gather(|file| files.get(file).cloned().ok_or_else(|| anyhow!("the bundle has no {file}")))
    }

    /// Takes the manifest and each file that it names from `read`.
    #[doc(hidden)]
    pub fn gather(read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Self> {
        let text = read(MANIFEST_FILE)?;
        let decoded = text::decode(&text, |fault| log::warn!("{MANIFEST_FILE} {fault}"));
        let manifest = Manifest::parse(&decoded).context(MANIFEST_FILE)?;
        let mut bundle = Self { manifest, files: BTreeMap::from([(MANIFEST_FILE.to_owned(), text)]).into() };
        let manifest = bundle.manifest.clone();
        manifest.sha256.keys().try_for_each(|name| bundle.add(name, &read))?;
        manifest.adaptation.iter().try_for_each(|learnt| bundle.add(&learnt.file, &read))?;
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
        ensure!(stays_inside(name), "{name} is outside the bundle; copy it into the folder");
        if !self.files.contains_key(name) {
            Arc::make_mut(&mut self.files).insert(name.to_owned(), read(name)?);
        }
        Ok(())
    }

    /// Shows the bytes of each file, by its name.
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// The manifest's keys as TOML that any parser reads, however the file was saved.
    #[doc(hidden)]
    pub fn plain_manifest(&self) -> Result<String> {
        Ok(text::parse_toml::<toml::Table>(&text::decode(&self.files[MANIFEST_FILE], |_| ()))?.to_string())
    }

    /// Returns the SHA-256 of the `sha256sum` listing of the files, in order of name.
    pub fn hash(&self) -> [u8; 32] {
        let mut hash = Sha256::new();
        for (name, bytes) in self.files() {
            hash.update(format!("{}  {name}\n", hex::encode(Sha256::digest(bytes))));
        }
        hash.finalize().into()
    }

    #[doc(hidden)]
    pub fn network(&self, part: Part) -> Result<Option<Network>> {
        self.manifest.files_of(part).map(|(file, _)| self.parse(part, file)).transpose()
    }

    /// The number of particles, if a network was exported for just one.
    #[doc(hidden)]
    pub fn fixed_particles(&self) -> Result<Option<usize>> {
        Part::ALL.into_iter().try_fold(None, |fixed, part| {
            Ok(fixed.or(self.network(part)?.and_then(|network| network.fixed_particles())))
        })
    }

    #[doc(hidden)]
    pub fn prior(&self) -> Result<Network> {
        self.parse(Part::Prior, &self.manifest.prior.file)
    }

    fn parse(&self, part: Part, file: &str) -> Result<Network> {
        Network::parse(part, file, &self.files, &self.manifest).with_context(|| format!("in {file}"))
    }
}

/// Whether a name, joined to a folder, is within that folder.
pub fn stays_inside(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
