//! One array, in the type that loses nothing of it, and its columns as fields.

use anyhow::{Context, Result};
use ndarray::{ArrayD, s};

use super::{
    ArrayFile,
    columns::Column,
    elements::{Count, Exact, Text, date_unit_ns, is_text},
};
use crate::data::{field::Field, names::with_unit};

pub enum Values {
    /// With whether they are durations, in seconds.
    Numbers(ArrayD<Exact>, bool),
    Samples(ArrayD<f32>),
    Texts(ArrayD<Text>),
    /// With their unit in nanoseconds.
    Dates(ArrayD<Count>, i64),
}

impl Values {
    pub fn read(file: &mut ArrayFile, array: &str) -> Result<Self> {
        let descriptor = file.header(array)?.type_descriptor;
        let advice =
            "it has named fields; save an array for each, as in np.savez(file, level=table['level'])";
        let kind = descriptor.as_string().context(advice)?;
        Ok(match date_unit_ns(&descriptor) {
            Some(unit_ns) if kind.starts_with("<M") => Self::Dates(in_order(file.read(array)?), unit_ns),
            _ if is_text(&descriptor) => Self::Texts(in_order(file.read(array)?)),
            // Times need more digits than samples have.
            _ if ["f2", "f4"].iter().any(|short| kind.ends_with(short)) => {
                Self::Samples(in_order(file.samples(array)?))
            }
            duration => Self::Numbers(in_order(file.read(array)?), duration.is_some()),
        })
    }

    /// One column, with its episodes end to end.
    pub fn field(&self, name: &str, column: &Column, episodes: usize) -> Result<Field> {
        Ok(match self {
            Self::Samples(array) => {
                Field::of_numbers(name.into(), cells(array, column, episodes, |&it| it.into())?)
            }
            Self::Numbers(array, is_duration) => {
                let header = with_unit(name, if *is_duration { "s" } else { "" });
                Field::of_numbers(header, cells(array, column, episodes, |it| it.0)?)
            }
            Self::Dates(array, unit_ns) => {
                Field::of_dates(name.into(), &cells(array, column, episodes, |it| it.0)?, *unit_ns, true)
            }
            Self::Texts(array) => {
                let mut field = Field::of_numbers(name.into(), Vec::new());
                cells(array, column, episodes, |it| it.0.clone())?
                    .iter()
                    .for_each(|text| field.push(text.trim()));
                field
            }
        })
    }
}

/// Lays a Fortran-ordered array out once, so that taking each column does not.
fn in_order<T: Clone>(array: ArrayD<T>) -> ArrayD<T> {
    if array.is_standard_layout() { array } else { array.as_standard_layout().into_owned() }
}

fn cells<T: Clone, U>(
    array: &ArrayD<T>,
    column: &Column,
    episodes: usize,
    cell: impl Fn(&T) -> U,
) -> Result<Vec<U>> {
    let [own, ticks, width, points] = column.shape;
    let array = array.to_shape([own * ticks * points, width])?;
    let mut cells = Vec::with_capacity(episodes * ticks * points);
    (0..episodes / own).for_each(|_| cells.extend(array.slice(s![.., column.index]).iter().map(&cell)));
    Ok(cells)
}
