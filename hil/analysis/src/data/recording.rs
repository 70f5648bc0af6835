//! The samples and the sent actions of one of our recordings.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use sbfm_core::tick::journal::{Event, Record};
use sbfm_runtime::recording::{Reader, is_stub};
use sbfm_wire::Status;

use super::{
    field::Field,
    names::with_unit,
    table::{Noun, Numbering, Table},
};

/// `files` are of one loop, oldest first. An episode runs on from one into the next.
pub fn read(files: &[PathBuf]) -> Result<Table> {
    let mut reader = Reader::open(&files[0])?;
    let (observed, particle) = (reader.bundle.manifest.observation.clone(), &reader.bundle.manifest.particle);
    ensure!(observed.shape.is_empty(), "it observed fields, and only channels are read from a recording");
    let sampled = observed.names.iter().enumerate().map(|(at, name)| with_unit(name, observed.unit(at)));
    let acted = particle.action_values().into_iter().filter(|_| particle.shape.is_empty()).map(|channel| {
        let name = particle.name(channel);
        let name = if observed.position(&name).is_some() { format!("{name} action") } else { name };
        with_unit(&name, particle.unit(channel))
    });
    let mut table = Table {
        fields: sampled.chain(acted).map(|header| Field::of_numbers(header, Vec::new())).collect(),
        numbering: Numbering::new(Noun::Tick),
        period_s: reader.config.period_s(),
        is_exact: true,
        ..Table::default()
    };
    let (mut file, mut last) = (0, None);
    while let Some(record) = next_record(&mut reader, files, &mut file)? {
        let tick = match record.event {
            Event::Tick(tick) => tick,
            Event::Begin { .. } => {
                table.breaks.push(table.rows);
                continue;
            }
            _ => continue,
        };
        let before = last.replace((tick.episode, tick.tick));
        if before.is_some_and(|(episode, earlier)| episode != tick.episode || earlier >= tick.tick) {
            table.breaks.push(table.rows);
        }
        table.numbering.set(table.rows, tick.tick.into());
        table.rows += 1;
        let value = |column: usize| match column < observed.count() {
            true => record.values.get(column).map(|&value| observed.believed(column, value)),
            false => {
                let sent = record.values.get(column + observed.image_values()).copied();
                sent.filter(|_| tick.status.is_some_and(Status::is_trusted))
            }
        };
        for (column, field) in table.fields.iter_mut().enumerate() {
            field.values.push(value(column).filter(|value| value.is_finite()).map_or(f64::NAN, f64::from));
        }
    }
    Ok(table)
}

/// `reader` is that of `files[*at]`, and both move on when it ends.
fn next_record(reader: &mut Reader, files: &[PathBuf], at: &mut usize) -> Result<Option<Record>> {
    loop {
        let shown = files[*at].display();
        if let Some(record) = reader.next_record().with_context(|| format!("cannot read {shown}"))? {
            return Ok(Some(record));
        }
        if reader.cut_short() {
            log::warn!("{shown} was cut short, and is read as far as it goes");
        }
        *at += 1;
        let next = match files.get(*at).map(|file| Ok(Reader::open(file)?)) {
            None => return Ok(None),
            Some(Err(error)) if is_stub(&error, files, *at + 1 == files.len()) => return Ok(None),
            Some(next) => next?,
        };
        ensure!(next.identity()? == reader.identity()?, "{} is of another run", files[*at].display());
        *reader = next;
    }
}
