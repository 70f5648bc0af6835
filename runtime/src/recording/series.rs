//! The names of a run's files: `run.mcap` is followed by `run.0001.mcap`.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

pub(super) fn numbered(first: &Path, number: u32) -> PathBuf {
    let mut extension = OsString::from(format!("{number:04}."));
    extension.push(first.extension().unwrap_or("mcap".as_ref()));
    first.with_extension(extension)
}

/// The name of the first file of the run that `file` belongs to, and the number of `file` in it.
pub fn place_in_run(file: &Path) -> (PathBuf, u32) {
    let later = || {
        let stem = Path::new(file.file_stem()?);
        let (number, mut name) = (stem.extension()?.to_str()?.parse().ok()?, stem.file_stem()?.to_owned());
        name.extend([".".as_ref(), file.extension()?]);
        let first = file.with_file_name(name);
        (numbered(&first, number) == file).then_some((first, number))
    };
    later().unwrap_or((file.to_owned(), 0))
}

/// The files that rotation has made from this name, oldest first.
pub(super) fn later_files(first: &Path) -> Vec<PathBuf> {
    let neighbours = Path::new(".").join(first).parent().and_then(|folder| fs::read_dir(folder).ok());
    let files =
        neighbours.into_iter().flatten().flatten().map(|entry| first.with_file_name(entry.file_name()));
    let number = |file: &Path| place_in_run(file).1;
    let mut files: Vec<_> = files.filter(|file| numbered(first, number(file)) == *file).collect();
    files.sort_by_key(|file| number(file));
    files
}

/// The files that these names stand for, by run, each once and oldest first. The name of a run's first file stands for
/// the later ones too, even if rotation has deleted it.
pub fn runs(names: &[impl AsRef<Path>]) -> Result<Vec<Vec<PathBuf>>> {
    let (mut runs, mut places) = (Vec::<BTreeMap<u32, PathBuf>>::new(), BTreeMap::new());
    for name in names.iter().map(AsRef::as_ref) {
        ensure!(!name.is_dir(), "{} is a folder; name a recording in it", name.display());
        let later = later_files(name);
        for file in (later.is_empty() || name.exists()).then(|| name.to_owned()).into_iter().chain(later) {
            let resolved = file.canonicalize().with_context(|| format!("cannot open {}", file.display()))?;
            let (first, number) = place_in_run(&resolved);
            let place = *places.entry(first).or_insert(runs.len());
            runs.resize_with(runs.len().max(place + 1), BTreeMap::new);
            runs[place].insert(number, file);
        }
    }
    Ok(runs.into_iter().map(|run| run.into_values().collect()).collect())
}
