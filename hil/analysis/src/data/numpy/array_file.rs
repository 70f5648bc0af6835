//! The arrays of a `.npy` or `.npz` file, each read only when it is needed.

use anyhow::{Context, Result};
use ndarray::ArrayD;
use ndarray_npy::{ReadNpyExt, ReadableElement, npy::header::Header};
use sbfm_engine::arrays::{self, Archive};

use super::key;

pub struct ArrayFile<'a> {
    bytes: &'a [u8],
    /// `None` for a `.npy` file.
    archive: Option<Archive<'a>>,
    pub names: Vec<String>,
}

impl<'a> ArrayFile<'a> {
    pub fn npy(bytes: &'a [u8]) -> Self {
        Self { bytes, archive: None, names: vec![key::OBSERVATION.into()] }
    }

    pub fn npz(bytes: &'a [u8]) -> Result<Self> {
        let archive = Archive::new(bytes)?;
        Ok(Self { bytes, names: archive.names(), archive: Some(archive) })
    }

    /// Whether it is an archive in the layout that `sbfm convert` and `sbfm simulate` write.
    pub fn is_ours(&self) -> bool {
        self.archive.is_some() && self.names.iter().any(|name| name == key::OBSERVATION)
    }

    fn with<T>(&mut self, name: &str, read: impl FnOnce(&mut dyn std::io::Read) -> Result<T>) -> Result<T> {
        match &mut self.archive {
            None => read(&mut &*self.bytes),
            Some(archive) => archive.with(name, read),
        }
    }

    pub fn header(&mut self, name: &str) -> Result<Header> {
        self.with(name, |mut source| Header::from_reader(&mut source).context("it is not a NumPy array"))
    }

    pub fn read<T: ReadableElement>(&mut self, name: &str) -> Result<ArrayD<T>> {
        self.with(name, |source| Ok(ArrayD::read_npy(source)?))
    }

    /// An array that the file need not have, flattened.
    pub fn list<T: ReadableElement>(&mut self, name: &str) -> Result<Vec<T>> {
        let is_there = self.names.iter().any(|known| known == name);
        Ok(is_there.then(|| self.read(name)).transpose()?.into_iter().flatten().collect())
    }

    pub fn samples(&mut self, name: &str) -> Result<ArrayD<f32>> {
        match &mut self.archive {
            None => arrays::read_npy(self.bytes),
            Some(archive) => archive.read(name),
        }
    }
}
