//! The bundles and configs built into the binary, so that their names work from any directory.

use include_dir::{Dir, include_dir};

static CONFIGS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../configs");
static BUNDLES: &[(&str, Dir)] = &[
    ("burgers", include_dir!("$CARGO_MANIFEST_DIR/../models/burgers")),
    ("lorenz", include_dir!("$CARGO_MANIFEST_DIR/../models/lorenz")),
    ("maze-large", include_dir!("$CARGO_MANIFEST_DIR/../models/maze-large")),
    ("maze-medium", include_dir!("$CARGO_MANIFEST_DIR/../models/maze-medium")),
    ("pusht", include_dir!("$CARGO_MANIFEST_DIR/../models/pusht")),
    ("pusht-image", include_dir!("$CARGO_MANIFEST_DIR/../models/pusht-image")),
    ("pusht-pfm", include_dir!("$CARGO_MANIFEST_DIR/../models/pusht-pfm")),
    ("smoke", include_dir!("$CARGO_MANIFEST_DIR/../models/smoke")),
    ("spill", include_dir!("$CARGO_MANIFEST_DIR/../models/spill")),
    ("spill-regulate", include_dir!("$CARGO_MANIFEST_DIR/../models/spill-regulate")),
    ("walk", include_dir!("$CARGO_MANIFEST_DIR/../models/walk")),
    ("weather", include_dir!("$CARGO_MANIFEST_DIR/../models/weather")),
];

pub fn config(name: &str) -> Option<&'static str> {
    CONFIGS.get_file(format!("{name}.toml"))?.contents_utf8()
}

pub fn config_names() -> Vec<&'static str> {
    let mut names: Vec<_> =
        CONFIGS.files().filter_map(|file| file.path().to_str()?.strip_suffix(".toml")).collect();
    names.sort_unstable();
    names
}

pub fn bundle_file(bundle: &str, file: &str) -> Option<&'static [u8]> {
    let (_, folder) = BUNDLES.iter().find(|(name, _)| *name == bundle)?;
    Some(folder.get_file(file)?.contents())
}

pub fn bundle_names() -> Vec<&'static str> {
    BUNDLES.iter().map(|(name, _)| *name).collect()
}
