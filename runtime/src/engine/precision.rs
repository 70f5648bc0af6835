//! How far the GPU may round the factors of large products. Sums, and all else, are always f32.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::IntoDeserializer};

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Precision {
    #[default]
    F32,
    /// 11 significant bits, with the range of f32.
    Tf32,
    /// 11 significant bits, up to 65,504.
    F16,
}

impl Precision {
    pub(super) fn values_per_word(self) -> usize {
        if self == Self::F16 { 2 } else { 1 }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl FromStr for Precision {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(name.into_deserializer())
    }
}
