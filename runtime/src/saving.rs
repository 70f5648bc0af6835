//! Saves a bundle with what its online correction has learnt, so that the next run starts from there.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sbfm_core::{adaptation, spec::text};
use sbfm_engine::bundle::{Bundle, MANIFEST_FILE};
use sbfm_wire::Encoding;

use crate::{
    bundle,
    error::{Error, ErrorKind, OfKind},
    files,
    setup::Setup,
};

const LEARNT_FILE: &str = "adaptation.f32";

/// A folder that a run's bundle is to be saved in. Make it before the run, so that a wrong folder costs no run.
#[derive(Clone)]
pub struct Saving {
    folder: PathBuf,
    bundle: Bundle,
}

impl Saving {
    /// Checks that there is something to save, and makes the folder. One that holds anything but this very bundle is
    /// refused, unless it may be overwritten.
    pub fn new(setup: &Setup, folder: &Path, overwrite: bool) -> Result<Self, Error> {
        let (bundle, shown) = (setup.bundle().clone(), folder.display());
        let check = || {
            ensure!(
                setup.config.adaptation.on,
                "there is nothing to save in {shown}, since [adaptation] is off"
            );
            ensure!(
                setup.learns_across_episodes(),
                "there is nothing to save, since the bundle forecasts no observed channel"
            );
            let is_summed = |learnt: &str| bundle.manifest.sha256.contains_key(learnt);
            let learnt = bundle.manifest.adaptation.as_ref().map_or(LEARNT_FILE, |learnt| &learnt.file);
            ensure!(
                !is_summed(learnt),
                "{learnt} changes with each save; take it out of [sha256] in the manifest"
            );
            fs::create_dir_all(folder).with_context(|| format!("cannot create {shown}"))?;
            // A bare name could be a shipped bundle's.
            let is_own = || {
                bundle::open(&Path::new(".").join(folder), Path::new(""))
                    .is_ok_and(|there| there.hash() == bundle.hash())
            };
            ensure!(
                overwrite || folder.read_dir()?.next().is_none() || is_own(),
                "{shown} holds other files than this bundle; choose another folder, or pass --overwrite"
            );
            files::replacement(&folder.join(MANIFEST_FILE)).map(drop)
        };
        check().of_kind(ErrorKind::Bundle)?;
        Ok(Self { folder: folder.to_owned(), bundle })
    }

    /// Writes the bundle. Each file is replaced whole and the manifest last, so saving over the run's own bundle leaves
    /// a whole one at every moment.
    pub fn save(&self, learnt: &[f32]) -> Result<(), Error> {
        let (mut files, mut bytes) = (self.bundle.files().clone(), Vec::new());
        let mut manifest = files.remove(MANIFEST_FILE).unwrap_or_default();
        Encoding::F32.write(learnt, &mut bytes);
        let name = self.bundle.manifest.adaptation.as_ref().map(|learnt| learnt.file.clone());
        if name.is_none() {
            let table =
                format!("[adaptation]\nversion = {}\nfile = \"{LEARNT_FILE}\"\n", adaptation::VERSION);
            manifest = format!("{}\n\n{table}", text::decode(&manifest, |_| ()).trim_end()).into();
        }
        files.insert(name.unwrap_or(LEARNT_FILE.into()), bytes);
        let write = |(name, bytes): (String, Vec<u8>)| {
            let path = self.folder.join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            let mut file = files::replacement(&path)?;
            file.write_all(&bytes)
                .and_then(|()| file.commit())
                .with_context(|| format!("cannot write {}", path.display()))
        };
        files
            .into_iter()
            .chain([(MANIFEST_FILE.to_owned(), manifest)])
            .try_for_each(write)
            .of_kind(ErrorKind::Bundle)
    }
}
