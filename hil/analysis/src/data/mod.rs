//! Users' data files in, and NumPy archives out. `docs/reference/logs.md` is the reference.
//!
//! Each format gives a [`table::Table`] of columns. [`rows`] finds their roles and arranges them as streams of timed
//! rows, [`ticks`] gives each row its tick, and [`tick_grid`] fills the episodes.

mod arrow_schema;
mod believed;
mod channels;
mod episode_file;
mod field;
mod logs;
mod long;
mod names;
mod npz_writer;
mod numbers;
mod numpy;
mod parquet;
mod particle_file;
mod quality;
mod recording;
mod request;
mod roles;
mod row_units;
mod rows;
mod source;
mod spelling;
mod stream;
mod table;
mod text;
mod tick_grid;
mod ticks;
mod time;
mod units;

pub use self::{
    believed::{read, read_for},
    episode_file::EpisodeFile,
    field::Texts,
    logs::{ChannelSummary, Episode, Logs},
    npz_writer::{NpzWriter, require_no_input},
    particle_file::ParticleFile,
    request::Request,
    source::Source,
    table::{Cells, Column},
    tick_grid::Gaps,
    time::duration::show_duration,
};
